package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestPodinfoWithAMissingImageFailsAndLeavesNothing(t *testing.T) {
	s := newSite(t)
	archive := publicChart(s, "podinfo")
	start := time.Now()
	told := s.refused(errOf(s.tryInstall(archive, set("image.tag=missing"), stuckAfter(3*time.Second))),
		codes.FailedPrecondition, kdu.Stuck, "ImagePullBackOff", "podinfo:missing", "The install was undone", "Namespace "+s.namespace)
	require.Greater(t, time.Since(start), 3*time.Second)
	require.Regexp(t, `pod nf-podinfo-\w+-\w+`, told.message)

	op := s.operation(told.operationID)
	require.Equal(t, kdumgrv1.OperationState_OPERATION_STATE_FAILED, op.GetState())
	require.Equal(t, kdumgrv1.UndoState_UNDO_STATE_SUCCEEDED, op.GetUndo())
	require.Equal(t, told.message, op.GetError().GetMessage())
	require.Len(t, op.GetDiagnosis(), 1)
	require.Equal(t, "nf-podinfo", op.GetDiagnosis()[0].GetName())
	require.Equal(t, "ImagePullBackOff", op.GetDiagnosis()[0].GetReason())

	require.Empty(t, s.history())
	require.Empty(t, s.instances())
	require.Nil(t, s.get("Deployment.apps", "nf-podinfo"))
	require.Nil(t, s.get("Service", "nf-podinfo"))
	s.eventually("the pods are gone", func() bool { return len(s.pods()) == 0 })
	s.install(archive)
}

func TestBessUPFNamesTheResourcesThatNoNodeHas(t *testing.T) {
	s := newSite(t)
	s.refused(errOf(s.tryInstall(publicChart(s, "bess-upf"), stuckAfter(time.Second))), codes.FailedPrecondition, kdu.Stuck,
		"pod upf-0", "Unschedulable", "Insufficient hugepages-1Gi", "Insufficient intel.com/")
	require.Empty(t, s.history())
}

func TestMulticloudNamesTheMissingKind(t *testing.T) {
	s := newSite(t)
	s.refused(errOf(s.tryInstall(publicChart(s, "multicloud"))), codes.FailedPrecondition, kdu.KindNotServed, "KafkaUser in kafka.strimzi.io/v1beta2")
	require.Nil(t, s.get("Namespace", s.namespace))
}

func (s *site) runsOnly(image string) bool {
	pods := s.pods()
	return len(pods) == 1 && pods[0].Spec.Containers[0].Image == image && pods[0].Status.Phase == corev1.PodRunning
}

func TestFailedUpgradeLeavesTheEarlierContentRunning(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"Deployment", "StatefulSet", "DaemonSet"} {
		t.Run(kind, func(t *testing.T) {
			s := newSite(t)
			installed := s.install(s.chartOf(configMap, workload(kind)), set("value=old"))
			err := errOf(s.tryUpgrade(chart(s.chartOf(workload(kind), `{apiVersion: v1, kind: Secret, metadata: {name: added}}`)),
				set("tag=missing"), stuckAfter(3*time.Second)))
			s.refused(err, codes.FailedPrecondition, kdu.Stuck, kind, "ImagePullBackOff", "revision 3 has the content of revision 1")

			require.Equal(t, "1 superseded, 2 failed, 3 deployed", s.history())
			require.Equal(t, "old", s.config("config")["value"])
			require.Nil(t, s.get("Secret", "added"))
			status := s.status()
			require.True(t, status.GetReady())
			require.Equal(t, "Rollback to 1", status.GetInstance().GetDescription())
			require.Equal(t, installed.GetInstance().GetChartDigest(), status.GetInstance().GetChartDigest())
			s.eventually("only the earlier pod runs", func() bool { return s.runsOnly("registry.invalid/nf:1") })
		})
	}
}

func TestUpgradeMendsAStuckWorkload(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"Deployment", "StatefulSet", "DaemonSet"} {
		t.Run(kind, func(t *testing.T) {
			s := newSite(t)
			err := errOf(s.tryInstall(s.chartOf(workload(kind)), set("tag=missing"), stuckAfter(time.Second), keepOnFailure))
			told := s.refused(err, codes.FailedPrecondition, kdu.Stuck, "keep_on_failure")
			require.Equal(t, kdumgrv1.UndoState_UNDO_STATE_NOT_ATTEMPTED, s.operation(told.operationID).GetUndo())
			require.Equal(t, kdumgrv1.InstanceState_INSTANCE_STATE_FAILED, s.instances()[0].GetState())
			status := s.status()
			require.False(t, status.GetReady())
			require.Equal(t, "ImagePullBackOff", status.GetResources()[0].GetReason())
			require.Equal(t, "ImagePullBackOff", status.GetPods()[0].GetContainers()[0].GetReason())

			s.upgrade(set("tag=2"))
			require.Equal(t, "1 failed, 2 deployed", s.history())
			s.eventually("only the new pod runs", func() bool { return s.runsOnly("registry.invalid/nf:2") })
		})
	}
}

