package health

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

func TestOutlookTellsARolloutFromAFault(t *testing.T) {
	now := time.Now()
	times := strings.NewReplacer(
		"$now", now.Add(-10*time.Second).Format(time.RFC3339), "$before", now.Add(-20*time.Second).Format(time.RFC3339),
		"$old", now.Add(-time.Hour).Format(time.RFC3339))
	parse := func(text string) *kube.Object {
		object := &kube.Object{}
		require.NoError(t, yaml.Unmarshal([]byte(times.Replace(text)), object))
		return object
	}
	const (
		settled  = `{type: Progressing, status: "True", reason: NewReplicaSetAvailable, lastUpdateTime: $now}`
		rolling  = `{type: Progressing, status: "True", reason: ReplicaSetUpdated, lastUpdateTime: $now}`
		stalled  = `{type: Progressing, status: "True", reason: ReplicaSetUpdated, lastUpdateTime: $old}`
		deadline = `{type: Progressing, status: "False", reason: ProgressDeadlineExceeded, lastUpdateTime: $now}`

		crashing  = `phase: Running, containerStatuses: [{restartCount: 1, state: {waiting: {reason: CrashLoopBackOff}}}]`
		noImage   = `phase: Pending, containerStatuses: [{state: {waiting: {reason: ImagePullBackOff}}}]`
		noNode    = `phase: Pending, conditions: [{type: PodScheduled, reason: Unschedulable}]`
		unready   = `phase: Running, conditions: [{type: Ready, status: "False", lastTransitionTime: $now}], containerStatuses: [{state: {running: {startedAt: $before}}}]`
		restarted = `phase: Running, conditions: [{type: Ready, status: "False", lastTransitionTime: $before}], containerStatuses: [{state: {running: {startedAt: $now}}, `
	)
	for name, c := range map[string]struct {
		condition, podCreated, pod string
		want                       Outlook
	}{
		"a rollout":                        {rolling, "$old", crashing, UnderWay},
		"a rollout that has a new pod":     {stalled, "$now", noImage, UnderWay},
		"a stalled rollout":                {stalled, "$old", noImage, Stuck},
		"a rollout past its deadline":      {deadline, "$old", noImage, Stuck},
		"a crash loop just after rollout":  {settled, "$now", crashing, Stuck},
		"a new pod without its image":      {settled, "$now", noImage, Stuck},
		"a new pod that waits for a node":  {settled, "$now", noNode, UnderWay},
		"a pod that never gets a node":     {settled, "$old", noNode, Unexplained},
		"a young pod that fails its probe": {settled, "$before", unready, Unexplained},
		"one restart":                      {settled, "$old", restarted + `restartCount: 1, lastState: {terminated: {startedAt: $before, finishedAt: $before}}}]`, UnderWay},
		"one restart after a long run":     {settled, "$old", restarted + `restartCount: 7, lastState: {terminated: {startedAt: $old, finishedAt: $before}}}]`, UnderWay},
		"a restart in a crash loop":        {settled, "$old", restarted + `restartCount: 7, lastState: {terminated: {startedAt: $before, finishedAt: $before}}}]`, Stuck},
	} {
		deployment := parse(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: main, uid: d, creationTimestamp: $old},
  spec: {replicas: 1, selector: {matchLabels: {app: main}}}, status: {replicas: 1, updatedReplicas: 1, conditions: [` + c.condition + `]}}`)
		found := map[kube.Resource]*kube.Object{
			kube.ReplicaSets: parse(`{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: main-1, uid: r}}`),
			kube.Pods: parse(`{apiVersion: v1, kind: Pod, metadata: {name: p, creationTimestamp: ` + c.podCreated + `, labels: {pod-template-hash: "1"},
  ownerReferences: [{name: main-1, uid: r, controller: true}]}, status: {` + c.pod + `}}`),
		}
		find := func(q kube.Query) []*kube.Object {
			if object := found[q.Resource]; object != nil {
				return []*kube.Object{object}
			}
			return nil
		}
		state := ObjectState{Ref: kube.Ref{Resource: kube.Deployments, Namespace: "core", Name: "main"}, Object: deployment}
		assert.Equal(t, c.want, OutlookOf(state, Ready(state, find).Health, find, now), name)
	}
}
