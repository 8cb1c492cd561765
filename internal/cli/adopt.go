package cli

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"

	"github.com/fatih/color"
	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) adoptCommand() *cobra.Command {
	var chart chartFlags
	var postRender documentFlag
	var all bool
	req := &kdumgrv1.AdoptRequest{}
	const short = "Manage a release that Helm installed, or all such releases, without changing the cluster"
	validArgs := func(cmd *cobra.Command, args []string) error {
		if all {
			return cobra.NoArgs(cmd, args)
		}
		return cobra.RangeArgs(1, 2)(cmd, args)
	}
	cmd := s.newCommand("adopt {NAME [CHART] | --all}", short, validArgs, func(args []string) error {
		if all {
			if _, err := chart.readOptional(s, nil); err != nil {
				return err
			}
			return s.adoptAll(req.GetLabels())
		}
		source, err := chart.readOptional(s, args[1:])
		if err != nil {
			return err
		}
		if err := postRender.readInto(s, req); err != nil {
			return err
		}
		req.ClusterId, req.Namespace, req.Name, req.Chart = s.cluster, s.namespace, args[0], source
		return runOperation(s, req, s.Adopt, func(resp *kdumgrv1.AdoptResponse) { s.printInstance(resp.GetInstance()) })
	})
	chart.register(cmd.Flags())
	postRender.register(cmd.Flags(), "post_render", postRenderUsage)
	cmd.Flags().StringToStringVarP(&req.Labels, "labels", "l", nil, instanceLabelsUsage)
	cmd.Flags().BoolVar(&all, "all", false, "adopt every release of the cluster, or of --namespace, that kdumgr does not manage yet")
	s.withOperationFlags(s.withClusterAndNamespace(cmd))
	refuseTogether(cmd, "all", "async")
	refuseTogether(cmd, "all", "post-render")
	return cmd
}

// adoptionOutcome is what "adopt --all" has done with a release.
type adoptionOutcome string

const (
	adopted         adoptionOutcome = "adopted"
	adoptionSkipped adoptionOutcome = "skipped"
	adoptionFailed  adoptionOutcome = "failed"
)

// adoption is the report on one release.
type adoption struct {
	Namespace string          `json:"namespace"`
	Name      string          `json:"name"`
	Outcome   adoptionOutcome `json:"outcome"`
	// Cause says why the release was skipped.
	Cause    string           `json:"cause,omitempty"`
	Warnings []string         `json:"warnings,omitempty"`
	Error    *failureDocument `json:"error,omitempty"`
}

// adoptAll adopts the releases one after the other, and goes on after a release has failed.
func (s *session) adoptAll(labels map[string]string) error {
	s.translator.target = target{cluster: s.cluster, namespace: s.namespace}
	listed, err := allPages(s.ListReleases)(s.ctx, &kdumgrv1.ListReleasesRequest{ClusterId: s.cluster, Namespace: s.namespace})
	if err != nil {
		return err
	}
	if len(listed.GetReleases()) == 0 && s.namespace != "" {
		s.warn(fmt.Sprintf("found no Helm release in the namespace %q", s.namespace))
	}
	reports := []adoption{}
	counts := map[adoptionOutcome]int{}
	var stopped error
	for _, release := range listed.GetReleases() {
		var report adoption
		if report, stopped = s.adoptRelease(release, labels); stopped != nil {
			break
		}
		reports = append(reports, report)
		counts[report.Outcome]++
	}

	if s.format == formatText {
		s.printf("%d adopted, %d skipped, %d failed\n", counts[adopted], counts[adoptionSkipped], counts[adoptionFailed])
	} else {
		text, err := json.Marshal(reports)
		if err != nil {
			return err
		}
		s.result = withKey(nil, "releases", text)
	}
	if stopped != nil || counts[adoptionFailed] == 0 {
		return stopped
	}
	return newFailure(codes.Aborted, "ADOPT_FAILED", fmt.Errorf("%d of %d releases could not be adopted", counts[adoptionFailed], len(reports)))
}

// adoptRelease adopts one release if it needs that, and prints the outcome. It returns an error only if no other release can be
// adopted either, because the command was interrupted or the server is gone.
func (s *session) adoptRelease(release *kdumgrv1.Instance, labels map[string]string) (adoption, error) {
	report := adoption{Namespace: release.GetNamespace(), Name: release.GetName(), Outcome: adoptionSkipped}
	switch {
	case !release.GetForeign():
		report.Cause = "already managed by " + managedBy(release)
	case release.GetState() == kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED:
		report.Cause = "uninstalled, with only its history left"
	}
	if report.Cause != "" {
		s.printAdoption(report, report.Cause)
		return report, nil
	}

	req := &kdumgrv1.AdoptRequest{
		ClusterId: s.cluster, Namespace: release.GetNamespace(), Name: release.GetName(), Labels: labels,
		RequestId: cmp.Or(s.requestID, rand.Text()),
	}
	t := s.translator
	t.target = targetOf(req)
	resp, err := s.Adopt(s.ctx, req)
	if _, isStatus := status.FromError(err); !isStatus || err != nil && s.ctx.Err() != nil {
		return report, err
	}
	if err != nil {
		details := detailsOfCall(err)
		report.Outcome, report.Error = adoptionFailed, newFailureDocument(details)
		s.printAdoption(report, fmt.Sprintf("%s (%s)", t.errorText(details), details.GetReason()))
		return report, nil
	}
	report.Outcome, report.Warnings = adopted, resp.GetOperation().GetWarnings()
	s.printAdoption(report, fmt.Sprintf("revision %d, %s", resp.GetInstance().GetRevision(), chartAndVersion(resp.GetInstance())))
	for _, warning := range report.Warnings {
		s.warn(namespacedName(report.Namespace, report.Name) + ": " + t.warningText(warning))
	}
	return report, nil
}

func (s *session) printAdoption(report adoption, detail string) {
	if s.format != formatText {
		return
	}
	outcome := fmt.Sprintf("%-7s", report.Outcome)
	if report.Outcome == adoptionFailed {
		outcome = color.RedString("%s", outcome)
	}
	s.printf("%s %s: %s\n", outcome, bold(oneLine(namespacedName(report.Namespace, report.Name))), oneLine(detail))
}
