package health

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/kdumgr/kdumgr/internal/connector/cluster"
)

// event is the zero value where there is none.
type event struct{ corev1.Event }

// lastEvent returns what was last said about an object.
func lastEvent(about metav1.Object, find Finder) event {
	var last event
	selector := fields.OneTermEqualSelector("involvedObject.uid", string(about.GetUID()))
	for _, object := range find(cluster.Query{Resource: cluster.Events, Namespace: about.GetNamespace(), Fields: selector.String()}) {
		// Times are in seconds; within one, names sort by when an event first happened.
		if next := (event{*as[corev1.Event](object)}); !next.time().Before(last.time()) {
			last = next
		}
	}
	return last
}

func (e event) time() time.Time {
	switch {
	case e.Series != nil:
		return e.Series.LastObservedTime.Truncate(time.Second)
	case !e.LastTimestamp.IsZero():
		return e.LastTimestamp.Time
	}
	return e.EventTime.Truncate(time.Second)
}

// suffix returns the event for the end of a sentence.
func (e event) suffix() string {
	if e.Message == "" {
		return ""
	}
	return "; last event: " + e.Reason + ": " + e.Message
}
