package helmcli

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

type uninstallFlags struct {
	change                              changeFlags
	keepHistory, ignoreNotFound, dryRun bool
	cascade                             string
}

func (s *session) uninstallCommand() *cobra.Command {
	var f uninstallFlags
	cmd := newCommand("uninstall RELEASE_NAME [...]", "Uninstall releases", 1, unlimited, func(names []string) error {
		if f.cascade != "background" {
			return fmt.Errorf("--cascade=%s is not supported by kdumgr-helm, which always deletes dependents in the background", f.cascade)
		}
		for _, name := range names {
			err := s.uninstall(f, name)
			if errors.Is(err, errReleaseNotFound) && !f.ignoreNotFound && !f.dryRun {
				return fmt.Errorf("uninstall: Release not loaded: %s: %w", name, err)
			}
			if ignored := errors.Is(err, errReleaseNotFound) && f.ignoreNotFound; err != nil && !ignored {
				return err
			}
			if err := s.printf("release %q uninstalled\n", name); err != nil {
				return err
			}
		}
		return nil
	}, "del", "delete", "un")
	flags := cmd.Flags()
	f.change.addWaitFlags(flags)
	flags.StringVar(&f.change.description, "description", "", "the description of the last revision")
	flags.BoolVar(&f.keepHistory, "keep-history", false, "keep the revisions")
	flags.BoolVar(&f.ignoreNotFound, "ignore-not-found", false, "succeed if the release does not exist")
	flags.BoolVar(&f.dryRun, "dry-run", false, "only check that the release exists")
	flags.StringVar(&f.cascade, "cascade", "background", "how dependents are deleted; only background is supported")
	return cmd
}

// uninstall returns errReleaseNotFound if there was no release.
func (s *session) uninstall(f uninstallFlags, name string) error {
	if f.dryRun || f.keepHistory {
		r, err := s.readRelease(name, 0, releaseParts{})
		if err != nil || f.dryRun {
			return err
		}
		if r.Info.Status == "uninstalled" {
			return fmt.Errorf("the release named %q is already deleted", name)
		}
	}
	c, err := s.cluster()
	if err != nil {
		return err
	}
	options := f.change.options()
	// Helm uninstalls a release that a killed Helm has left pending.
	options.ForceUnlock = true
	requestID := rand.Text()
	resp, err := runOperation(s.ctx, c, func(async bool) (*kdumgrv1.UninstallResponse, error) {
		return c.Uninstall(s.ctx, &kdumgrv1.UninstallRequest{
			ClusterId: c.id, CredentialsId: c.credentialsID, Namespace: c.namespace, Name: name,
			KeepHistory: f.keepHistory, Options: options, RequestId: requestID, Async: async,
		})
	})
	if err != nil {
		return explain(err)
	}
	if resp.GetInstance().GetRevision() == 0 {
		return errReleaseNotFound
	}
	return s.printKeptObjects(resp.GetOperation().GetKeptObjects())
}

func (s *session) printKeptObjects(kept []string) error {
	if len(kept) == 0 {
		return nil
	}
	var lines strings.Builder
	for _, object := range kept {
		kind, name, _ := strings.Cut(object, "/")
		fmt.Fprintf(&lines, "[%s] %s\n", kind, name)
	}
	return s.printf("These resources were kept due to the resource policy:\n%s\n", &lines)
}
