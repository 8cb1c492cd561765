package lifecycle

import (
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// This file translates between the journal and the connector's Spec and Result. Changes to the journal
// are made in memory, and the operation's next checkpoint saves them. The journal's field names are part
// of the stored format, so some differ from the connector's words; journal.proto explains each.

// progress is how far one deployment or uninstall has come. A journal has one for the change that was
// asked for and, if that failed, one for its undo.
type progress struct {
	*recordv1.Pass
	isUndo bool
}

// forward returns the progress of the change that was asked for.
func (c *change) forward() progress { return progress{Pass: c.journal.GetChange()} }

// started reports whether anything may have been written to the cluster.
func (p progress) started() bool { return p.GetPhase() >= phaseBegin }

// revisionWritten reports whether the deployment's pending revision is known to have been written.
func (p progress) revisionWritten() bool { return p.GetSecretUid() != "" }

func (p progress) revision() connector.RevisionID {
	return connector.RevisionID{Number: p.GetRevision(), UID: p.GetSecretUid()}
}

func (p progress) setRevision(id connector.RevisionID) { p.Revision, p.SecretUid = id.Number, id.UID }

// useExistingRevision points the journal at a revision that is already in the cluster, so that a change
// which writes no revision still saves the instance's record.
func (p progress) useExistingRevision(id connector.RevisionID) {
	p.Phase = phaseBegin
	p.setRevision(id)
}

func (p progress) setStatusBefore(status connector.RevisionStatus) {
	p.StatusBefore, p.DescriptionBefore = status.Status, status.Description
}

func (p progress) failedUninstall() connector.FailedUninstall {
	return connector.FailedUninstall{
		Revision:       p.revision(),
		Before:         connector.RevisionStatus{Status: p.GetStatusBefore(), Description: p.GetDescriptionBefore()},
		DeletedObjects: p.GetPhase() >= phaseObjects,
		Cause:          p.GetFailure().GetMessage(),
	}
}

// phaseName returns the phase as metrics and traces name it.
func (p progress) phaseName() operation.Phase {
	if p.isUndo {
		return "undo"
	}
	return operation.Phase(strings.ToLower(strings.TrimPrefix(p.GetPhase().String(), "PHASE_")))
}

// checkpoint saves the journal, with an event. It goes through the release's Reporter only to have the
// release's secrets masked in the event.
func (c *change) checkpoint(event string) error { return c.release.Reporter.Checkpoint(event) }

// findOwnRevision reports whether the deployment's revision was written. It also looks in the release's
// history, because a server may have died between writing the revision and its next checkpoint.
func (c *change) findOwnRevision(p progress) bool {
	if id := c.release.OwnRevision(p.GetRevision()); id.UID != "" {
		p.setRevision(id)
	}
	return p.revisionWritten()
}

// spec returns what the connector needs to plan, resume or fail a deployment.
func (c *change) spec(p progress) connector.Spec {
	return connector.Spec{
		PostRender:       p.GetRecipe().GetPostRender(),
		PullSecrets:      p.GetRecipe().GetRegistryCredentials(),
		DropsPullSecrets: c.hadOtherPullSecrets(p.GetRecipe()),
		StackInit:        p.GetRecipe().GetEnvironment(),
		SkipHooks:        p.GetSkipHooks(),
		ChangedOnly:      p.GetNarrow(),
		Heal:             p.GetHeals(),
		Restart:          p.GetRestart(),
		IsUndo:           p.isUndo,
		Earlier:          c.savedResult(p),
	}
}

// savedResult is the inverse of saveResult.
func (c *change) savedResult(p progress) connector.Result {
	return connector.Result{
		Revision:    p.revision(),
		Wrote:       p.GetApplied(),
		Changed:     p.GetChanged(),
		Scaled:      p.GetScaled(),
		PreExisting: c.journal.GetExisted(),
		LeftInPlace: c.journal.GetLeftovers(),
	}
}

// saveResult copies the connector's result into the journal.
func (c *change) saveResult(p progress, result connector.Result) {
	p.setRevision(result.Revision)
	p.Applied = result.Wrote
	p.Changed, p.Scaled = result.Changed, result.Scaled
	c.journal.Existed = result.PreExisting
	c.journal.Leftovers = result.LeftInPlace
}

// hookLog keeps the connector's hook runs in the journal.
type hookLog struct{ journal *recordv1.Journal }

func (l hookLog) Runs() []connector.HookRun {
	runs := make([]connector.HookRun, len(l.journal.GetHooks()))
	for i, entry := range l.journal.GetHooks() {
		runs[i] = connector.HookRun{
			Event: entry.GetEvent(), Index: int(entry.GetIndex()), Created: entry.GetCreated(),
			StartTime: entry.GetStartTime().AsTime(), Failure: entry.GetFailure(),
		}
		if entry.GetEndTime() != nil {
			runs[i].EndTime = entry.GetEndTime().AsTime()
		}
	}
	return runs
}

func (l hookLog) Put(run connector.HookRun) {
	entry := &recordv1.HookRun{
		Event: run.Event, Index: int32(run.Index), Created: run.Created, StartTime: timestamppb.New(run.StartTime), Failure: run.Failure,
	}
	if !run.EndTime.IsZero() {
		entry.EndTime = timestamppb.New(run.EndTime)
	}
	for i, earlier := range l.journal.GetHooks() {
		if earlier.GetEvent() == entry.GetEvent() && earlier.GetIndex() == entry.GetIndex() {
			l.journal.Hooks[i] = entry
			return
		}
	}
	l.journal.Hooks = append(l.journal.Hooks, entry)
}
