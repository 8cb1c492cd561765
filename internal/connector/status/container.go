package status

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/hooks"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
)

// container is a pod's container, between one restart and the next.
type container struct {
	pod    *corev1.Pod
	name   string
	status corev1.ContainerStatus
}

// runID identifies a container between one restart and the next.
type runID struct {
	pod      types.UID
	name     string
	restarts int32
}

func (c container) runID() runID { return runID{c.pod.UID, c.name, c.status.RestartCount} }

func (c container) running() bool { return c.status.State.Running != nil }

func (c container) logQuery() kube.LogQuery {
	return kube.LogQuery{Namespace: c.pod.Namespace, Pod: c.pod.Name, Container: c.name}
}

// whyNoLog returns why the container has no log, or "" if it has one. previous asks for the log from
// before its last restart.
func (c container) whyNoLog(previous bool) string {
	state := c.status.State
	switch {
	case c.status.LastTerminationState.Terminated != nil:
		return ""
	case previous:
		return "it has not been restarted"
	case state.Waiting != nil:
		return "it has not started: " + state.Waiting.Reason
	case state.Running == nil && state.Terminated == nil:
		return "it has not started"
	}
	return ""
}

func containersOf(pods []*corev1.Pod) []container {
	var all []container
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

// podsOf returns the pods of the workloads among the items.
func podsOf(ctx context.Context, reader kube.Reader, items []*apply.Item) ([]*corev1.Pod, error) {
	pods := make([][]*corev1.Pod, len(items))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(kube.Concurrency)
	for i, item := range items {
		group.Go(func() error {
			lister := health.Lister{Reader: reader}
			pods[i] = health.Pods(item.State(), lister.Finder(ctx))
			if lister.Err != nil {
				return lister.Err
			}
			return lister.Forbidden
		})
	}
	err := group.Wait()
	return slices.Concat(pods...), err
}

// releaseContainers returns the containers of a release's workloads, and of those hooks that still exist.
// It also adds the secrets that their logs may hold to the release's masker.
func releaseContainers(ctx context.Context, live liveState) ([]container, error) {
	s := live.release
	content, err := s.Storage.Newest().Content()
	if err != nil {
		return nil, err
	}
	var hookItems []*apply.Item
	for _, hook := range content.Hooks {
		if hooks.IsWorkload(hook) {
			// A hook that does not parse has never run.
			documents, _ := manifest.Parse(hook.Manifest, hook.Path)
			objects, _, _ := manifest.ResolveStored(documents, s.APIs, s.Target.Namespace)
			hookItems = append(hookItems, apply.Items(objects)...)
		}
	}
	if err := apply.ReadIgnoringForbidden(ctx, live.reader, hookItems); err != nil {
		return nil, err
	}
	if err := s.AddPastSecrets(ctx, live.reader, s.Storage.Newest()); err != nil {
		return nil, err
	}
	pods, err := podsOf(ctx, live.reader, slices.Concat(live.items, hookItems))
	return containersOf(pods), err
}

// Tail returns the last lines that the items' containers have logged, with nothing masked. If there are
// several containers, each gets a heading. What cannot be read is passed to onError and left out.
func Tail(ctx context.Context, client *kube.Client, items []*apply.Item, lines int32, onError func(error)) string {
	if err := apply.Read(ctx, client, items); err != nil {
		onError(err)
	}
	pods, err := podsOf(ctx, client, items)
	if err != nil {
		onError(err)
	}
	var text strings.Builder
	containers := slices.DeleteFunc(containersOf(pods), func(c container) bool { return c.whyNoLog(false) != "" })
	for _, c := range containers {
		if len(containers) > 1 {
			fmt.Fprintf(&text, "==> %s/%s <==\n", c.pod.Name, c.name)
		}
		query := c.logQuery()
		query.Tail = &lines
		err := client.Log(ctx, query, func(_ time.Time, line string) error {
			text.WriteString(line + "\n")
			return nil
		})
		if err != nil {
			onError(err)
		}
	}
	return text.String()
}
