package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/kdumgr/kdumgr/internal/client"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Short names for the states of a fleet.
const (
	fleetAwaitingApproval = kdumgrv1.FleetState_FLEET_STATE_AWAITING_APPROVAL
	fleetPaused           = kdumgrv1.FleetState_FLEET_STATE_PAUSED
	fleetHalted           = kdumgrv1.FleetState_FLEET_STATE_HALTED
	fleetComplete         = kdumgrv1.FleetState_FLEET_STATE_COMPLETE
	fleetDeleting         = kdumgrv1.FleetState_FLEET_STATE_DELETING
)

// followFlags say for how long a command follows a fleet.
type followFlags struct {
	watch   bool
	maxWait time.Duration
}

const maxWaitUsage = "stop following after this time, with exit status 2; the fleet goes on"

// withFollowFlags adds the flags of a command that changes a fleet and then follows it.
func (s *session) withFollowFlags(cmd *cobra.Command, follow *followFlags) *cobra.Command {
	flags := cmd.Flags()
	flags.BoolVar(&s.async, "async", false, "exit as soon as the server has recorded the request")
	flags.BoolVarP(&follow.watch, "watch", "w", false, "keep following while the fleet is paused, or waits for an approval, a window or offline sites")
	flags.DurationVar(&follow.maxWait, "max-wait", 0, maxWaitUsage)
	flags.StringVar(&s.requestID, "request-id", "", "an `id` of your choice; the same command with the same id changes nothing more")
	refuseTogether(cmd, "async", "watch")
	refuseTogether(cmd, "async", "max-wait")
	return cmd
}

// stopsAt reports whether a command stops following a fleet in this state. Changes and soaks end by themselves, so it follows those.
func (f followFlags) stopsAt(fleet *kdumgrv1.Fleet) bool {
	if isSettled(fleet) || fleet.GetState() == fleetHalted {
		return true
	}
	reason := fleet.GetWaitingFor()
	return !f.watch && reason != kdumgrv1.WaitReason_WAIT_REASON_SITES && reason != kdumgrv1.WaitReason_WAIT_REASON_SOAK
}

// isSettled reports whether a fleet is complete, and no reachable site is still catching up.
func isSettled(fleet *kdumgrv1.Fleet) bool {
	return fleet.GetState() == fleetComplete && fleet.GetWaitingFor() != kdumgrv1.WaitReason_WAIT_REASON_SITES
}

// fleetResponse is a response that has a fleet.
type fleetResponse interface {
	proto.Message
	GetFleet() *kdumgrv1.Fleet
}

// changeRollout sends a request that changes a fleet, and goes on as followRollout.
func changeRollout[Req proto.Message, Resp fleetResponse](s *session, req Req, send rpc[Req, Resp], follow followFlags) error {
	s.translator.target = targetOf(req)
	resp, err := send(s.ctx, req)
	if err != nil {
		return err
	}
	return s.followRollout(resp, follow)
}

// followRollout follows a response's fleet, and prints the response with the fleet's last state.
// It returns nil only if the response's revision has completed, if a deletion has finished, or with --async.
func (s *session) followRollout(resp fleetResponse, follow followFlags) error {
	first := resp.GetFleet()
	if s.async {
		return s.print(resp, func() { s.printFleetBriefly(first) })
	}
	last, err := s.watchFleet(first, follow)
	if err != nil {
		// An error without ErrorInfo is a signal or a lost connection. Neither stops the fleet.
		if t := s.translator.forFleet(first); client.ErrorInfo(err) == nil {
			s.logf("The fleet goes on without this command.\n  To follow it: %s\n", t.command("WatchFleet"))
			if first.GetState() != fleetDeleting {
				s.logf("  To pause it:  %s\n", t.command("PauseFleet"))
			}
		}
		return err
	}
	if last == nil {
		if first.GetState() != fleetDeleting {
			return newFailure(codes.NotFound, "FLEET_NOT_FOUND", fmt.Errorf("the fleet %s was deleted during its rollout", first.GetName()))
		}
		resp.ProtoReflect().Clear(fieldNamed(resp, "fleet"))
		return s.print(resp, func() { s.printf("deleted the fleet %s\n", first.GetName()) })
	}
	setField(resp, "fleet", protoreflect.ValueOfMessage(last.ProtoReflect()))
	if err := s.printFleetStatus(resp); err != nil {
		return err
	}
	return s.outcomeOf(first.GetRevision(), last)
}

