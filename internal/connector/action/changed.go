package action

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// findChanged adds the objects that a scale or a heal changes to the result. A scale waits only for
// these; a heal also applies only these, and those whose fields have to move to server-side apply.
func (d *DeployPlan) findChanged(ctx context.Context) error {
	if err := apply.KeepAutoscaledReplicas(ctx, d.release.state.Client, slices.DeleteFunc(slices.Clone(d.items), d.isScaled)); err != nil {
		return err
	}
	// The time is the revision's, so the pods are replaced once, however often the operation is resumed.
	if err := markForRestart(d.items, d.spec.Restart, d.content.Info.LastDeployed.Time); err != nil {
		return err
	}
	// A Job that has run and was then deleted is not run again.
	d.items = slices.DeleteFunc(d.items, func(item *apply.Item) bool { return item.Expired() && len(item.Originals) > 0 })
	for _, item := range d.items {
		if item.Is(kube.Secrets) && !d.keepsData() && differsFromLastRevision(item) {
			d.release.Reporter.Warn(item.String() + " changes too: the chart may generate it anew each time")
		}
		if needsWrite(item, d.applier.Owner) && !d.isChanged(item) {
			d.result.Changed = append(d.result.Changed, item.ID().String())
		}
	}
	if d.spec.Heal {
		changed := d.itemsToWaitFor()
		d.items = only(d.items, func(item *apply.Item) bool { return slices.Contains(changed, item) || d.applier.NeedsFieldsMoved(item) })
	}
	return nil
}

func differsFromLastRevision(item *apply.Item) bool {
	return len(item.Originals) > 0 && !reflect.DeepEqual(item.Originals[len(item.Originals)-1], item.Body)
}

// needsWrite reports whether an object is missing, has drifted, or differs from an earlier revision's.
func needsWrite(item *apply.Item, owner apply.Owner) bool {
	return item.Live == nil || item.Live.GetDeletionTimestamp() != nil || len(owner.Drift(item)) > 0 || item.DiffersFromOriginals()
}

func (d *DeployPlan) isChanged(item *apply.Item) bool {
	return slices.Contains(d.result.Changed, item.ID().String())
}

func (d *DeployPlan) itemsToWaitFor() []*apply.Item {
	skipsJobs := d.release.options.GetSkipWaitForJobs() && !d.spec.StackInit
	return slices.DeleteFunc(slices.Clone(d.items), func(item *apply.Item) bool {
		return d.spec.ChangedOnly && !d.isChanged(item) || skipsJobs && item.Is(kube.Jobs)
	})
}

// IsNoop reports whether a heal has no object to restore, keeps the apply method, and the newest revision is the deployed one.
func (d *DeployPlan) IsNoop() bool {
	return len(d.itemsToWaitFor()) == 0 && !d.changesMethod() && d.release.Newest() == d.release.Deployed()
}

// markForRestart sets the restart annotation on the pod templates of the named workloads. A name is
// Kind/name, in any case.
func markForRestart(items []*apply.Item, names []string, at time.Time) error {
	workloads := map[string][]*apply.Item{}
	var known []string
	for _, item := range items {
		if item.Resource.Group == "apps" && item.Resource.Kind != "ReplicaSet" && len(item.PodSpecs()) > 0 {
			name := item.Resource.Kind + "/" + item.Name
			known = append(known, name)
			workloads[strings.ToLower(name)] = append(workloads[strings.ToLower(name)], item)
		}
	}
	for i, name := range names {
		field := fmt.Sprintf("restart[%d]", i)
		found := workloads[strings.ToLower(name)]
		if len(found) == 0 {
			return kdu.FieldErrorf(kdu.InvalidArgument, field,
				"the instance has no workload %.300q. Its Deployments, StatefulSets and DaemonSets are: %s",
				name, kdu.Enumerate(known, ", "))
		}
		for _, item := range found {
			current := item.State().Object.Object
			paused, _, _ := unstructured.NestedBool(current, "spec", "paused")
			strategy, _, _ := unstructured.NestedString(current, "spec", "updateStrategy", "type")
			if paused || strategy == "OnDelete" {
				return kdu.FieldErrorf(kdu.InvalidArgument, field,
					"%s is paused or has the update strategy OnDelete, so a restart would replace no pod: delete its pods", item)
			}
			item.MarkForRestart(at)
		}
	}
	return nil
}
