package action

import (
	"context"
	"fmt"

	helmrelease "helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// RollbackTarget returns the revision that a rollback goes to: the one with the number or, for 0, the
// last good one. A release that was uninstalled with its history kept can be rolled back too.
func (p Planner) RollbackTarget(number int32) (release.RevisionID, error) {
	s := p.release.state
	if onlyHistory := s.Exists() && !s.Installed(); !onlyHistory {
		if _, err := p.base(); err != nil {
			return release.RevisionID{}, err
		}
	}
	if number == 0 {
		good := s.Storage.LastGood()
		if good == nil {
			return release.RevisionID{}, kdu.Errorf(kdu.RevisionNotFound,
				"%s has no earlier good revision to roll back to: call History, and name a revision", s.Target)
		}
		return release.IDOf(good), nil
	}
	target, err := s.Revision(number)
	if err != nil {
		return release.RevisionID{}, err
	}
	if target.Status() == helmrelease.StatusFailed {
		p.release.Reporter.Warn(fmt.Sprintf("revision %d had failed", number))
	}
	return release.IDOf(target), nil
}

// Rollback plans a new revision with the content of a stored one, and renders nothing. A heal and the
// undo of an upgrade are rollbacks to the deployed revision.
func (p Planner) Rollback(ctx context.Context, to int32, spec Spec) (*DeployPlan, error) {
	r, s := p.release, p.release.state
	source, err := s.Revision(to)
	if err != nil {
		return nil, err
	}
	content, err := source.Content()
	if err != nil {
		return nil, err
	}
	d := r.newDeployPlan(rollback, spec)
	err = d.newRevision(s.SensitiveKeys(), source.LookedUpSecrets(), storage.Content{
		Info:     helmrelease.Info{Description: rollbackDescription(source.Number, spec, r.options), Notes: content.Info.Notes},
		Manifest: content.Manifest, Hooks: storage.CopyHooks(content.Hooks), Chart: content.Chart, Values: content.Values,
		HelmVersion: content.HelmVersion, ApplyMethod: p.rollbackApplyMethod(content, spec),
	})
	if err != nil {
		return nil, err
	}
	// As in Helm, the labels go back too. The request's own labels are for the change that it asked for.
	d.revision.TakeLabelsOf(source)
	if !spec.IsUndo {
		d.revision.AddLabels(r.options.GetReleaseLabels())
	}
	objects, unserved, err := s.Objects(d.revision)
	if err != nil {
		return nil, err
	}
	// An undo restores what it can. Any other rollback refuses kinds that are gone, which Resolve names.
	if _, err := manifest.Resolve(unserved, s.APIs, s.Target.Namespace); err != nil && !spec.IsUndo {
		return nil, fmt.Errorf("%w. To create the chart's CRDs again, call Upgrade", err)
	}
	if err := d.revision.SetOrigin(s.Storage.Origin(source)); err != nil {
		return nil, err
	}
	if spec.IsUndo {
		err = d.compare(ctx, objects)
	} else {
		err = d.compareAndCheck(ctx, objects)
	}
	if err != nil {
		return nil, err
	}
	return d, nil
}

// rollbackDescription returns the new revision's description. The request's own description is for the
// change that it asked for, so an undo does not use it.
func rollbackDescription(source int, spec Spec, options kdu.Options) string {
	switch {
	case options.GetDescription() != "" && !spec.IsUndo:
		return options.GetDescription()
	case spec.Heal:
		return fmt.Sprintf("Heal of %d", source)
	}
	return fmt.Sprintf("Rollback to %d", source)
}