func TestStuckPodThatIsBeingReplacedDoesNotFailTheUpgrade(t *testing.T) {
	s := newSite(t)
	s.install(s.chartOf(deployment), set("tag=missing"), skipWait)
	s.eventually("the pod is stuck", func() bool { return s.status().GetResources()[0].GetReason() == "ImagePullBackOff" })
	// The old pod stays for as long as the new one is not ready.
	err := errOf(s.tryUpgrade(set("tag=creating"), stuckAfter(time.Second), timeout(6*time.Second), keepOnFailure))
	require.NotContains(t, s.refused(err, codes.DeadlineExceeded, kdu.Timeout).message, "ImagePullBackOff")
	require.Len(t, s.pods(), 2)
}

func TestCrashLoopGetsTheFullTimeoutAndIsReported(t *testing.T) {
	s := newSite(t)
	s.create()
	err := errOf(s.tryInstall(s.chartOf(deployment), set("tag=crashes"), stuckAfter(time.Second), timeout(10*time.Second)))
	s.refused(err, codes.DeadlineExceeded, kdu.Timeout, "CrashLoopBackOff", "4 restarts", "exited with code 1", "no NRF answers", "The install was undone")
}

func TestStuckAfterZeroMeansNever(t *testing.T) {
	s := newSite(t)
	err := errOf(s.tryInstall(s.chartOf(deployment), set("tag=missing"), stuckAfter(0), timeout(10*time.Second)))
	s.refused(err, codes.DeadlineExceeded, kdu.Timeout, "ImagePullBackOff")
}

// The sandbox's node has no kubelet, so these tests say what one would.
func TestMissingConfigurationIsStuck(t *testing.T) {
	t.Parallel()
	for reason, report := range map[string]func(*site, corev1.Pod){
		"FailedMount": func(s *site, pod corev1.Pod) {
			s.create(`{apiVersion: v1, kind: Event, metadata: {name: mount}, type: Warning, reason: FailedMount, message: 'secret "keys" not found',
				lastTimestamp: "` + time.Now().Add(time.Minute).UTC().Format(time.RFC3339) + `",
				involvedObject: {kind: Pod, namespace: ` + s.namespace + `, name: ` + pod.Name + `, uid: ` + string(pod.UID) + `}}`)
		},
		"CreateContainerConfigError": func(s *site, pod corev1.Pod) {
			s.patch("Pod", pod.Name, `status: {phase: Running, containerStatuses: [{name: main, image: x, imageID: "", ready: false, restartCount: 0,
				state: {waiting: {reason: CreateContainerConfigError, message: 'secret "keys" not found'}}}]}`, "status")
		},
	} {
		t.Run(reason, func(t *testing.T) {
			s := newSite(t)
			archive := s.chartOf(deployment)
			outcome := inBackground(func() error { return errOf(s.tryInstall(archive, set("tag=creating"), stuckAfter(time.Second))) })
			s.eventually("the pod is being created", func() bool {
				pods := s.pods()
				return len(pods) == 1 && len(pods[0].Status.ContainerStatuses) > 0
			})
			report(s, s.pods()[0])
			s.refused(outcome(), codes.FailedPrecondition, kdu.Stuck, reason, `secret "keys" not found`)
		})
	}
}

func TestAdmissionRefusalIsStuck(t *testing.T) {
	s := newSite(t)
	restricted := func(r *kdumgrv1.UpgradeRequest) {
		r.NamespaceLabels = map[string]string{"pod-security.kubernetes.io/enforce": "restricted"}
	}
	s.create()
	s.eventually("pods can be created", func() bool { return s.get("ServiceAccount", "default") != nil })
	s.refused(errOf(s.tryInstall(s.chartOf(deployment), restricted, stuckAfter(time.Second))), codes.FailedPrecondition, kdu.Stuck, "violates PodSecurity")
	s.install(s.exampleChart())
}

func TestFailedJobOrPodFailsAtOnce(t *testing.T) {
	t.Parallel()
	for kind, object := range map[string]string{
		"Job": job(""),
		"Pod": "{apiVersion: v1, kind: Pod, metadata: {name: task}, spec: {restartPolicy: Never, " + containers + "}}",
	} {
		t.Run(kind, func(t *testing.T) {
			s := newSite(t)
			s.refused(errOf(s.tryInstall(s.chartOf(object), set("tag=fails"))), codes.FailedPrecondition, kdu.ObjectFailed,
				kind+" "+s.namespace+"/task failed", "exited with code 3")
		})
	}
}

func TestRunningJobIsNotReady(t *testing.T) {
	s := newSite(t)
	s.install(s.chartOf(job("")), set("tag=creating"), skipWait)
	s.eventually("the Job has started", func() bool { return s.field("Job.batch", "task", "status", "active") == "1" })
	require.Equal(t, kdumgrv1.Health_HEALTH_PROGRESSING, s.status().GetResources()[0].GetHealth())
}

