package connector

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// revision returns the one of a number, or RevisionNotFound. The release must exist.
func (r *Release) revision(number int32) (*storage.Revision, error) {
	if found := r.history.Find(int(number)); found != nil {
		return found, nil
	}
	var kept []string
	for _, revision := range r.history.Revisions {
		kept = append(kept, strconv.Itoa(revision.Number))
	}
	return nil, kdu.FieldErrorf(kdu.RevisionNotFound, "revision", "%s has no revision %d, only %s", r.target, number, kdu.Enumerate(kept, ", "))
}

// RollbackTarget returns the revision that a rollback goes to: the one of the number, or with 0 the last good one.
func (r *Release) RollbackTarget(number int32) (RevisionID, error) {
	if _, err := r.base(); err != nil && (!r.Exists() || !r.Absent()) {
		return RevisionID{}, err
	}
	if number == 0 {
		if good := r.history.LastGood(); good != nil {
			return idOf(good), nil
		}
		return RevisionID{}, kdu.Errorf(kdu.RevisionNotFound, "%s has no good revision before its present content: see History, and name one", r.target)
	}
	target, err := r.revision(number)
	if err == nil && target.Status() == release.StatusFailed {
		r.Warn(fmt.Sprintf("revision %d had failed", number))
	}
	return idOf(target), err
}

// PlanRestore plans a revision with the content of the one that the pass restores. It renders and writes nothing.
func (r *Release) PlanRestore(ctx context.Context, pass *recordv1.Pass) (*Plan, error) {
	source, err := r.revision(pass.GetRestores())
	if err != nil {
		return nil, err
	}
	content, err := source.Content()
	if err != nil {
		return nil, err
	}
	description := fmt.Sprintf("Rollback to %d", source.Number)
	if pass.GetHeals() {
		description = fmt.Sprintf("Heal of %d", source.Number)
	}
	undo := pass == r.journal.GetUndo()
	if undo {
		// What was accepted before must be again.
		r.applier.Validation = kube.ValidationWarn
	} else {
		description = cmp.Or(r.options.GetDescription(), description)
	}
	r.lookedUp = source.LookedUpSecrets()
	p, err := r.draft(pass, rollback, r.Sensitive(), storage.Content{
		Info:     release.Info{Description: description, Notes: content.Info.Notes},
		Manifest: content.Manifest, Hooks: storage.CopyHooks(content.Hooks), Chart: content.Chart, Values: content.Values,
	})
	if err != nil {
		return nil, err
	}
	objects, gone, err := manifest.ResolveStored(r.parsed[p.revision], r.apis, r.target.Namespace)
	if err == nil && !undo {
		// Its error names their kinds.
		if _, err = manifest.Resolve(gone, r.apis, r.target.Namespace); err != nil {
			err = fmt.Errorf("%w. An Upgrade creates the CRDs that the chart has", err)
		}
	}
	if err := cmp.Or(err, p.revision.SetOrigin(r.history.Origin(source))); err != nil {
		return nil, err
	}
	if err := p.compare(ctx, objects); err != nil || undo {
		return p, err
	}
	p.noteWhatIsThere()
	return p, p.checkPullSecrets(ctx)
}
