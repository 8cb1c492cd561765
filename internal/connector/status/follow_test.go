package status

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kdumgr/kdumgr/internal/connector/kubetest"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The server has no such pod, so the stream says once that the log is unavailable, and then tries again every second.
func TestLogIsFollowedOnlyWhileItsContainerRuns(t *testing.T) {
	server := kubetest.NewServer(t)
	synctest.Test(t, func(t *testing.T) {
		var sent []*kdumgrv1.GetLogsResponse
		sender := &logSender{client: server.Client(t), req: &kdumgrv1.GetLogsRequest{RevealSecrets: true}}
		sender.send = func(resp *kdumgrv1.GetLogsResponse) error {
			sent = append(sent, resp)
			return nil
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		streams := &logStreams{sender: sender, fail: func(err error) { t.Error(err) }}
		running := []container{{
			pod: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "core", Name: "amf"}}, name: "main",
			status: corev1.ContainerStatus{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
		}}
		for range 3 {
			streams.update(ctx, running, nil)
			time.Sleep(2 * reconnectInterval)
		}
		streams.update(ctx, nil, nil)
		streams.running.Wait()
		require.NoError(t, ctx.Err(), "the stream has ended by itself")
		require.Len(t, sent, 1)
		require.Contains(t, sent[0].GetUnavailable(), "not found")
	})
}