// errStopWatching ends the stream of watchFleet.
var errStopWatching = errors.New("stop watching")

// watchFleet shows a fleet's progress for as long as the flags say, also across reconnections.
// It returns the fleet's last state, or nil if the fleet is gone.
func (s *session) watchFleet(first *kdumgrv1.Fleet, follow followFlags) (*kdumgrv1.Fleet, error) {
	// A timer, because with a deadline the server could end the stream just before the context is done.
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	if follow.maxWait > 0 {
		defer time.AfterFunc(follow.maxWait, cancel).Stop()
	}
	progress := &fleetProgress{redrawer: redrawer{session: s}}
	defer progress.close()

	last := first
	request := func() *kdumgrv1.WatchFleetRequest { return &kdumgrv1.WatchFleetRequest{Name: first.GetName()} }
	err := client.Receive(ctx, s.Client, s.WatchFleet, request, func(resp *kdumgrv1.WatchFleetResponse) error {
		if last = resp.GetFleet(); follow.stopsAt(last) {
			return errStopWatching
		}
		progress.show(last)
		return nil
	})
	switch {
	case err == nil, client.ErrorInfo(err).GetReason() == "FLEET_NOT_FOUND":
		return nil, nil
	case errors.Is(err, errStopWatching), ctx.Err() != nil && s.ctx.Err() == nil:
		return last, nil
	default:
		return nil, err
	}
}

// outcomeOf returns nil if a revision's rollout is complete, and otherwise the error that sets the exit status.
func (s *session) outcomeOf(revision int32, fleet *kdumgrv1.Fleet) error {
	switch {
	case fleet.GetRevision() != revision:
		return s.outcomeOfEarlier(revision, fleet)
	case isSettled(fleet):
		return nil
	case fleet.GetState() == fleetHalted:
		return errFleetHalted
	default:
		return errFleetWaits
	}
}

// outcomeOfEarlier is outcomeOf for a revision after which an apply or a rollback, even an automatic one, has made another.
func (s *session) outcomeOfEarlier(revision int32, fleet *kdumgrv1.Fleet) error {
	resp, err := allPages(s.ListFleetRevisions)(s.ctx, &kdumgrv1.ListFleetRevisionsRequest{Name: fleet.GetName()})
	if err != nil {
		return err
	}
	var outcome kdumgrv1.RolloutOutcome
	for _, kept := range resp.GetRevisions() {
		if kept.GetRevision() == revision {
			outcome = kept.GetOutcome()
		}
	}
	switch outcome {
	case kdumgrv1.RolloutOutcome_ROLLOUT_OUTCOME_COMPLETE:
		return nil
	case kdumgrv1.RolloutOutcome_ROLLOUT_OUTCOME_HALTED:
		return fmt.Errorf("revision %d: %w", revision, errFleetHalted)
	default:
		return newFailure(codes.Aborted, "ROLLOUT_SUPERSEDED",
			fmt.Errorf("revision %d was superseded before it had completed: see `%s`", revision, s.translator.command("ListFleetRevisions")))
	}
}

// fleetProgress redraws a fleet's progress on a terminal. Otherwise it prints a line for each new message.
type fleetProgress struct {
	redrawer

	lastLine string
}

func (p *fleetProgress) show(fleet *kdumgrv1.Fleet) {
	line := fmt.Sprintf("revision %d: %s", fleet.GetRevision(), oneLine(fleet.GetMessage()))
	switch {
	case p.session.terminalWidth() > 0:
		p.draw([]string{line, "    sites: " + describeCounts[kdumgrv1.SiteState](fleet.GetSitesByState())})
	case line != p.lastLine:
		p.session.logf("%s %s\n", time.Now().Format(time.TimeOnly), line)
	}
	p.lastLine = line
}

// close erases what was drawn on a terminal.
func (p *fleetProgress) close() {
	if p.drawnRows > 0 {
		p.draw(nil)
	}
}
