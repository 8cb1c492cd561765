package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/fatih/color"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/client"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) statusCommand() *cobra.Command {
	var watch bool
	req := &kdumgrv1.StatusRequest{}
	cmd := s.newCommand("status NAME", "Show an instance's workloads, pods and services", cobra.ExactArgs(1), func(args []string) error {
		req.ClusterId, req.Namespace, req.Name = s.cluster, s.namespace, args[0]
		if !watch {
			return callAndCompare(s, req, s.Status, s.printStatus, s.exitForDrift)
		}
		return s.streamStatus(&kdumgrv1.WatchStatusRequest{
			ClusterId: s.cluster, Namespace: s.namespace, Name: args[0],
			CheckDrift: req.GetCheckDrift(), RevealSecrets: req.GetRevealSecrets(),
		})
	})
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "show the status again whenever it changes")
	cmd.Flags().BoolVar(&req.CheckDrift, "drift", false, "also show the objects that were deleted or edited in the cluster")
	cmd.Flags().BoolVar(&req.RevealSecrets, "reveal-secrets", false, revealSecretsUsage)
	refuseTogether(cmd, "watch", detailedExitCodeFlag)
	return s.withInstance(s.withDetailedExitCode(cmd, "drift"))
}

// followStatus calls handle with each new status. It leaves out the copy with which a reopened stream begins.
func (s *session) followStatus(ctx context.Context, req *kdumgrv1.WatchStatusRequest, handle func(*kdumgrv1.WatchStatusResponse) error) error {
	var last *kdumgrv1.WatchStatusResponse
	request := func() *kdumgrv1.WatchStatusRequest { return req }
	return client.Receive(ctx, s.Client, s.WatchStatus, request, func(resp *kdumgrv1.WatchStatusResponse) error {
		// A new check that has found the same is no new status.
		current := proto.CloneOf(resp)
		if observed := current.GetStatus().GetInstance().GetObserved(); observed != nil {
			observed.CheckTime = nil
		}
		if proto.Equal(current, last) {
			return nil
		}
		last = current
		return handle(resp)
	})
}

func (s *session) streamStatus(req *kdumgrv1.WatchStatusRequest) error {
	s.translator.target, s.isStream = targetOf(req), true
	return s.followStatus(s.ctx, req, func(resp *kdumgrv1.WatchStatusResponse) error {
		return s.printStreamed(resp, func() {
			if s.terminalWidth() > 0 {
				s.logf(eraseScreen)
			}
			s.printStatus(resp.GetStatus())
			if resp.GetStale() != "" {
				s.warn("this status may be out of date: " + s.translator.warningText(resp.GetStale()))
			}
			s.printf("\n")
		})
	})
}

func (s *session) printStatus(status *kdumgrv1.StatusResponse) {
	s.printInstance(status.GetInstance())
	s.printf("%s\n", describeReadiness(status))
	s.printCondition(status.GetInstance().GetObserved())
	if fleet := status.GetInstance().GetFleet(); fleet != "" {
		s.printf("fleet: %s\n", fleet)
	}
	if op := status.GetOperation(); op != nil {
		s.printf("in progress: %s, operation %s\n", enumWord(op.GetKind()), op.GetId())
	}
	s.printTree(statusTree(status), "")
	if instance := status.GetInstance(); instance.GetHelmVersion() != 0 {
		s.printf("rendered as by Helm %d, applied %s\n", instance.GetHelmVersion(), enumWord(instance.GetApplyMethod()))
	}
	for _, event := range status.GetEvents() {
		s.printf("%s %s/%s: %s: %s\n",
			color.YellowString("event"), event.GetKind(), event.GetName(), oneLine(event.GetReason()), oneLine(event.GetMessage()))
	}
	for _, drift := range status.GetDrift() {
		object := color.YellowString("drift") + " " + drift.GetKind() + "/" + drift.GetName()
		if drift.GetMissing() {
			s.printf("%s is missing\n", object)
		}
		for _, field := range drift.GetFields() {
			s.printf("%s: %s is %s, but should be %s\n",
				object, oneLine(field.GetPath()), cmp.Or(field.GetLive(), "absent"), field.GetWanted())
		}
	}
}

// printCondition prints nothing for a healthy instance that has not drifted, of which the readiness says all.
func (s *session) printCondition(observed *kdumgrv1.Observed) {
	if observed == nil || observed.GetCondition() == kdumgrv1.Condition_CONDITION_HEALTHY && !observed.GetDrifted() {
		return
	}
	line := color.YellowString(cmp.Or(enumWord(observed.GetCondition()), "unknown"))
	if observed.GetDrifted() {
		line += ", drifted"
	}
	if observed.GetMessage() != "" {
		line += ": " + oneLine(observed.GetMessage())
	}
	s.printf("condition: %s\n", line)
}

func describeReadiness(status *kdumgrv1.StatusResponse) string {
	ready, total := countReady(status.GetResources()), len(status.GetResources())
	switch {
	case status.GetReady():
		return fmt.Sprintf("%s: %d of %d objects", color.GreenString("ready"), ready, total)
	case ready < total:
		return fmt.Sprintf("%s: only %d of %d objects are ready", color.YellowString("not ready"), ready, total)
	default:
		// The instance is not ready for another reason, such as a failed revision, which the line above shows.
		return fmt.Sprintf("%s, although %d of %d objects are ready", color.YellowString("not ready"), ready, total)
	}
}

func isReady(resource *kdumgrv1.Resource) bool {
	return resource.GetHealth() == kdumgrv1.Health_HEALTH_READY
}

func countReady(resources []*kdumgrv1.Resource) int {
	count := 0
	for _, resource := range resources {
		if isReady(resource) {
			count++
		}
	}
	return count
}
