package action

import (
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The functions in this file make a DeployPlan follow its revision's apply method.

func (d *DeployPlan) chooseMethod() {
	switch {
	case d.content.IsServerSide():
		d.applier.Method = apply.ServerSide
	case d.changesMethod():
		d.applier.Method = apply.LeavingServerSide
	}
	options := d.release.options
	asksForServerSide := options.GetApplyMethod() == kdumgrv1.ApplyMethod_APPLY_METHOD_SERVER_SIDE
	d.applier.FailOnConflict = asksForServerSide && !options.GetForceConflicts() && !d.spec.IsUndo && !d.spec.Heal
}

// changesMethod reports whether a deployed revision has another apply method than the new one.
func (d *DeployPlan) changesMethod() bool {
	deployed := d.release.state.Storage.Deployed()
	if deployed == nil {
		return false
	}
	content, err := deployed.Content()
	return err == nil && content.IsServerSide() != d.content.IsServerSide()
}

// checkMethod refuses the lists and the conflicts that would stop a server-side apply halfway.
func (d *DeployPlan) checkMethod(ctx context.Context) error {
	if !d.content.IsServerSide() {
		return nil
	}
	hookItems, err := d.hookItems(d.content, d.verb.pre, d.verb.post)
	if err != nil {
		return err
	}
	all := slices.Concat(d.crds.missing, d.crds.outdated, d.items, hookItems)
	crds := only(all, func(item *apply.Item) bool { return item.Is(kube.CRDs) })
	if err := d.applier.CheckLists(ctx, all, crds); err != nil {
		return err
	}
	// An init chart's earlier Jobs and Pods are deleted, and not changed.
	recreated := d.earlierInitRuns()
	return d.applier.CheckConflicts(only(d.items, func(item *apply.Item) bool { return !slices.Contains(recreated, item) }))
}
