package connector

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/mask"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// maxFollowed is how many containers one call follows at a time.
const maxFollowed = 200

// container is one run of a pod's container.
type container struct {
	pod    *corev1.Pod
	name   string
	status corev1.ContainerStatus
}

func containersOf(pods []*corev1.Pod) (all []container) {
	for _, pod := range pods {
		statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
		for _, spec := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			c := container{pod: pod, name: spec.Name}
			if i := slices.IndexFunc(statuses, func(status corev1.ContainerStatus) bool { return status.Name == spec.Name }); i >= 0 {
				c.status = statuses[i]
			}
			all = append(all, c)
		}
	}
	return all
}

func (c container) run() string {
	return fmt.Sprint(c.pod.UID, "/", c.name, "/", c.status.RestartCount)
}

func (c container) query() kube.LogQuery {
	return kube.LogQuery{Namespace: c.pod.Namespace, Pod: c.pod.Name, Container: c.name}
}

// silence says why the container has no log to read, if it has none.
func (c container) silence(previous bool) string {
	switch state := c.status.State; {
	case c.status.LastTerminationState.Terminated != nil:
	case previous:
		return "it has not been restarted"
	case state.Waiting != nil:
		return "it has not started: " + state.Waiting.Reason
	case state.Running == nil && state.Terminated == nil:
		return "it has not started"
	}
	return ""
}

func podsOf(ctx context.Context, reader kube.Reader, items []*apply.Item) ([]*corev1.Pod, error) {
	pods := make([][]*corev1.Pod, len(items))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(kube.Concurrency)
	for i, item := range items {
		group.Go(func() error {
			lister := health.Lister{Reader: reader}
			pods[i] = health.Pods(item.State(), lister.Finder(ctx))
			return cmp.Or(lister.Err, lister.Forbidden)
		})
	}
	err := group.Wait()
	return slices.Concat(pods...), err
}

// containers returns those of the release's workloads, and of the hooks that are still there.
func (r *Release) containers(ctx context.Context, seen sighting) ([]container, error) {
	content, err := r.history.Newest().Content()
	if err != nil {
		return nil, err
	}
	var hooks []*apply.Item
	for _, hook := range content.Hooks {
		if apply.Runs(hook) {
			// One that does not parse has never run.
			documents, _ := manifest.Parse(hook.Manifest, hook.Path)
			objects, _, _ := manifest.ResolveStored(documents, r.apis, r.target.Namespace)
			hooks = append(hooks, apply.Items(objects)...)
		}
	}
	if err := cmp.Or(apply.ReadIgnoringForbidden(ctx, seen.reader, hooks), r.learnPastSecrets(ctx, seen.reader, r.history.Newest())); err != nil {
		return nil, err
	}
	pods, err := podsOf(ctx, seen.reader, slices.Concat(seen.items, hooks))
	return containersOf(pods), err
}

// logs is one call of Logs.
type logs struct {
	client *kube.Client
	req    *kdumgrv1.GetLogsRequest
	masker atomic.Pointer[mask.Masker]

	// sending lets one container's line go at a time. A slow reader thus slows only its own streams.
	sending sync.Mutex
	send    func(*kdumgrv1.GetLogsResponse) error
}

// Logs sends what the release's containers have logged: one after another or, with follow, as it comes.
func (c *Cluster) Logs(ctx context.Context, target kdu.Target, req *kdumgrv1.GetLogsRequest, send func(*kdumgrv1.GetLogsResponse) error) error {
	r, err := c.open(ctx, target, nil)
	if err != nil {
		return err
	}
	if !r.Exists() {
		return r.errAbsent()
	}
	seen, err := r.look(ctx, r.client.NewBatch())
	if err != nil {
		return err
	}
	all, err := r.containers(ctx, seen)
	if err != nil {
		return err
	}
	l := &logs{client: c.client, req: req, send: send}
	l.masker.Store(&r.masker)
	chosen := l.choose(all)
	if len(chosen) == 0 && req.GetPod()+req.GetContainer() != "" {
		var names []string
		for _, c := range all {
			names = append(names, c.pod.Name+"/"+c.name)
		}
		return kdu.Errorf(kdu.ContainerNotFound, "%s has no such pod or container, only: %s", target, kdu.Enumerate(names, ", "))
	}
	if req.GetFollow() && !req.GetPrevious() {
		return l.follow(ctx, c, target, chosen)
	}
	for _, c := range chosen {
		if err := l.read(ctx, c); err != nil {
			return err
		}
	}
	return nil
}

func (l *logs) choose(all []container) []container {
	return slices.DeleteFunc(slices.Clone(all), func(c container) bool {
		return cmp.Or(l.req.GetPod(), c.pod.Name) != c.pod.Name || cmp.Or(l.req.GetContainer(), c.name) != c.name
	})
}

func (l *logs) tell(c container, resp *kdumgrv1.GetLogsResponse) error {
	resp.Namespace, resp.Pod, resp.Container = c.pod.Namespace, c.pod.Name, c.name
	if !l.req.GetRevealSecrets() {
		resp.Line = l.masker.Load().Text(resp.GetLine())
	}
	l.sending.Lock()
	defer l.sending.Unlock()
	return l.send(resp)
}

// stream sends a query's lines, and moves its After along. fault is why it stopped early, if the call can go on.
func (l *logs) stream(ctx context.Context, c container, q *kube.LogQuery) (fault, err error) {
	fault = l.client.Log(ctx, *q, func(at time.Time, line string) error {
		q.After = cmp.Or(at, q.After)
		err = l.tell(c, &kdumgrv1.GetLogsResponse{Time: timestamp(at), Line: line})
		return err
	})
	if kdu.Is(fault, kdu.ClusterForbidden) || kdu.Is(fault, kdu.CredentialsRejected) {
		return nil, fault
	}
	return fault, cmp.Or(err, ctx.Err())
}

func (l *logs) read(ctx context.Context, c container) error {
	why := c.silence(l.req.GetPrevious())
	if why == "" {
		q := c.query()
		q.Tail, q.Previous = l.req.Tail, l.req.GetPrevious()
		fault, err := l.stream(ctx, c, &q)
		if err != nil || fault == nil {
			return err
		}
		why = fault.Error()
	}
	return l.tell(c, &kdumgrv1.GetLogsResponse{Unavailable: why})
}
