package connector

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// restartAnnotation is the one that `kubectl rollout restart` sets.
const restartAnnotation = "kubectl.kubernetes.io/restartedAt"

// narrow notes which objects a scale or a heal changes, so that a server which resumes it still knows
// what to wait for. A heal then has no others.
func (p *Plan) narrow(ctx context.Context) error {
	r := p.release
	if err := apply.KeepAutoscaledReplicas(ctx, r.client, p.items); err != nil {
		return err
	}
	if err := p.restart(); err != nil {
		return err
	}
	r.applier.ReplaceIfInvalid = p.pass.GetHeals()
	// A Job that has run and was cleared away does not run again.
	p.items = slices.DeleteFunc(p.items, func(item *apply.Item) bool { return expired(item) && len(item.Originals) > 0 })
	for _, item := range p.items {
		changed := item.Live == nil || item.Live.GetDeletionTimestamp() != nil || len(r.applier.Owner.Drift(item)) > 0 ||
			slices.ContainsFunc(item.Originals, func(earlier *kube.Object) bool { return !reflect.DeepEqual(earlier, item.Body) })
		if last := len(item.Originals) - 1; item.Is(kube.Secrets) && last >= 0 && !p.sparesData() && !reflect.DeepEqual(item.Originals[last], item.Body) {
			r.Warn(item.String() + " changes too: the chart may generate it anew each time")
		}
		if changed && !p.changes(item) {
			p.pass.Changed = append(p.pass.Changed, item.ID().String())
		}
	}
	if p.pass.GetHeals() {
		p.items = p.awaited()
	}
	return nil
}

// expired reports whether an item is absent as it should be, like a Job after its time to live.
func expired(item *apply.Item) bool {
	return item.Live == nil && health.Ready(item.State(), health.FindNothing).Ready()
}

func (p *Plan) changes(item *apply.Item) bool {
	return slices.Contains(p.pass.GetChanged(), item.ID().String())
}

// awaited returns the items that have to become ready.
func (p *Plan) awaited() []*apply.Item {
	return slices.DeleteFunc(slices.Clone(p.items), func(item *apply.Item) bool { return p.pass.GetNarrow() && !p.changes(item) })
}

// Idle reports whether a heal has no object to write or to delete, and the release is deployed.
func (p *Plan) Idle() bool {
	history := p.release.history
	return len(p.items) == 0 && history.Newest() == history.Deployed()
}

// restart gives the pods of the pass's workloads the revision's time, so that they are replaced once
// however often the pass is resumed.
func (p *Plan) restart() error {
	workloads, names := map[string][]*apply.Item{}, []string(nil)
	for _, item := range p.items {
		if item.Resource.Group == "apps" && item.Resource.Kind != "ReplicaSet" && len(item.PodSpecs()) > 0 {
			name := item.Resource.Kind + "/" + item.Name
			workloads[strings.ToLower(name)], names = append(workloads[strings.ToLower(name)], item), append(names, name)
		}
	}
	for i, name := range p.pass.GetRestart() {
		field, found := fmt.Sprintf("restart[%d]", i), workloads[strings.ToLower(name)]
		if len(found) == 0 {
			return kdu.FieldErrorf(kdu.InvalidArgument, field, "%.300q is none of the instance's Deployments, StatefulSets and DaemonSets, which are: %s",
				name, kdu.Enumerate(names, ", "))
		}
		for _, item := range found {
			paused, _, _ := unstructured.NestedBool(item.State().Object.Object, "spec", "paused")
			if strategy, _, _ := unstructured.NestedString(item.State().Object.Object, "spec", "updateStrategy", "type"); paused || strategy == "OnDelete" {
				return kdu.FieldErrorf(kdu.InvalidArgument, field, "%s is paused or updates OnDelete, so it would replace no pod: delete its pods", item)
			}
			item.Set(p.content.Info.LastDeployed.UTC().Format(time.RFC3339Nano), "spec", "template", "metadata", "annotations", restartAnnotation)
		}
	}
	return nil
}
