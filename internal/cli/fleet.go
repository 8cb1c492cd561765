package cli

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The help texts of flags that several fleet commands have.
const (
	fleetDescriptionUsage      = "why the revision is made, for 'fleet history'"
	expectedFleetRevisionUsage = "fail unless this `revision` is the fleet's newest"
	fleetDryRunUsage           = "change nothing, and show the plan"
)

func (s *session) fleetCommands() *cobra.Command {
	return newGroup("fleet", "Keep one release on many clusters, and roll each version out in waves",
		s.fleetPlanCommand(), s.fleetApplyCommand(), s.fleetStatusCommand(), s.fleetApproveCommand(), s.fleetPauseCommand(),
		s.fleetResumeCommand(), s.fleetHoldCommand(), s.fleetRollbackCommand(), s.fleetHistoryCommand(), s.fleetDeleteCommand(),
		s.fleetListCommand())
}

// withFleet has the shell complete the first argument with fleets' names.
func (s *session) withFleet(cmd *cobra.Command) *cobra.Command {
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return s.completeFrom(s.fleetNames)(cmd, args, typed)
	}
	return cmd
}

// fleetRequestID returns --request-id, or a new id. Every change needs one, because the client repeats a call that got no answer.
func (s *session) fleetRequestID() string { return cmp.Or(s.requestID, rand.Text()) }

func (s *session) fleetPlanCommand() *cobra.Command {
	var file fleetFileFlags
	const short = "Show what applying a fleet file would change, with the sites grouped by their diff"
	cmd := s.newCommand("plan -f FILE", short, cobra.NoArgs, func([]string) error {
		req, err := file.read(s)
		if err != nil {
			return err
		}
		return s.planFleet(req)
	})
	file.register(cmd)
	hideFlags(cmd, "description")
	return s.withDetailedExitCode(cmd, "")
}

func (s *session) planFleet(req *kdumgrv1.ApplyFleetRequest) error {
	// With the id of an earlier apply, the server would answer with that apply's response, which has no plan.
	req.ValidateOnly, req.RequestId = true, ""
	s.translator.target = targetOf(req)
	resp, err := s.ApplyFleet(s.ctx, req)
	if err != nil {
		return err
	}
	s.printWarnings(s.translator, resp.GetWarnings())
	err = s.print(resp, func() {
		s.printFleetPlan(cmp.Or(req.GetReleaseName(), req.GetName()), resp.GetPlan())
		if resp.GetUnchanged() && !req.GetPrune() {
			s.printf("The newest revision has this content, so an apply would make no revision.\n")
		}
	})
	if err != nil {
		return err
	}
	return s.exitForFleetPlan(resp.GetPlan(), !resp.GetUnchanged())
}

// fleetPlanResponse is the response to a dry run of a command for a fleet that exists.
type fleetPlanResponse interface {
	proto.Message
	GetPlan() *kdumgrv1.FleetPlan
}

// planFleetCommand prints the plan of a command. changesFleet is whether the command counts as a change even if no site would change.
func planFleetCommand[Req proto.Message, Resp fleetPlanResponse](s *session, req Req, send rpc[Req, Resp], changesFleet bool) error {
	printPlan := func(resp Resp) { s.printFleetPlan("", resp.GetPlan()) }
	return callAndCompare(s, req, send, printPlan, func(resp Resp) error { return s.exitForFleetPlan(resp.GetPlan(), changesFleet) })
}

func (s *session) fleetApplyCommand() *cobra.Command {
	var file fleetFileFlags
	var follow followFlags
	var isDryRun bool
	cmd := s.newCommand("apply -f FILE", "Roll a fleet file out to its sites, and follow the rollout", cobra.NoArgs, func([]string) error {
		req, err := file.read(s)
		if err != nil {
			return err
		}
		if isDryRun || req.GetValidateOnly() {
			return s.planFleet(req)
		}
		req.RequestId = cmp.Or(s.requestID, req.GetRequestId(), rand.Text())
		s.translator.target = targetOf(req)
		resp, err := s.ApplyFleet(s.ctx, req)
		if err != nil {
			return err
		}
		s.printWarnings(s.translator, resp.GetWarnings())
		if resp.GetUnchanged() {
			s.logf("Revision %d already has this content. Any failed sites are tried again.\n", resp.GetFleet().GetRevision())
		}
		return s.followRollout(resp, follow)
	})
	file.register(cmd)
	cmd.Flags().BoolVar(&isDryRun, "dry-run", false, fleetDryRunUsage)
	return s.withFollowFlags(s.withDetailedExitCode(cmd, "dry-run"), &follow)
}

func (s *session) fleetApproveCommand() *cobra.Command {
	var follow followFlags
	req := &kdumgrv1.ApproveWaveRequest{}
	const short = "Approve a wave of one revision, and follow the rollout"
	cmd := s.newCommand("approve NAME WAVE --revision NUMBER", short, cobra.ExactArgs(2), func(args []string) error {
		req.Name, req.Wave = args[0], args[1]
		if req.GetRevision() == 0 {
			return s.errRevisionMissing(req)
		}
		if req.GetValidateOnly() {
			return planFleetCommand(s, req, s.ApproveWave, false)
		}
		req.RequestId = s.fleetRequestID()
		return changeRollout(s, req, s.ApproveWave, follow)
	})
	cmd.Flags().Int32Var(&req.Revision, "revision", 0, "the `number` of the fleet revision that you approve, which 'fleet status' shows")
	return s.withFollowFlags(s.withFleet(s.withDryRun(cmd, &req.ValidateOnly, &req.RevealSecrets)), &follow)
}

