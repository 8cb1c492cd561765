package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) historyCommand() *cobra.Command {
	return s.withInstance(s.newCommand("history NAME", "List an instance's revisions", cobra.ExactArgs(1), func(args []string) error {
		req := &kdumgrv1.HistoryRequest{ClusterId: s.cluster, Namespace: s.namespace, Name: args[0]}
		return call(s, req, allPages(s.History), s.printHistory)
	}))
}

func (s *session) getCommands() *cobra.Command {
	return newGroup("get", "Print an instance's values, manifest, hooks or notes",
		s.getValuesCommand(), s.getManifestCommand(), s.getHooksCommand(), s.getNotesCommand())
}

func (s *session) getValuesCommand() *cobra.Command {
	req := &kdumgrv1.GetValuesRequest{}
	cmd := s.newCommand("values NAME", "Print a revision's values", cobra.ExactArgs(1), func(args []string) error {
		req.ClusterId, req.Namespace, req.Name = s.cluster, s.namespace, args[0]
		return callForYAML(s, req, s.GetValues, func(resp *kdumgrv1.GetValuesResponse) error {
			return s.printAsYAML([]byte(resp.GetValues()))
		})
	})
	cmd.Flags().BoolVarP(&req.All, "all", "a", false, "include the chart's defaults")
	cmd.Flags().Int32Var(&req.Revision, "revision", 0, "print this `revision` instead of the deployed revision")
	cmd.Flags().BoolVar(&req.RevealSecrets, "reveal-secrets", false, revealSecretsUsage)
	return s.withInstance(cmd)
}

func (s *session) getManifestCommand() *cobra.Command {
	req := &kdumgrv1.StatusRequest{IncludeManifest: true}
	cmd := s.newCommand("manifest NAME", "Print the newest revision's manifest", cobra.ExactArgs(1), func(args []string) error {
		req.ClusterId, req.Namespace, req.Name = s.cluster, s.namespace, args[0]
		return callForYAML(s, req, s.Status, s.printManifest)
	})
	cmd.Flags().BoolVar(&req.RevealSecrets, "reveal-secrets", false, revealSecretsUsage)
	return s.withInstance(cmd)
}

func (s *session) getHooksCommand() *cobra.Command {
	req := &kdumgrv1.GetReleaseRequest{}
	cmd := s.newCommand("hooks NAME", "Print a revision's hooks; with --output, all of the revision", cobra.ExactArgs(1), func(args []string) error {
		req.ClusterId, req.Namespace, req.Name = s.cluster, s.namespace, args[0]
		return call(s, req, s.GetRelease, func(resp *kdumgrv1.GetReleaseResponse) {
			for _, hook := range resp.GetRelease().GetRendered().GetHooks() {
				s.printf("---\n# Source: %s\n%s\n", sanitize(hook.GetPath()), sanitize(hook.GetManifest()))
			}
		})
	})
	cmd.Flags().Int32Var(&req.Revision, "revision", 0, "the `revision` to read, instead of the newest")
	cmd.Flags().BoolVar(&req.RevealSecrets, "reveal-secrets", false, revealSecretsUsage)
	return s.withInstance(cmd)
}

func (s *session) getNotesCommand() *cobra.Command {
	req := &kdumgrv1.StatusRequest{}
	cmd := s.newCommand("notes NAME", "Print the newest revision's notes", cobra.ExactArgs(1), func(args []string) error {
		req.ClusterId, req.Namespace, req.Name = s.cluster, s.namespace, args[0]
		return call(s, req, s.Status, func(status *kdumgrv1.StatusResponse) {
			s.printf("%s\n", strings.TrimRight(sanitize(status.GetNotes()), "\n"))
		})
	})
	cmd.Flags().BoolVar(&req.RevealSecrets, "reveal-secrets", false, revealSecretsUsage)
	return s.withInstance(cmd)
}

func (s *session) printManifest(status *kdumgrv1.StatusResponse) error {
	for _, object := range status.GetManifest() {
		s.printf("---\n")
		if err := s.printAsYAML([]byte(object)); err != nil {
			return err
		}
	}
	return nil
}

// printInstance prints one line, such as "north in core on edge1: deployed, revision 2, nrf-0.1.0".
func (s *session) printInstance(instance *kdumgrv1.Instance) {
	s.printf("%s in %s on %s: %s",
		bold(instance.GetName()), instance.GetNamespace(), instance.GetClusterId(), enumWord(instance.GetState()))
	if instance.GetRevision() > 0 {
		s.printf(", revision %d, %s", instance.GetRevision(), sanitize(chartAndVersion(instance)))
	}
	s.printf("\n")
}

func (s *session) printHistory(resp *kdumgrv1.HistoryResponse) {
	printTable(s, "REVISION UPDATED STATE CHART CALLER DESCRIPTION", resp.GetRevisions(), func(revision *kdumgrv1.Instance) []string {
		return []string{
			fmt.Sprint(revision.GetRevision()), localTime(revision.GetUpdateTime()), enumWord(revision.GetState()),
			chartAndVersion(revision), revision.GetCaller(), revision.GetDescription(),
		}
	})
}

func chartAndVersion(instance *kdumgrv1.Instance) string {
	return joinChartAndVersion(instance.GetChartName(), instance.GetChartVersion())
}

func joinChartAndVersion(chart, version string) string { return strings.Trim(chart+"-"+version, "-") }
