package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// maxCauses is how many objects an observation's message names.
	maxCauses       = 3
	maxMessageBytes = 1500
)

// Observation is a release's condition at one moment, before any damping. Its texts are masked.
type Observation struct {
	Condition kdumgrv1.Condition
	// Message gives the cause in the words of Status. Summary names only objects and reasons, and so can go into an event.
	Message, Summary string
	// Uncertain is set if a degraded release may be ready again in a moment.
	Uncertain bool
	// MayBeStarting is set if a degraded release was deployed so recently that its pods may not have been ready yet.
	MayBeStarting bool
	// NeverDeployed is set if the release has only failed revisions, as after an install that was cut off.
	NeverDeployed bool
	// MayCrashAgain is set if a healthy release has a container that may only be between two crashes.
	MayCrashAgain bool

	// Restarts is the sum of the containers' restart counts. It is set only if the pods were asked for.
	Restarts int32
	// DriftKnown is false while the objects are being changed.
	DriftKnown bool
	// Drift names the objects and the fields that have drifted, without their values. It is empty if there is no drift.
	Drift string
	// OnlyScaledToZero is set if all the drift is in workloads that were scaled to 0, which the summary says already.
	OnlyScaledToZero bool

	// Revision and ChartVersion are those of the deployed revision, or of the newest if none is deployed.
	Revision     int32
	ChartVersion string
	// Newest is the zero id while another tool is still writing the newest revision.
	Newest release.RevisionID
	// ByOtherTool says what the newest revision is if kdumgr did not write it, and is empty otherwise.
	ByOtherTool string
}

// observer makes the observation of a live state.
type observer struct {
	live liveState
	// resources has the health of each of the items, and then of the unserved objects.
	resources []*kdumgrv1.Resource
	withPods  bool
	// knowsSecrets is whether the masker has the Secrets that the templates have looked up.
	knowsSecrets bool
}

func (o observer) observe(ctx context.Context) (Observation, error) {
	s, now := o.live.release, time.Now()
	if !s.Installed() {
		return Observation{}, s.ErrNotFound()
	}
	observation, newest, err := describeRevisions(s)
	if err != nil {
		return Observation{}, err
	}
	lister := health.Lister{Reader: o.live.reader}
	find := lister.Finder(ctx)
	found := o.unreadyObjects(find, now)
	if isBeingChanged(s.Storage.Newest()) {
		found = duringChange(found, s, newest, now)
	} else {
		drift, err := compare(ctx, o.live)
		if err != nil {
			return Observation{}, err
		}
		observation.DriftKnown, observation.OnlyScaledToZero = true, drift.onlyScaledToZero
		if len(drift.objects) > 0 {
			observation.Drift = kdu.Enumerate(drift.objects, ", ")
		}
		found = slices.Concat(found, drift.problems)
		if s.Storage.Deployed() == nil {
			found, observation.NeverDeployed = append(found, revisionProblem(s, newest, health.Lost)), true
		}
	}
	conclude(&observation, found, now.Sub(newest.Info.LastDeployed.Time))
	if o.withPods {
		pods := o.pods(find)
		observation.Restarts = countRestarts(pods)
		observation.MayCrashAgain = len(found) == 0 && slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return health.HasJustCrashed(pod, now) })
	}
	if lister.Err != nil {
		return Observation{}, lister.Err
	}
	if lister.Forbidden != nil && observation.Condition == kdumgrv1.Condition_CONDITION_DEGRADED {
		observation.Message += "; the cause cannot be read: " + lister.Forbidden.Error()
	}
	return observation, o.mask(ctx, &observation)
}

// describeRevisions returns an observation without a condition, and the newest revision's content.
func describeRevisions(s *release.State) (Observation, *storage.Content, error) {
	newest := s.Storage.Newest()
	newestContent, err := newest.Content()
	if err != nil {
		return Observation{}, nil, err
	}
	running := cmp.Or(s.Storage.Deployed(), newest)
	runningContent, err := running.Content()
	if err != nil {
		return Observation{}, nil, err
	}
	observation := Observation{Revision: int32(running.Number), ChartVersion: runningContent.ChartInfo().Version}
	if newest.OperationID() != "" || !newest.Status().IsPending() {
		observation.Newest = release.IDOf(newest)
	}
	if newest.OperationID() == "" {
		chart := newestContent.ChartInfo()
		observation.ByOtherTool = fmt.Sprintf("revision %d (%s), with the chart %s %s", newest.Number, newest.Status(), chart.Name, chart.Version)
	}
	return observation, newestContent, nil
}

func (o observer) unreadyObjects(find health.Finder, now time.Time) (found []problem) {
	for i, resource := range o.resources {
		switch {
		case resource.GetHealth() == kdumgrv1.Health_HEALTH_READY:
		case resource.GetHealth() == kdumgrv1.Health_HEALTH_UNKNOWN:
			found = append(found, problem{resource: resource, unreadable: true})
		case i >= len(o.live.items):
			found = append(found, problem{resource: resource, outlook: health.Lost})
		default:
			found = append(found, problem{resource: resource, outlook: health.OutlookOf(o.live.items[i].State(), resource.GetHealth(), find, now)})
		}
	}
	return found
}

func (o observer) pods(find health.Finder) (pods []*corev1.Pod) {
	for _, item := range o.live.items {
		pods = append(pods, health.Pods(item.State(), find)...)
	}
	return pods
}

func countRestarts(pods []*corev1.Pod) (restarts int32) {
	for _, pod := range pods {
		for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			restarts += container.RestartCount
		}
	}
	return restarts
}

func (o observer) mask(ctx context.Context, observation *Observation) error {
	if observation.Message == "" && observation.Drift == "" {
		return nil
	}
	s := o.live.release
	if !o.knowsSecrets {
		if err := s.AddSecrets(ctx, o.live.reader, s.Storage.Newest()); err != nil {
			return err
		}
	}
	for _, text := range []*string{&observation.Message, &observation.Summary, &observation.Drift} {
		*text = kdu.Shorten(s.Masker.Text(*text), maxMessageBytes)
	}
	return nil
}
