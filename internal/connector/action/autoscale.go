package action

import (
	"fmt"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
)

// keepAutoscaledCounts lets each workload that one of the revision's autoscalers targets keep its live replica count.
func (d *DeployPlan) keepAutoscaledCounts() {
	autoscalers := only(d.items, (*apply.Item).IsAutoscaler)
	leaving := only(d.obsolete, (*apply.Item).IsAutoscaler)
	for _, item := range d.items {
		if item.AutoscalerAmong(slices.Concat(autoscalers, leaving)) != nil {
			item.OverrideAutoscaler()
		}
		autoscaler := item.AutoscalerAmong(autoscalers)
		if autoscaler == nil || item.Live == nil {
			continue
		}
		desired, live := item.Replicas()
		switch {
		case d.isScaled(item):
			d.release.Reporter.Warn(fmt.Sprintf("%s is scaled to %d, but %s will change that count", item, desired, autoscaler))
		case live == 0 && item.ChangesReplicas():
			// A HorizontalPodAutoscaler does nothing while the count is 0, so only the chart's count can start the workload.
		default:
			if item.ChangesReplicas() && desired >= 0 && desired != live {
				d.release.Reporter.Warn(fmt.Sprintf("%s keeps its %d replicas instead of the chart's %d, because %s sets its count",
					item, live, desired, autoscaler))
			}
			item.KeepLiveReplicas()
		}
	}
}

// isScaled reports whether the deployment is a scale that sets the item's replica count.
func (d *DeployPlan) isScaled(item *apply.Item) bool {
	isScale := d.spec.ChangedOnly && !d.spec.Heal && !d.spec.IsUndo
	return isScale && (item.ChangesReplicas() || slices.Contains(d.result.Scaled, item.ID().String()))
}

// only returns the items for which keep is true.
func only(items []*apply.Item, keep func(*apply.Item) bool) []*apply.Item {
	return slices.DeleteFunc(slices.Clone(items), func(item *apply.Item) bool { return !keep(item) })
}
