package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/kdumgr/kdumgr/internal/client"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// This file has what the commands that plan share: their flags, their exit status, and the guard against earlier servers.

const detailedExitCodeFlag = "detailed-exitcode"

// withDetailedExitCode adds --detailed-exitcode. If the command compares only with a flag, needs is that flag's name.
func (s *session) withDetailedExitCode(cmd *cobra.Command, needs string) *cobra.Command {
	usage := "exit with 0 for no change, 2 for a change and 1 for an error"
	if needs != "" {
		usage = "with --" + needs + ", " + usage
		cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
			if s.detailedExitCode && !isFlagOn(cmd, needs) {
				return fmt.Errorf("--%s needs --%s", detailedExitCodeFlag, needs)
			}
			return nil
		}
	}
	cmd.Flags().BoolVar(&s.detailedExitCode, detailedExitCodeFlag, false, usage)
	return cmd
}

// withDryRun adds --dry-run, and the flags that go with it.
func (s *session) withDryRun(cmd *cobra.Command, validateOnly, revealSecrets *bool) *cobra.Command {
	cmd.Flags().BoolVar(validateOnly, "dry-run", false, "change nothing, and show what would change")
	cmd.Flags().BoolVar(revealSecrets, "reveal-secrets", false, revealDiffsUsage)
	return s.withDetailedExitCode(cmd, "dry-run")
}

func isFlagOn(cmd *cobra.Command, name string) bool {
	on, err := cmd.Flags().GetBool(name)
	return err == nil && on
}

// isPlan reports whether the command only plans.
func (s *session) isPlan() bool {
	return s.cmd.Name() == "diff" || s.cmd.Name() == "plan" || isFlagOn(s.cmd, "dry-run") || isFlagOn(s.cmd, "validate")
}

// exitIfChanged returns the error with which a command ends that has compared without a failure.
func (s *session) exitIfChanged(hasChanges bool) error {
	if s.detailedExitCode && hasChanges {
		return errWouldChange
	}
	return nil
}

// exitForDrift is exitIfChanged for a status. Finding no drift counts only if the server could compare every object.
func (s *session) exitForDrift(resp *kdumgrv1.StatusResponse) error {
	if !s.detailedExitCode {
		return nil
	}
	if len(resp.GetDrift()) > 0 {
		return errWouldChange
	}
	if resp.GetInstance().GetState() == kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED {
		return newFailure(codes.FailedPrecondition, "DRIFT_UNKNOWN", errors.New("cannot check for drift, because the release is uninstalled"))
	}
	var unread []string
	for _, resource := range resp.GetResources() {
		if resource.GetHealth() == kdumgrv1.Health_HEALTH_UNKNOWN {
			unread = append(unread, oneLine(resource.GetKind()+"/"+resource.GetName()))
		}
	}
	if len(unread) > 0 {
		return newFailure(codes.PermissionDenied, "DRIFT_UNKNOWN",
			fmt.Errorf("cannot check for drift, because the cluster's credentials may not read these objects: %s", abbreviate(unread)))
	}
	return nil
}

// stackWouldChange reports whether an apply would create the stack, or change an app. An app without a plan follows one that changes.
func stackWouldChange(planned *kdumgrv1.Stack) bool {
	changes := func(app *kdumgrv1.StackApp) bool {
		return app.GetOutcome() != kdumgrv1.AppOutcome_APP_OUTCOME_UNCHANGED && app.GetOutcome() != kdumgrv1.AppOutcome_APP_OUTCOME_KEPT
	}
	return planned.GetState() == kdumgrv1.StackState_STACK_STATE_UNSPECIFIED || slices.ContainsFunc(initAndApps(planned), changes)
}

// exitForFleetPlan is exitIfChanged for a fleet's plan. changesFleet is whether the command would change the fleet's own record.
// Some sites of a large fleet are always offline, so those make the plan an error only if no site has answered.
func (s *session) exitForFleetPlan(plan *kdumgrv1.FleetPlan, changesFleet bool) error {
	if !s.detailedExitCode {
		return nil
	}
	var failing []string
	for _, failure := range plan.GetFailing() {
		failing = append(failing, failure.GetClusterId())
	}
	switch offline := plan.GetOffline(); {
	case len(failing) > 0:
		return newFailure(codes.FailedPrecondition, "PLAN_FAILED", fmt.Errorf("the change would fail on these sites: %s", abbreviate(failing)))
	case len(offline) > 0 && len(plan.GetGroups())+len(plan.GetUnchanged()) == 0:
		return newFailure(codes.Unavailable, "PLAN_FAILED", fmt.Errorf("no site could be planned, because all are offline: %s", abbreviate(offline)))
	case len(offline) > 0:
		s.warn("the exit status does not cover these offline sites: " + abbreviate(offline))
	}
	return s.exitIfChanged(changesFleet || len(plan.GetGroups()) > 0 || len(plan.GetDrifted()) > 0)
}

var errServerCannotPlan = newFailure(codes.Unimplemented, "SERVER_TOO_OLD", errors.New(
	"the server is of an earlier release, which has no --dry-run for this command: upgrade the server. Nothing was changed"))

// guarded returns the call for a dry run that earlier servers do not have. They would ignore validate_only, and make the change.
func guarded[Req, Resp proto.Message](s *session, send rpc[Req, Resp]) rpc[Req, Resp] {
	return func(ctx context.Context, req Req, options ...grpc.CallOption) (resp Resp, err error) {
		_, err = s.GetVersion(ctx, &kdumgrv1.GetVersionRequest{})
		if status.Code(err) == codes.Unimplemented {
			return resp, errServerCannotPlan
		}
		if err != nil {
			return resp, err
		}
		// While replicas are upgraded, the next call may reach an earlier one.
		setField(req, "request_id", protoreflect.ValueOfString(kdumgrv1.ValidateOnlyRequestID))
		resp, err = send(ctx, req, options...)
		if client.BlamedField(status.Convert(err)) == "request_id" {
			return resp, errServerCannotPlan
		}
		return resp, err
	}
}

// warnOfKeptValues names the earlier values that an upgrade keeps, unless a flag asks for just that.
func (s *session) warnOfKeptValues(keys []string) {
	if len(keys) == 0 || isFlagOn(s.cmd, "reuse-values") || isFlagOn(s.cmd, "reset-then-reuse-values") {
		return
	}
	s.warn("these earlier values stay, although the values files do not have them: " + oneLine(strings.Join(keys, ", ")) +
		". To drop them, use --reset-values")
}
