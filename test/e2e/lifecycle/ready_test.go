package lifecycle

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestPodinfoWithAMissingImageFailsAndLeavesNothing(t *testing.T) {
	f := NewFixture(t)
	archive := PublicChart(f, "podinfo")
	start := time.Now()
	failure := f.RequireError(ErrOf(f.TryInstall(archive, Set("image.tag=missing"), StuckAfter(3*time.Second))),
		codes.FailedPrecondition, kdu.Stuck, "ImagePullBackOff", "podinfo:missing", "The install was undone", "Namespace "+f.Namespace)
	require.Greater(t, time.Since(start), 3*time.Second)
	require.Regexp(t, `pod nf-podinfo-\w+-\w+`, failure.Message)

	op := f.Operation(failure.OperationID)
	require.Equal(t, kdumgrv1.OperationState_OPERATION_STATE_FAILED, op.GetState())
	require.Equal(t, kdumgrv1.UndoState_UNDO_STATE_SUCCEEDED, op.GetUndo())
	require.Equal(t, failure.Message, op.GetError().GetMessage())
	require.Len(t, op.GetDiagnosis(), 1)
	require.Equal(t, "nf-podinfo", op.GetDiagnosis()[0].GetName())
	require.Equal(t, "ImagePullBackOff", op.GetDiagnosis()[0].GetReason())

	require.Empty(t, f.History())
	require.Empty(t, f.Instances())
	require.Nil(t, f.Get("Deployment.apps", "nf-podinfo"))
	require.Nil(t, f.Get("Service", "nf-podinfo"))
	f.Eventually("the pods are gone", func() bool { return len(f.Pods()) == 0 })
	f.Install(archive)
}

func TestBessUPFNamesTheResourcesThatNoNodeHas(t *testing.T) {
	f := NewFixture(t)
	f.RequireError(ErrOf(f.TryInstall(PublicChart(f, "bess-upf"), StuckAfter(time.Second))), codes.FailedPrecondition, kdu.Stuck,
		"pod upf-0", "Unschedulable", "Insufficient hugepages-1Gi", "Insufficient intel.com/")
	require.Empty(t, f.History())
}

func TestMulticloudNamesTheMissingKind(t *testing.T) {
	f := NewFixture(t)
	f.RequireError(ErrOf(f.TryInstall(PublicChart(f, "multicloud"))),
		codes.FailedPrecondition, kdu.KindNotServed, "KafkaUser in kafka.strimzi.io/v1beta2")
	require.Nil(t, f.Get("Namespace", f.Namespace))
}

func runsOnly(f *Fixture, image string) bool {
	pods := f.Pods()
	return len(pods) == 1 && pods[0].Spec.Containers[0].Image == image && pods[0].Status.Phase == corev1.PodRunning
}

func TestFailedUpgradeLeavesTheEarlierContentRunning(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"Deployment", "StatefulSet", "DaemonSet"} {
		t.Run(kind, func(t *testing.T) {
			f := NewFixture(t)
			installed := f.Install(f.ChartOf(ConfigMap, Workload(kind)), Set("value=old"))
			err := ErrOf(f.TryUpgrade(Chart(f.ChartOf(Workload(kind), `{apiVersion: v1, kind: Secret, metadata: {name: added}}`)),
				Set("tag=missing"), StuckAfter(3*time.Second)))
			f.RequireError(err, codes.FailedPrecondition, kdu.Stuck, kind, "ImagePullBackOff", "revision 3 has the content of revision 1")

			require.Equal(t, "1 superseded, 2 failed, 3 deployed", f.History())
			require.Equal(t, "old", f.ConfigMap("config")["value"])
			require.Nil(t, f.Get("Secret", "added"))
			status := f.Status()
			require.True(t, status.GetReady())
			require.Equal(t, "Rollback to 1", status.GetInstance().GetDescription())
			require.Equal(t, installed.GetInstance().GetChartDigest(), status.GetInstance().GetChartDigest())
			f.Eventually("only the earlier pod runs", func() bool { return runsOnly(f, "registry.invalid/nf:1") })
		})
	}
}

