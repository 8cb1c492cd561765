package apply

import (
	"time"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// restartPath leads to the annotation that `kubectl rollout restart` sets.
var restartPath = fieldPath{"spec", "template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt"}

// MarkForRestart changes a workload's pod template, so that writing the item replaces its pods.
func (i *Item) MarkForRestart(at time.Time) {
	i.restarted = i.restarted || restartPath.valueIn(i.Body) == nil
	i.Set(at.UTC().Format(time.RFC3339Nano), restartPath...)
}

// restartFields returns the restart annotation and the fields around it, as a set of managed fields.
func restartFields() *fieldpath.Set {
	set := &fieldpath.Set{}
	var path fieldpath.Path
	for _, name := range restartPath {
		path = append(path, fieldpath.FieldNameElement(name))
		set.Insert(path)
	}
	return set
}
