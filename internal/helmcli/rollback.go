package helmcli

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) rollbackCommand() *cobra.Command {
	var f changeFlags
	var dryRun bool
	cmd := newCommand("rollback <RELEASE> [REVISION]", "Deploy an earlier revision again", 1, 2, func(args []string) error {
		var revision int64
		var err error
		if len(args) == 2 {
			revision, err = strconv.ParseInt(args[1], 10, 32)
			if err != nil {
				return fmt.Errorf("could not convert revision to a number: %w", err)
			}
		}
		if revision < 0 {
			return errors.New("invalid release revision")
		}
		if dryRun {
			err = s.checkRollback(args[0], int32(revision))
		} else {
			err = s.rollback(f, args[0], int32(revision))
		}
		if err != nil {
			return err
		}
		return s.printf("Rollback was a success! Happy Helming!\n")
	})
	f.addApplyFlags(cmd.Flags())
	f.addRevisionFlags(cmd.Flags())
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only check that the revision exists")
	return cmd
}

func (s *session) rollback(f changeFlags, name string, revision int32) error {
	c, err := s.cluster()
	if err != nil {
		return err
	}
	options := f.options()
	// A rollback is how Helm's users free a release that a killed Helm has left pending.
	options.ForceUnlock = true
	requestID := rand.Text()
	_, err = runOperation(s.ctx, c, func(async bool) (*kdumgrv1.RollbackResponse, error) {
		return c.Rollback(s.ctx, &kdumgrv1.RollbackRequest{
			ClusterId: c.id, CredentialsId: c.credentialsID, Namespace: c.namespace, Name: name,
			Revision: revision, Previous: true, Options: options, RequestId: requestID, Async: async,
		})
	})
	switch reasonOf(err) {
	case "REVISION_NOT_FOUND":
		return inHelmsWords(noSuchRevision(revision), err)
	case "TIMEOUT", "OBJECT_FAILED":
		return fmt.Errorf("release %s failed: %w", name, explain(err))
	default:
		return explain(err)
	}
}

func noSuchRevision(revision int32) string { return fmt.Sprintf("release has no %d version", revision) }

func (s *session) checkRollback(name string, revision int32) error {
	c, err := s.cluster()
	if err != nil {
		return err
	}
	revisions, err := c.history(s.ctx, c.namespace, name)
	if err != nil {
		return err
	}
	revision = cmp.Or(revision, revisions[len(revisions)-1].GetRevision()-1)
	if !slices.ContainsFunc(revisions, func(r *kdumgrv1.Instance) bool { return r.GetRevision() == revision }) {
		return errors.New(noSuchRevision(revision))
	}
	return nil
}
