package health

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// roundOf returns a round in which the object is pending, and its pods and events have been listed.
func roundOf(t *testing.T, objectYAML string) round {
	t.Helper()
	state := stateOf(t, objectYAML)
	return round{pending: []pendingObject{{&state, Ready(state, FindNothing)}}, detailsRequested: true, detailsSynced: true}
}

func requireGoesOn(t *testing.T, w *wait, r round) time.Duration {
	t.Helper()
	wake, err := w.decide(r)
	require.NoError(t, err)
	return wake
}

func requireEnds(t *testing.T, w *wait, r round, reason kdu.Reason) *kdu.Error {
	t.Helper()
	_, err := w.decide(r)
	require.Error(t, err)
	require.Equal(t, reason, kdu.AsError(err).Reason, err)
	return kdu.AsError(err)
}

func TestStuckPodEndsTheWaitAtStuckAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &wait{Waiter: Waiter{StuckAfter: time.Minute}}
		require.Equal(t, time.Minute, requireGoesOn(t, w, roundOf(t, podYAML+imagePullFail)))

		// The kubelet alternates between two reasons while a pull fails.
		time.Sleep(59 * time.Second)
		retrying := roundOf(t, podYAML+strings.ReplaceAll(imagePullFail, "ImagePullBackOff", "ErrImagePull"))
		require.Equal(t, time.Second, requireGoesOn(t, w, retrying))

		time.Sleep(time.Second)
		err := requireEnds(t, w, roundOf(t, podYAML+imagePullFail), kdu.Stuck)
		require.Contains(t, err.Message, "Pod amf")
		require.Contains(t, err.Message, "manifest unknown")
		require.Len(t, err.Diagnosis, 1)
		require.Equal(t, "ImagePullBackOff", err.Diagnosis[0].GetReason())
	})
}

func TestStuckAfterZeroNeverGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &wait{}
		for pause := time.Second; pause < 365*24*time.Hour; pause *= 2 {
			require.Positive(t, requireGoesOn(t, w, roundOf(t, podYAML+imagePullFail)), "the wait must sleep, not spin")
			time.Sleep(pause)
		}
	})
}

func TestStuckTimeStartsAgain(t *testing.T) {
	for name, between := range map[string]string{
		"after the pod recovers":    podYAML,
		"after the pod is replaced": strings.Replace(podYAML, "uid: amf", "uid: other", 1) + imagePullFail,
		"after another cause":       podYAML + "status: {conditions: [{type: PodScheduled, reason: Unschedulable}]}",
	} {
		synctest.Test(t, func(t *testing.T) {
			w := &wait{Waiter: Waiter{StuckAfter: time.Minute}}
			requireGoesOn(t, w, roundOf(t, podYAML+imagePullFail))
			time.Sleep(time.Hour)
			requireGoesOn(t, w, roundOf(t, between))
			require.Equal(t, time.Minute, requireGoesOn(t, w, roundOf(t, podYAML+imagePullFail)), name)
		})
	}
}

func TestPodIsNotCalledStuckWhileTheClusterIsUnreachable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &wait{Waiter: Waiter{StuckAfter: time.Minute}}
		r := roundOf(t, podYAML+imagePullFail)
		r.listErr = kdu.Errorf(kdu.ClusterUnreachable, "unreachable")
		requireGoesOn(t, w, r)
		time.Sleep(time.Hour)
		requireGoesOn(t, w, r)
	})
}

func TestFailedObjectEndsTheWaitOnceItsPodsAreListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, r := &wait{}, roundOf(t, jobYAML+jobFailed)
		require.Zero(t, requireGoesOn(t, w, r), "another round follows at once, to list the pods")
		require.Contains(t, requireEnds(t, w, r, kdu.ObjectFailed).Message, "Job amf failed: BackoffLimitExceeded")
	})
}

func TestFailedObjectEndsTheWaitEvenIfItsPodsAreNeverListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, r := &wait{}, roundOf(t, jobYAML+jobFailed)
		r.detailsSynced = false
		requireGoesOn(t, w, r)
		wake := requireGoesOn(t, w, r)
		require.Equal(t, 2*time.Second, wake)
		time.Sleep(wake)
		require.Len(t, requireEnds(t, w, r, kdu.ObjectFailed).Diagnosis, 1)
	})
}

func TestForbiddenListEndsTheWait(t *testing.T) {
	r := roundOf(t, podYAML)
	r.listErr = apierrors.NewForbidden(schema.GroupResource{Resource: "pods"}, "", nil)
	_, err := (&wait{}).decide(r)
	require.ErrorIs(t, err, r.listErr)
}

func TestDeadlineNamesWhatWasAwaited(t *testing.T) {
	r := roundOf(t, podYAML+imagePullFail)
	require.ErrorIs(t, r.contextError(context.Canceled), context.Canceled)

	err := kdu.AsError(r.contextError(context.DeadlineExceeded))
	require.Equal(t, kdu.Timeout, err.Reason)
	require.Contains(t, err.Message, "ImagePullBackOff")

	r.listErr = kdu.Errorf(kdu.ClusterUnreachable, "unreachable")
	require.Equal(t, kdu.ClusterUnreachable, kdu.AsError(r.contextError(context.DeadlineExceeded)).Reason)
}

func TestProgressIsReportedOnChangeAndAtMostOnceASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reasons []string
		w := &wait{Waiter: Waiter{Report: func(_ string, pending ...*kdumgrv1.Resource) error {
			reasons = append(reasons, pending[0].GetReason())
			return nil
		}}}
		report := func(objectYAML string) time.Duration {
			delay, err := w.report(roundOf(t, objectYAML))
			require.NoError(t, err)
			return delay
		}
		report(podYAML)
		time.Sleep(report(podYAML + imagePullFail))
		require.Equal(t, []string{"Pending"}, reasons)
		report(podYAML + imagePullFail)
		time.Sleep(time.Minute)
		report(podYAML + imagePullFail)
		require.Equal(t, []string{"Pending", "ImagePullBackOff"}, reasons)
	})
}