func TestUpgradeMendsAStuckWorkload(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"Deployment", "StatefulSet", "DaemonSet"} {
		t.Run(kind, func(t *testing.T) {
			f := NewFixture(t)
			err := ErrOf(f.TryInstall(f.ChartOf(Workload(kind)), Set("tag=missing"), StuckAfter(time.Second), KeepOnFailure))
			failure := f.RequireError(err, codes.FailedPrecondition, kdu.Stuck, "keep_on_failure")
			require.Equal(t, kdumgrv1.UndoState_UNDO_STATE_NOT_ATTEMPTED, f.Operation(failure.OperationID).GetUndo())
			require.Equal(t, kdumgrv1.InstanceState_INSTANCE_STATE_FAILED, f.Instances()[0].GetState())
			status := f.Status()
			require.False(t, status.GetReady())
			require.Equal(t, "ImagePullBackOff", status.GetResources()[0].GetReason())
			require.Equal(t, "ImagePullBackOff", status.GetPods()[0].GetContainers()[0].GetReason())

			f.Upgrade(Set("tag=2"))
			require.Equal(t, "1 failed, 2 deployed", f.History())
			f.Eventually("only the new pod runs", func() bool { return runsOnly(f, "registry.invalid/nf:2") })
		})
	}
}

func TestStuckPodThatIsBeingReplacedDoesNotFailTheUpgrade(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(Deployment), Set("tag=missing"), SkipWait)
	f.Eventually("the pod is stuck", func() bool { return f.Status().GetResources()[0].GetReason() == "ImagePullBackOff" })
	// The old pod stays for as long as the new one is not ready.
	err := ErrOf(f.TryUpgrade(Set("tag=creating"), StuckAfter(time.Second), Timeout(6*time.Second), KeepOnFailure))
	require.NotContains(t, f.RequireError(err, codes.DeadlineExceeded, kdu.Timeout).Message, "ImagePullBackOff")
	require.Len(t, f.Pods(), 2)
}

func TestCrashLoopGetsTheFullTimeoutAndIsReported(t *testing.T) {
	f := NewFixture(t)
	f.Create()
	err := ErrOf(f.TryInstall(f.ChartOf(Deployment), Set("tag=crashes"), StuckAfter(time.Second), Timeout(10*time.Second)))
	f.RequireError(err, codes.DeadlineExceeded, kdu.Timeout, "CrashLoopBackOff", "4 restarts", "exited with code 1", "no NRF answers",
		"The install was undone")
}

// The sandbox's node has no kubelet, so these tests write the event and the status that a kubelet would.
func TestMissingConfigurationIsStuck(t *testing.T) {
	t.Parallel()
	for reason, report := range map[string]func(*Fixture, corev1.Pod){
		"FailedMount": func(f *Fixture, pod corev1.Pod) {
			f.Create(`{apiVersion: v1, kind: Event, metadata: {name: mount}, type: Warning,
				reason: FailedMount, message: 'secret "keys" not found',
				lastTimestamp: "` + time.Now().Add(time.Minute).UTC().Format(time.RFC3339) + `",
				involvedObject: {kind: Pod, namespace: ` + f.Namespace + `, name: ` + pod.Name + `, uid: ` + string(pod.UID) + `}}`)
		},
		"CreateContainerConfigError": func(f *Fixture, pod corev1.Pod) {
			f.Patch("Pod", pod.Name,
				`status: {phase: Running, containerStatuses: [{name: main, image: x, imageID: "", ready: false, restartCount: 0,
				state: {waiting: {reason: CreateContainerConfigError, message: 'secret "keys" not found'}}}]}`, "status")
		},
	} {
		t.Run(reason, func(t *testing.T) {
			f := NewFixture(t)
			archive := f.ChartOf(Deployment)
			outcome := InBackground(func() error { return ErrOf(f.TryInstall(archive, Set("tag=creating"), StuckAfter(time.Second))) })
			f.Eventually("the pod is being created", func() bool {
				pods := f.Pods()
				return len(pods) == 1 && len(pods[0].Status.ContainerStatuses) > 0
			})
			report(f, f.Pods()[0])
			f.RequireError(outcome(), codes.FailedPrecondition, kdu.Stuck, reason, `secret "keys" not found`)
		})
	}
}

