package apply

import "github.com/kdumgr/kdumgr/internal/connector/health"

// ResourcePolicyAnnotation is the annotation with which a chart asks Helm not to delete an object.
const ResourcePolicyAnnotation = "helm.sh/resource-policy"

// Expired reports whether an object is absent as it should be, like a Job after its time to live.
func (i *Item) Expired() bool {
	return i.Live == nil && health.Ready(i.State(), health.FindNothing).Ready()
}
