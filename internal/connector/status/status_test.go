package status

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	helmrelease "helm.sh/helm/v3/pkg/release"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/mask"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func historyWith(statuses ...helmrelease.Status) *storage.History {
	var list kube.List
	for i, status := range statuses {
		secret := &kube.Object{}
		secret.SetLabels(map[string]string{"version": strconv.Itoa(i + 1), "status": status.String()})
		list.Objects = append(list.Objects, secret)
	}
	return storage.FromList(nil, "5g", "core", list)
}

func TestDesiredRevisionAndReadinessFollowTheHistory(t *testing.T) {
	const deployed, failed = helmrelease.StatusDeployed, helmrelease.StatusFailed
	healthy := []*kdumgrv1.Resource{{Health: kdumgrv1.Health_HEALTH_READY}}
	for name, c := range map[string]struct {
		history *storage.History
		desired int
		ready   bool
	}{
		"deployed":               {historyWith(deployed), 1, true},
		"after a failed upgrade": {historyWith(deployed, failed), 1, true},
		"during an upgrade":      {historyWith(deployed, helmrelease.StatusPendingUpgrade), 2, false},
		"never deployed":         {historyWith(failed, failed), 2, false},
	} {
		require.Equal(t, c.desired, desiredRevision(c.history).Number, name)
		require.Equal(t, c.ready, isReady(c.history, healthy), name)
	}
	require.False(t, isReady(historyWith(deployed), append(healthy, &kdumgrv1.Resource{Health: kdumgrv1.Health_HEALTH_UNKNOWN})))
}

func TestDriftMasksBothSidesOfASecretField(t *testing.T) {
	var masker mask.Masker
	masker.AddValues("known-password")
	itemOf := func(resource kube.Resource) *apply.Item {
		return &apply.Item{Object: manifest.Object{Ref: kube.Ref{Resource: resource}}}
	}
	require.True(t, isSecret(itemOf(kube.Secrets), apply.Difference{Path: "data.token", Desired: "a", Live: "b"}, &masker))
	require.True(t, isSecret(itemOf(kube.ConfigMaps), apply.Difference{Path: "data.url", Desired: "known-password", Live: "next"}, &masker))
	require.False(t, isSecret(itemOf(kube.ConfigMaps), apply.Difference{Path: "data.url", Desired: "a", Live: "b"}, &masker))
	require.False(t, isSecret(itemOf(kube.Secrets), apply.Difference{Path: "metadata.labels.app", Desired: "a"}, &masker))

	require.Equal(t, `"next"`, formatValue("next", false))
	require.Equal(t, `"__MASKED__"`, formatValue("next", true))
	require.Empty(t, formatValue(nil, true), "a field that is not set has nothing to mask")
}

func TestContainersAreListedInitFirstAndSelectedByName(t *testing.T) {
	pod := func(name string) *corev1.Pod {
		return &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       corev1.PodSpec{InitContainers: []corev1.Container{{Name: "init"}}, Containers: []corev1.Container{{Name: "main"}}},
			Status:     corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: "main", RestartCount: 2}}},
		}
	}
	all := containersOf([]*corev1.Pod{pod("amf"), pod("smf")})
	selected := func(req *kdumgrv1.GetLogsRequest) (names []string) {
		for _, c := range selectContainers(all, req) {
			names = append(names, fmt.Sprint(c.pod.Name, "/", c.name, "/", c.runID().restarts))
		}
		return names
	}
	require.Equal(t, []string{"amf/init/0", "amf/main/2", "smf/init/0", "smf/main/2"}, selected(&kdumgrv1.GetLogsRequest{}))
	require.Equal(t, []string{"amf/main/2", "smf/main/2"}, selected(&kdumgrv1.GetLogsRequest{Container: "main"}))
	require.Equal(t, []string{"smf/init/0"}, selected(&kdumgrv1.GetLogsRequest{Pod: "smf", Container: "init"}))
}

func TestContainerSaysWhyItHasNoLog(t *testing.T) {
	waiting := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	crashed := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}
	for _, c := range []struct {
		state, last corev1.ContainerState
		previous    bool
		why         string
	}{
		{why: "it has not started"},
		{state: waiting, why: "it has not started: CrashLoopBackOff"},
		{state: waiting, last: crashed},
		{state: running},
		{state: running, previous: true, why: "it has not been restarted"},
		{state: running, last: crashed, previous: true},
	} {
		status := corev1.ContainerStatus{State: c.state, LastTerminationState: c.last}
		require.Equal(t, c.why, container{status: status}.whyNoLog(c.previous))
	}
}