// errRevisionMissing says which revision is the newest. The command does not fill it in, since the user may have reviewed another.
func (s *session) errRevisionMissing(req *kdumgrv1.ApproveWaveRequest) error {
	resp, err := s.GetFleet(s.ctx, &kdumgrv1.GetFleetRequest{Name: req.GetName()})
	if err != nil {
		return err
	}
	t := s.translator.forFleet(resp.GetFleet())
	t.target.wave = req.GetWave()
	return fmt.Errorf("--revision is required, so that an approval never lands on a later rollout\nTo approve revision %d, with %s: %s",
		resp.GetFleet().GetRevision(), fleetChart(resp.GetFleet()), t.command("ApproveWave"))
}

func (s *session) fleetPauseCommand() *cobra.Command {
	const short = "Start no further site; running sites finish"
	return s.withFleet(s.newCommand("pause NAME", short, cobra.ExactArgs(1), func(args []string) error {
		req := &kdumgrv1.PauseFleetRequest{Name: args[0], RequestId: s.fleetRequestID()}
		return call(s, req, s.PauseFleet, func(resp *kdumgrv1.PauseFleetResponse) { s.printFleetBriefly(resp.GetFleet()) })
	}))
}

func (s *session) fleetResumeCommand() *cobra.Command {
	var follow followFlags
	req := &kdumgrv1.ResumeFleetRequest{}
	const short = "End a pause, or accept a halted rollout's failures, and follow the rollout"
	cmd := s.newCommand("resume NAME", short, cobra.ExactArgs(1), func(args []string) error {
		req.Name = args[0]
		if req.GetValidateOnly() {
			return planFleetCommand(s, req, s.ResumeFleet, false)
		}
		req.RequestId = s.fleetRequestID()
		return changeRollout(s, req, s.ResumeFleet, follow)
	})
	return s.withFollowFlags(s.withFleet(s.withDryRun(cmd, &req.ValidateOnly, &req.RevealSecrets)), &follow)
}

func (s *session) fleetHoldCommand() *cobra.Command {
	var release bool
	const short = "Make rollouts pass a site over, or release the site again"
	cmd := s.newCommand("hold NAME CLUSTER", short, cobra.ExactArgs(2), func(args []string) error {
		req := &kdumgrv1.HoldSiteRequest{Name: args[0], ClusterId: args[1], Held: !release, RequestId: s.fleetRequestID()}
		return call(s, req, s.HoldSite, func(*kdumgrv1.HoldSiteResponse) {
			if release {
				s.printf("released the site %s of the fleet %s\n", req.GetClusterId(), req.GetName())
				return
			}
			s.printf("holding the site %s of the fleet %s\nTo release it: %s --release\n",
				req.GetClusterId(), req.GetName(), s.translator.command("HoldSite"))
		})
	})
	cmd.Flags().BoolVar(&release, "release", false, "end the hold, so that the site catches up")
	return s.withFleet(cmd)
}

func (s *session) fleetRollbackCommand() *cobra.Command {
	var follow followFlags
	req := &kdumgrv1.RollbackFleetRequest{}
	const short = "Take the sites back to a revision that completed; by default, the last before the newest that a site has passed"
	cmd := s.newCommand("rollback NAME [REVISION]", short, cobra.RangeArgs(1, 2), func(args []string) error {
		req.Name = args[0]
		if text := optionalArg(args, 1); text != "" {
			revision, err := strconv.ParseInt(text, 10, 32)
			if err != nil {
				s.translator.target = targetOf(req)
				return fmt.Errorf("invalid revision %q: use a number from `%s`", text, s.translator.command("ListFleetRevisions"))
			}
			req.Revision = int32(revision)
		}
		if req.GetValidateOnly() {
			return planFleetCommand(s, req, s.RollbackFleet, true)
		}
		req.RequestId = s.fleetRequestID()
		return changeRollout(s, req, s.RollbackFleet, follow)
	})
	flags := cmd.Flags()
	flags.BoolVar(&req.ValidateOnly, "dry-run", false, fleetDryRunUsage)
	flags.BoolVar(&req.RevealSecrets, "reveal-secrets", false, revealDiffsUsage)
	flags.StringVar(&req.Description, "description", "", fleetDescriptionUsage)
	flags.Int32Var(&req.ExpectedRevision, "expected-revision", 0, expectedFleetRevisionUsage)
	return s.withFollowFlags(s.withFleet(s.withDetailedExitCode(cmd, "dry-run")), &follow)
}

func (s *session) fleetDeleteCommand() *cobra.Command {
	var follow followFlags
	// The command follows the deletion itself, which shows progress and outlasts a restart of the server.
	req := &kdumgrv1.DeleteFleetRequest{Async: true}
	const short = "Delete a fleet; its releases stay as plain instances, unless you give --uninstall"
	cmd := s.newCommand("delete NAME", short, cobra.ExactArgs(1), func(args []string) error {
		req.Name = args[0]
		if req.GetValidateOnly() {
			return planFleetCommand(s, req, s.DeleteFleet, true)
		}
		req.RequestId = s.fleetRequestID()
		return changeRollout(s, req, s.DeleteFleet, follow)
	})
	cmd.Flags().BoolVar(&req.Uninstall, "uninstall", false, "uninstall the release from every site, at any time of day")
	cmd.Flags().BoolVar(&req.ValidateOnly, "dry-run", false, fleetDryRunUsage)
	return s.withFollowFlags(s.withFleet(s.withDetailedExitCode(cmd, "dry-run")), &follow)
}
