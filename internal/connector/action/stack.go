package action

import (
	"bytes"
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The functions in this file serve stacks and fleets, which write no revision for a release that has not changed. Stacks also
// run their init chart's Jobs and Pods again for each revision.

// HasDeployedValues reports whether the newest revision is deployed, and has the same values, engine and apply method as the
// planned one.
func (d *DeployPlan) HasDeployedValues() bool {
	history := d.release.state.Storage
	if history.Deployed() != history.Newest() {
		return false
	}
	deployed, err := history.Deployed().Content()
	return err == nil && bytes.Equal(deployed.Values, d.content.Values) &&
		deployed.HelmVersion == d.content.HelmVersion && deployed.ApplyMethod == d.content.ApplyMethod
}

// DryRunWithoutRevision is DryRun for a planned revision that is not written: it has only what Prepare and WritePullSecrets change.
func (d *DeployPlan) DryRunWithoutRevision(ctx context.Context, revealSecrets bool) ([]*kdumgrv1.Change, error) {
	s := d.release.state
	prepared, err := d.dryRunPrepare(ctx, apply.DryRun{Applier: d.applier, Served: s.ServedAPIs, OutdatedCRDs: d.crds.outdated})
	if err != nil {
		return nil, err
	}
	extras, err := d.previewLabelsAndPullSecrets(ctx)
	if err != nil {
		return nil, err
	}
	return describeChanges(slices.Concat(prepared, extras), &s.Masker, revealSecrets)
}

// WaitForDeployed takes the place of Apply and Wait when the planned revision is not written. It waits
// until the deployed revision's objects are ready, unless the options skip that.
func (d *DeployPlan) WaitForDeployed(ctx context.Context) error {
	if d.release.options.GetSkipWait() {
		return nil
	}
	s := d.release.state
	items, err := s.Items([]*storage.Revision{s.Storage.Deployed()})
	if err != nil {
		return err
	}
	if err := apply.Read(ctx, s.Client, items); err != nil {
		return err
	}
	// A Job, or a Pod of the init chart, may have been deleted after it ran.
	items = slices.DeleteFunc(items, func(item *apply.Item) bool {
		return item.Live == nil && (item.Is(kube.Jobs) || initRunOf(item.Body) != "")
	})
	for _, item := range items {
		if item.Live == nil {
			return kdu.Errorf(kdu.ObjectFailed, "the release has not changed, but %s is missing from the cluster: call Heal", item)
		}
	}
	return d.applier.Wait(ctx, d.readyCondition(), items...)
}

// readyCondition returns the condition that the revision's objects must meet.
func (d *DeployPlan) readyCondition() health.Condition {
	if d.spec.StackInit {
		return health.Initialized
	}
	return health.Ready
}

// initRunOf returns which render created an init chart's Job or Pod, or "" for any other object.
func initRunOf(object *kube.Object) string { return object.GetAnnotations()[manifest.RunAnnotation] }

// earlierInitRuns returns the init chart's Jobs and Pods whose live object is from another revision.
func (d *DeployPlan) earlierInitRuns() []*apply.Item {
	return slices.DeleteFunc(slices.Clone(d.items), func(item *apply.Item) bool {
		return item.Live == nil || initRunOf(item.Body) == "" || initRunOf(item.Body) == initRunOf(item.Live)
	})
}

func (d *DeployPlan) deleteEarlierInitRuns(ctx context.Context) error {
	runs := d.earlierInitRuns()
	if err := d.applier.Delete(ctx, runs); err != nil {
		return err
	}
	if err := d.applier.Wait(ctx, health.Deleted, runs...); err != nil {
		return err
	}
	for _, item := range runs {
		item.Live = nil
	}
	return nil
}
