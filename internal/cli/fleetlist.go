package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) fleetListCommand() *cobra.Command {
	req := &kdumgrv1.ListFleetsRequest{}
	cmd := s.newCommand("list", "List the fleets", cobra.NoArgs, func([]string) error {
		return call(s, req, allPages(s.ListFleets), s.printFleets)
	})
	cmd.Flags().Var(enumFlag[kdumgrv1.FleetState]{&req.State}, "state", "list only the fleets in this state, such as halted")
	return cmd
}

func (s *session) printFleets(resp *kdumgrv1.ListFleetsResponse) {
	printTable(s, "NAME REVISION STATE CHART SITES MESSAGE", resp.GetFleets(), func(fleet *kdumgrv1.Fleet) []string {
		return []string{
			fleet.GetName(), fmt.Sprint(fleet.GetRevision()), enumWord(fleet.GetState()), fleetChart(fleet),
			describeCounts[kdumgrv1.SiteState](fleet.GetSitesByState()), shortCause(fleet.GetMessage()),
		}
	})
}

func (s *session) fleetHistoryCommand() *cobra.Command {
	const short = "List a fleet's revisions, with their approvals and outcomes"
	return s.withFleet(s.newCommand("history NAME", short, cobra.ExactArgs(1), func(args []string) error {
		return call(s, &kdumgrv1.ListFleetRevisionsRequest{Name: args[0]}, allPages(s.ListFleetRevisions), s.printFleetHistory)
	}))
}

func (s *session) printFleetHistory(resp *kdumgrv1.ListFleetRevisionsResponse) {
	const headings = "REVISION CREATED OUTCOME CHART CALLER APPROVALS DESCRIPTION"
	printTable(s, headings, resp.GetRevisions(), func(revision *kdumgrv1.FleetRevision) []string {
		var approvals []string
		for _, approval := range revision.GetApprovals() {
			approvals = append(approvals, approval.GetWave()+" by "+approval.GetCaller())
		}
		return []string{
			fmt.Sprint(revision.GetRevision()), localTime(revision.GetCreateTime()), enumWord(revision.GetOutcome()),
			joinChartAndVersion(revision.GetChartName(), revision.GetChartVersion()), revision.GetCaller(),
			abbreviate(approvals), describeFleetRevision(revision),
		}
	})
}

// describeFleetRevision joins what a revision goes back to, its caller's description, and why it has halted.
func describeFleetRevision(revision *kdumgrv1.FleetRevision) string {
	var parts []string
	if revision.GetRollbackTo() != 0 {
		parts = append(parts, fmt.Sprintf("Rollback to %d", revision.GetRollbackTo()))
	}
	if revision.GetDescription() != "" {
		parts = append(parts, revision.GetDescription())
	}
	if revision.GetMessage() != "" {
		parts = append(parts, shortCause(revision.GetMessage()))
	}
	return strings.Join(parts, "; ")
}