func TestAdmissionRefusalIsStuck(t *testing.T) {
	f := NewFixture(t)
	restricted := func(r *kdumgrv1.UpgradeRequest) {
		r.NamespaceLabels = map[string]string{"pod-security.kubernetes.io/enforce": "restricted"}
	}
	f.CreateNamespaceForPods()
	f.RequireError(ErrOf(f.TryInstall(f.ChartOf(Deployment), restricted, StuckAfter(time.Second))),
		codes.FailedPrecondition, kdu.Stuck, "violates PodSecurity")
	f.Install(f.ExampleChart())
}

func TestFailedJobOrPodFailsAtOnce(t *testing.T) {
	t.Parallel()
	for kind, object := range map[string]string{
		"Job": Job(""),
		"Pod": "{apiVersion: v1, kind: Pod, metadata: {name: task}, spec: {restartPolicy: Never, " + Containers + "}}",
	} {
		t.Run(kind, func(t *testing.T) {
			f := NewFixture(t)
			f.RequireError(ErrOf(f.TryInstall(f.ChartOf(object), Set("tag=fails"))), codes.FailedPrecondition, kdu.ObjectFailed,
				kind+" "+f.Namespace+"/task failed", "exited with code 3")
		})
	}
}

func TestRunningJobIsNotReady(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(Job("")), Set("tag=creating"), SkipWait)
	f.Eventually("the Job has started", func() bool { return f.Field("Job.batch", "task", "status", "active") == "1" })
	require.Equal(t, kdumgrv1.Health_HEALTH_PROGRESSING, f.Status().GetResources()[0].GetHealth())
}

func TestLoadBalancerIsAwaitedByWatch(t *testing.T) {
	f := NewFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	archive := f.ChartOf(LoadBalancer)
	outcome := InBackground(func() error { return ErrOf(f.TryInstall(archive)) })
	f.AwaitLoadBalancer()
	// A server that polled would never go this long without a request.
	last, quietSince := 0, time.Now()
	f.Eventually("no request has come for three seconds", func() bool {
		if count := recorder.Count(); count != last {
			last, quietSince = count, time.Now()
		}
		return time.Since(quietSince) > 3*time.Second
	})
	status := f.Status()
	require.False(t, status.GetReady())
	require.Equal(t, "NoAddress", status.GetResources()[0].GetReason())
	f.ReadyLoadBalancer()
	require.NoError(t, outcome())
	require.True(t, f.Status().GetReady())
}

func TestCustomResourceIsAwaitedByItsReadyCondition(t *testing.T) {
	f := NewFixture(t)
	archive := f.Pack(Files{"crds/widget.yaml": CRD(f.APIGroup()), "templates/widget.yaml": `
{apiVersion: ` + f.APIGroup() + `/v1, kind: Widget, metadata: {name: w}, status: {conditions: [{type: Ready, status: "False", ` +
		`reason: NoPeer, message: no peer yet}]}}`})
	f.RequireError(ErrOf(f.TryInstall(archive, Timeout(10*time.Second))), codes.DeadlineExceeded, kdu.Timeout,
		"Widget "+f.Namespace+"/w (no peer yet)", "CustomResourceDefinition widgets."+f.APIGroup())
	require.Nil(t, f.Get("Widget."+f.APIGroup(), "w"))
}

