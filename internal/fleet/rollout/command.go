package rollout

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// maxRevisions is how many revisions a fleet keeps, besides the last one that completed.
const maxRevisions = 20

// Command is what a caller asks of a fleet.
type Command func(*state) error

// Edit is a fleet's record after a command, with the command's events and warnings.
type Edit struct {
	// World has the new record, and the specs of its revisions.
	World    World
	Events   []*recordv1.Event
	Warnings []string
}

// Run carries out a command. It starts nothing: the next decision does.
func Run(w World, command Command) (Edit, error) {
	s := newState(w)
	if err := command(s); err != nil {
		return Edit{}, err
	}
	s.describeFleet()
	w.Fleet, w.Specs = s.fleet, s.Specs
	return Edit{World: w, Events: s.events, Warnings: s.warnings()}, nil
}

func (s *state) checkNotDeleting() error {
	if s.fleet.Deletion != nil {
		return kdu.Errorf(kdu.Busy, "fleet %q is being deleted: wait for that, or call DeleteFleet without uninstall", s.fleet.GetFleet().GetName())
	}
	return nil
}

// checkRevision refuses a command that expects another revision than the newest. 0 expects none in particular.
func (s *state) checkRevision(field string, expected int32) error {
	if newest := s.fleet.GetFleet().GetRevision(); expected != 0 && expected != newest {
		return kdu.FieldErrorf(kdu.RevisionMismatch, field, "fleet %q is at revision %d, not %d", s.fleet.GetFleet().GetName(), newest, expected)
	}
	return s.checkNotDeleting()
}

// Applied is an ApplyFleet request that has been checked and resolved.
type Applied struct {
	Spec *Spec
	// SpecKey is where the spec is stored if it makes a revision.
	SpecKey string
	// Revision has the description and the chart.
	Revision         *kdumgrv1.FleetRevision
	Caller           *recordv1.Identity
	ExpectedRevision int32
	Prune            bool
}

// Apply adds a revision or, if the newest has the same content, tries its failed sites again. The fleet may have no revision yet.
func Apply(applied Applied) Command {
	return func(s *state) error {
		if err := s.checkRevision("expected_revision", applied.ExpectedRevision); err != nil {
			return err
		}
		isFirst, req := len(s.fleet.GetRevisions()) == 0, applied.Spec.Request
		switch fleet := s.fleet.GetFleet(); {
		case !isFirst && applied.Prune && s.dropsEverySite(applied.Spec):
			return invalid("selector", "matches no cluster, so prune would uninstall the release from every site: "+
				"correct the selector or clusters, or call DeleteFleet with uninstall")
		case !isFirst && req.GetReleaseName() != fleet.GetReleaseName():
			return invalid("release_name", "is %q, and cannot change: delete the fleet first, or make another fleet", fleet.GetReleaseName())
		case !isFirst && req.GetNamespace() != fleet.GetNamespace():
			return invalid("namespace", "is %s, and cannot change: delete the fleet first, or make another fleet",
				cmp.Or(fleet.GetNamespace(), "each kubeconfig's own"))
		case !isFirst && applied.Spec.equals(s.spec()):
			s.retry(applied.Caller)
		default:
			revision := &recordv1.FleetRevision{
				Revision: proto.CloneOf(applied.Revision), SpecKey: applied.SpecKey, ContentKey: applied.SpecKey, Identity: applied.Caller,
			}
			s.addRevision(revision, applied.Spec)
			s.report(kdu.FleetStarted, applied.Caller.GetName(), "the rollout of the chart %s %s has started",
				applied.Revision.GetChartName(), applied.Revision.GetChartVersion())
		}
		if applied.Prune {
			s.markForPruning()
		}
		return nil
	}
}

// dropsEverySite reports whether a spec selects no cluster, although the newest revision has sites with the release. That is
// far more often a typo than the intent.
func (s *state) dropsEverySite(spec *Spec) bool {
	isSelected := func(site *site) bool { return !site.Unregistered && spec.Place(site.ID, site.Labels).Selected }
	return slices.ContainsFunc(s.selected(), (*site).mayHaveRelease) && !slices.ContainsFunc(s.sites, isSelected)
}

func (s *state) addRevision(revision *recordv1.FleetRevision, spec *Spec) {
	if len(s.fleet.GetRevisions()) > 0 && outcomeOf(s.newest()) == inProgress {
		s.newest().Revision.Outcome = superseded
	}
	s.fleet.Fleet.Revision++
	described := revision.GetRevision()
	described.Revision, described.Outcome = s.fleet.GetFleet().GetRevision(), inProgress
	described.Caller, described.CreateTime = revision.GetIdentity().GetName(), timestamppb.New(s.Now)
	revision.Clusters = spec.Request.GetClusters()

	var lastComplete *recordv1.FleetRevision
	for _, earlier := range s.fleet.GetRevisions() {
		earlier.Accepted, earlier.HaltedBy, earlier.Prune, earlier.ChangedDirectly = nil, nil, nil, nil
		if hasCompletedOnASite(earlier) || outcomeOf(earlier) == complete && !hasCompletedOnASite(lastComplete) {
			lastComplete = earlier
		}
	}
	s.fleet.Revisions = slices.DeleteFunc(append(s.fleet.Revisions, revision), func(earlier *recordv1.FleetRevision) bool {
		isRunning := slices.ContainsFunc(s.fleet.GetChanges(), func(c *recordv1.SiteChange) bool { return c.GetRevision() == numberOf(earlier) })
		return numberOf(earlier) <= numberOf(revision)-maxRevisions && earlier != lastComplete && !isRunning
	})
	if s.Specs == nil {
		s.Specs = map[int32]*Spec{}
	}
	s.Specs[numberOf(revision)] = spec
	s.placeSites()
}

