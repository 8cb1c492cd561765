package health

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// event is a Kubernetes Event. The zero value means that there is no event.
type event struct{ corev1.Event }

// EventQuery returns the query for an object's events.
func EventQuery(namespace string, uid types.UID) kube.Query {
	return kube.Query{Resource: kube.Events, Namespace: namespace, Fields: fields.OneTermEqualSelector("involvedObject.uid", string(uid)).String()}
}

// eventsAbout returns an object's events, oldest first.
func eventsAbout(about metav1.Object, find Finder) (events []event) {
	for _, object := range find(EventQuery(about.GetNamespace(), about.GetUID())) {
		events = append(events, event{*as[corev1.Event](object)})
	}
	// Timestamps have only seconds. Within a second the order by name remains, and a name ends in the event's creation time.
	slices.SortStableFunc(events, func(a, b event) int { return a.time().Compare(b.time()) })
	return events
}

// lastEvent returns an object's latest event.
func lastEvent(about metav1.Object, find Finder) event {
	if events := eventsAbout(about, find); len(events) > 0 {
		return events[len(events)-1]
	}
	return event{}
}

// WarningEvents returns the latest warning events of an object, and of its ReplicaSets and pods that are not ready.
func WarningEvents(s ObjectState, find Finder) (warnings []*kdumgrv1.Event) {
	const maxObjects, maxPerObject = 10, 5
	if s.Gone {
		return nil
	}
	objects := []metav1.Object{s.Object}
	if query, ok := selectorQuery(s, kube.ReplicaSets); ok && s.Is(kube.Deployments) {
		for _, set := range find(query) {
			if metav1.IsControlledBy(set, s.Object) && intField(set, "status", "replicas") < intField(set, "spec", "replicas") {
				objects = append(objects, set)
			}
		}
	}
	for _, pod := range Pods(s, find) {
		if NotReady(pod) && pod.UID != s.Object.GetUID() {
			objects = append(objects, pod)
		}
	}
	for _, object := range objects[:min(len(objects), maxObjects)] {
		events := slices.DeleteFunc(eventsAbout(object, find), func(e event) bool { return e.Type != corev1.EventTypeWarning })
		for _, e := range events[max(0, len(events)-maxPerObject):] {
			warnings = append(warnings, &kdumgrv1.Event{
				Kind: e.InvolvedObject.Kind, Namespace: object.GetNamespace(), Name: object.GetName(), Reason: e.Reason, Message: e.Message,
				Count: max(1, e.Count, cmp.Or(e.Series, &corev1.EventSeries{}).Count), Time: timestamppb.New(e.time()),
			})
		}
	}
	return warnings
}

// time returns when the event last occurred, in whole seconds.
func (e event) time() time.Time {
	switch {
	case e.Series != nil:
		return e.Series.LastObservedTime.Truncate(time.Second)
	case !e.LastTimestamp.IsZero():
		return e.LastTimestamp.Time
	}
	return e.EventTime.Truncate(time.Second)
}

// messageSuffix returns the text to append to a message, or "" if there is no event.
func (e event) messageSuffix() string {
	if e.Message == "" {
		return ""
	}
	return "; last event: " + e.Reason + ": " + e.Message
}