func TestClaimThatAwaitsItsFirstConsumerIsReady(t *testing.T) {
	f := NewFixture(t)
	f.Create(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: ` + f.Namespace +
		`}, provisioner: example.com/none, volumeBindingMode: WaitForFirstConsumer}`)
	f.Install(f.ChartOf(strings.Replace(claim, "spec: {", "spec: {storageClassName: "+f.Namespace+", ", 1)))
	require.Equal(t, "Pending", f.Field("PersistentVolumeClaim", "data", "status", "phase"))
}

const claim = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], ` +
	`resources: {requests: {storage: 1024Mi}}}}`

func TestUndoSparesDataAndWhatExistedBefore(t *testing.T) {
	f := NewFixture(t)
	f.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: config,
		annotations: {meta.helm.sh/release-name: nf, meta.helm.sh/release-namespace: ` + f.Namespace + `}}}`)
	archive := f.ChartOf(ConfigMap, claim, CRD(f.APIGroup()), Deployment)
	f.RequireError(ErrOf(f.TryInstall(archive, Set("tag=missing"), StuckAfter(5*time.Second))), codes.FailedPrecondition, kdu.Stuck,
		"left in place: ConfigMap "+f.Namespace+"/config, CustomResourceDefinition widgets."+f.APIGroup()+
			", PersistentVolumeClaim "+f.Namespace+"/data")
	require.NotNil(t, f.Get("ConfigMap", "config"))
	require.Nil(t, f.Get("Deployment.apps", "main"))
	uid := f.Field("PersistentVolumeClaim", "data", "metadata", "uid")

	f.Install(archive)
	require.Equal(t, uid, f.Field("PersistentVolumeClaim", "data", "metadata", "uid"))
}

func TestFailedUpgradeKeepsTheDataOfAClaimThatItDrops(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(claim, Deployment))
	uid := f.Field("PersistentVolumeClaim", "data", "metadata", "uid")
	without := Chart(f.ChartOf(Deployment))
	f.RequireError(ErrOf(f.TryUpgrade(without, Set("tag=missing"), StuckAfter(time.Second))),
		codes.FailedPrecondition, kdu.Stuck, "The upgrade was undone")
	require.Equal(t, uid, f.Field("PersistentVolumeClaim", "data", "metadata", "uid"))
	f.Upgrade(without)
	f.Eventually("the claim is gone", func() bool { return f.Get("PersistentVolumeClaim", "data") == nil })
}

func TestUnboundClaimOfAStatefulSetIsNamed(t *testing.T) {
	f := NewFixture(t)
	archive := f.ChartOf(Workload("StatefulSet") + "\n  volumeClaimTemplates: [" + strings.Replace(claim, "spec: {",
		"spec: {storageClassName: misspelt, ", 1) + "]")
	f.RequireError(ErrOf(f.TryInstall(archive, StuckAfter(5*time.Second))),
		codes.FailedPrecondition, kdu.Stuck, "PersistentVolumeClaim data-main-0", `"misspelt" not found`)
}

func TestUndoThatFailsIsReported(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(ConfigMap, Job("helm.sh/hook: pre-rollback")), Set("tag=fails"))
	err := ErrOf(f.TryUpgrade(Chart(f.ChartOf(Deployment)), Set("tag=missing"), StuckAfter(time.Second)))
	failure := f.RequireError(err, codes.FailedPrecondition, kdu.Stuck, "ImagePullBackOff", "The undo failed too: pre-rollback hook task")
	op := f.Operation(failure.OperationID)
	require.Equal(t, kdumgrv1.UndoState_UNDO_STATE_FAILED, op.GetUndo())
	require.Equal(t, "Deployment", op.GetDiagnosis()[0].GetKind())
	require.Equal(t, "1 deployed, 2 failed, 3 failed", f.History())

	f.Upgrade()
	require.Nil(t, f.Get("Deployment.apps", "main"))
}