// retry lets the failed sites be tried again, with the roles of a caller. Their waves start with one site again.
func (s *state) retry(caller *recordv1.Identity) {
	revision := s.newest()
	revision.Identity, revision.AutomaticBecause = caller, ""
	for _, site := range s.sites {
		if s.hasFailed(site) {
			s.fleet.Retry = append(s.fleet.Retry, site.serial())
		}
	}
	if outcomeOf(revision) != halted {
		return
	}
	for _, w := range revision.GetWaves() {
		w.Widened = w.GetWidened() && w.GetState() != waveRunning
	}
	s.endHalt()
	s.report(kdu.FleetResumed, caller.GetName(), "the failed sites are tried again")
}

// markForPruning notes which sites are not selected now, so that a later change of labels uninstalls nothing.
func (s *state) markForPruning() {
	s.newest().Prune = nil
	for _, site := range s.sites {
		if site.isPrunable() {
			s.newest().Prune = append(s.newest().Prune, string(site.ID))
		}
	}
}

// Rollback adds a revision with the content of an earlier one.
func Rollback(req *kdumgrv1.RollbackFleetRequest, caller *recordv1.Identity) Command {
	return func(s *state) error {
		if err := s.checkRevision("expected_revision", req.GetExpectedRevision()); err != nil {
			return err
		}
		target := s.revision(req.GetRevision())
		if req.GetRevision() == 0 {
			target = s.defaultTarget()
		}
		if outcomeOf(target) != complete {
			return s.errNoRollbackTarget(req.GetRevision())
		}
		s.fleet.Paused = false
		s.addRollback(target, caller, req.GetDescription())
		return nil
	}
}

func (s *state) errNoRollbackTarget(requested int32) error {
	var completed []string
	for _, revision := range s.fleet.GetRevisions() {
		if outcomeOf(revision) == complete {
			completed = append(completed, fmt.Sprint(numberOf(revision)))
		}
	}
	problem := fmt.Sprintf("no revision %d that completed", requested)
	if requested == 0 {
		problem = "no earlier revision that completed on any site"
	}
	return kdu.FieldErrorf(kdu.RevisionNotFound, "revision", "fleet %q has %s; those that completed are: %s",
		s.fleet.GetFleet().GetName(), problem, kdu.Enumerate(completed, ", "))
}

// hasCompletedOnASite reports whether a revision has completed, and some site has passed it. A revision whose selector has a typo
// completes at once, whatever its content.
func hasCompletedOnASite(revision *recordv1.FleetRevision) bool {
	return outcomeOf(revision) == complete && revision.GetPassed()
}

// defaultTarget returns the last revision before the newest that has completed on a site, or nil. For a fleet with no sites, any
// revision that has completed will do.
func (s *state) defaultTarget() *recordv1.FleetRevision {
	for _, revision := range slices.Backward(s.fleet.GetRevisions()) {
		if revision != s.newest() && (hasCompletedOnASite(revision) || outcomeOf(revision) == complete && len(s.selected()) == 0) {
			return revision
		}
	}
	return nil
}

// lastGood returns the revision that the failure policy goes back to, or nil. The policy never brings back a withdrawn revision.
func (s *state) lastGood() *recordv1.FleetRevision {
	for _, revision := range s.standingRevisions() {
		if hasCompletedOnASite(revision) {
			return revision
		}
	}
	return nil
}

// standingRevisions returns the revisions that no rollback has withdrawn, newest first. A rollback withdraws the revisions between
// its target and itself.
func (s *state) standingRevisions() (standing []*recordv1.FleetRevision) {
	withdrawnAfter := int32(math.MaxInt32)
	for _, revision := range slices.Backward(s.fleet.GetRevisions()) {
		if numberOf(revision) <= withdrawnAfter {
			standing = append(standing, revision)
		}
		if isRollback(revision) {
			withdrawnAfter = min(withdrawnAfter, revision.GetRevision().GetRollbackTo())
		}
	}
	return standing
}

func (s *state) addRollback(target *recordv1.FleetRevision, caller *recordv1.Identity, description string) {
	earlier := target.GetRevision()
	s.addRevision(&recordv1.FleetRevision{
		SpecKey: s.newest().GetSpecKey(), ContentKey: target.GetContentKey(), Identity: caller, Passed: target.GetPassed(),
		Revision: &kdumgrv1.FleetRevision{
			Description: description, RollbackTo: earlier.GetRevision(),
			ChartName: earlier.GetChartName(), ChartVersion: earlier.GetChartVersion(), ChartDigest: earlier.GetChartDigest(),
		},
	}, s.spec().withContentOf(s.Specs[numberOf(target)]))
	for _, site := range s.sites {
		if site.wasChangedDirectly() {
			s.newest().ChangedDirectly = append(s.newest().ChangedDirectly, string(site.ID))
		}
	}
	slices.Sort(s.newest().ChangedDirectly)
	s.report(kdu.FleetStarted, caller.GetName(), "the rollback to revision %d has started", earlier.GetRevision())
}