func TestLoadBalancerIsAwaitedByWatch(t *testing.T) {
	s := newSite(t)
	recorder := s.newRecorder()
	s = s.register(recorder.kubeconfig)
	archive := s.chartOf(loadBalancer)
	outcome := inBackground(func() error { return errOf(s.tryInstall(archive)) })
	s.awaitGate()
	// Polling would never leave the cluster alone for this long.
	last, quietSince := 0, time.Now()
	s.eventually("no request has come for three seconds", func() bool {
		if count := recorder.count(); count != last {
			last, quietSince = count, time.Now()
		}
		return time.Since(quietSince) > 3*time.Second
	})
	status := s.status()
	require.False(t, status.GetReady())
	require.Equal(t, "NoAddress", status.GetResources()[0].GetReason())
	s.openGate()
	require.NoError(t, outcome())
	require.True(t, s.status().GetReady())
}

func TestCustomResourceIsAwaitedByItsReadyCondition(t *testing.T) {
	s := newSite(t)
	archive := s.pack(files{"crds/widget.yaml": crd(s.group()), "templates/widget.yaml": `
{apiVersion: ` + s.group() + `/v1, kind: Widget, metadata: {name: w}, status: {conditions: [{type: Ready, status: "False", reason: NoPeer, message: no peer yet}]}}`})
	s.refused(errOf(s.tryInstall(archive, timeout(10*time.Second))), codes.DeadlineExceeded, kdu.Timeout,
		"Widget "+s.namespace+"/w (no peer yet)", "CustomResourceDefinition widgets."+s.group())
	require.Nil(t, s.get("Widget."+s.group(), "w"))
}

func TestClaimThatAwaitsItsFirstConsumerIsReady(t *testing.T) {
	s := newSite(t)
	s.create(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: ` + s.namespace + `}, provisioner: example.com/none, volumeBindingMode: WaitForFirstConsumer}`)
	s.install(s.chartOf(strings.Replace(claim, "spec: {", "spec: {storageClassName: "+s.namespace+", ", 1)))
	require.Equal(t, "Pending", s.field("PersistentVolumeClaim", "data", "status", "phase"))
}

const claim = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1024Mi}}}}`

func TestUndoSparesDataAndWhatExistedBefore(t *testing.T) {
	s := newSite(t)
	s.create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: config,
		annotations: {meta.helm.sh/release-name: nf, meta.helm.sh/release-namespace: ` + s.namespace + `}}}`)
	archive := s.chartOf(configMap, claim, crd(s.group()), deployment)
	s.refused(errOf(s.tryInstall(archive, set("tag=missing"), stuckAfter(5*time.Second))), codes.FailedPrecondition, kdu.Stuck,
		"left in place: ConfigMap "+s.namespace+"/config, CustomResourceDefinition widgets."+s.group()+", PersistentVolumeClaim "+s.namespace+"/data")
	require.NotNil(t, s.get("ConfigMap", "config"))
	require.Nil(t, s.get("Deployment.apps", "main"))
	uid := s.field("PersistentVolumeClaim", "data", "metadata", "uid")

	s.install(archive)
	require.Equal(t, uid, s.field("PersistentVolumeClaim", "data", "metadata", "uid"))
}

func TestFailedUpgradeKeepsTheDataOfAClaimThatItDrops(t *testing.T) {
	s := newSite(t)
	s.install(s.chartOf(claim, deployment))
	uid := s.field("PersistentVolumeClaim", "data", "metadata", "uid")
	without := chart(s.chartOf(deployment))
	s.refused(errOf(s.tryUpgrade(without, set("tag=missing"), stuckAfter(time.Second))), codes.FailedPrecondition, kdu.Stuck, "The upgrade was undone")
	require.Equal(t, uid, s.field("PersistentVolumeClaim", "data", "metadata", "uid"))
	s.upgrade(without)
	s.eventually("the claim is gone", func() bool { return s.get("PersistentVolumeClaim", "data") == nil })
}

func TestUnboundClaimOfAStatefulSetIsNamed(t *testing.T) {
	s := newSite(t)
	archive := s.chartOf(workload("StatefulSet") + "\n  volumeClaimTemplates: [" + strings.Replace(claim, "spec: {", "spec: {storageClassName: misspelt, ", 1) + "]")
	s.refused(errOf(s.tryInstall(archive, stuckAfter(5*time.Second))), codes.FailedPrecondition, kdu.Stuck, "PersistentVolumeClaim data-main-0", `"misspelt" not found`)
}

func TestUndoThatFailsIsReported(t *testing.T) {
	s := newSite(t)
	s.install(s.chartOf(configMap, job("helm.sh/hook: pre-rollback")), set("tag=fails"))
	err := errOf(s.tryUpgrade(chart(s.chartOf(deployment)), set("tag=missing"), stuckAfter(time.Second)))
	told := s.refused(err, codes.FailedPrecondition, kdu.Stuck, "ImagePullBackOff", "The undo failed too: pre-rollback hook task")
	op := s.operation(told.operationID)
	require.Equal(t, kdumgrv1.UndoState_UNDO_STATE_FAILED, op.GetUndo())
	require.Equal(t, "Deployment", op.GetDiagnosis()[0].GetKind())
	require.Equal(t, "1 deployed, 2 failed, 3 failed", s.history())

	s.upgrade()
	require.Nil(t, s.get("Deployment.apps", "main"))
}
