package timing

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// This test is serial, since the 2 s within which a cancellation must take effect leave no room for another test.
func TestCancelAndWatchFromAnotherReplica(t *testing.T) {
	f := NewSerialFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	other := f.OnServer(f.StartServer("--mongo-uri=" + Env.MongoURI + Env.Database))
	f.Install(f.ChartOf(ConfigMap), Set("value=old"))
	opts := []Option{Chart(f.ChartOf(ConfigMap, LoadBalancer, Job("helm.sh/hook: pre-upgrade"))), Set("value=new"), RequestID("a")}
	id := f.Upgrade(append(opts, Async)...).GetOperation().GetId()
	waiting := other.AwaitEvent(id, 0, "no address")
	require.Equal(t, "NoAddress", waiting.GetAwaited()[0].GetReason())

	asked := time.Now()
	require.True(t, other.Cancel(id, false).GetCancelRequested())
	require.WithinRange(t, other.AwaitEvent(id, waiting.GetNumber(), "cancelled").GetTime().AsTime(), asked, asked.Add(2*time.Second))
	var messages []string
	for i, event := range other.Events(id, 0) {
		require.EqualValues(t, i+1, event.GetNumber())
		messages = append(messages, event.GetMessage())
	}
	recorder.TakeWrites()
	require.Regexp(t, `(?s)^accepted\nstarted\nbeginning revision 2\nrunning the pre-upgrade hook task\n.*hook task `+
		`succeeded\napplying the objects of revision 2\n`+
		`.*waiting for Service .*/gate \(the load balancer has no address\)\nthe operation was cancelled while `+
		`waiting.*\nundoing.*revision 3 has the content of revision 1$`,
		strings.Join(messages, "\n"))
	require.Empty(t, other.Events(id, int32(len(messages))))

	op := other.Cancel(id, true)
	require.Equal(t, kdumgrv1.OperationState_OPERATION_STATE_CANCELLED, op.GetState())
	require.Equal(t, kdumgrv1.UndoState_UNDO_STATE_SUCCEEDED, op.GetUndo())
	f.RequireError(ErrOf(other.TryUpgrade(opts...)), codes.Canceled, kdu.Cancelled)
	require.Equal(t, "1 superseded, 2 failed, 3 deployed", f.History())
	require.Equal(t, "old", f.ConfigMap("config")["value"])
	require.Nil(t, f.Get("Service", "gate"))
	require.Never(t, func() bool { return len(recorder.TakeWrites()) > 0 }, 2*time.Second, 50*time.Millisecond)
}

// This test is serial, since its limit of one second leaves no room for another test.
func TestWatchSendsEachChangeWithinASecond(t *testing.T) {
	f := NewSerialFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	f.Install(f.ChartOf(Deployment, LoadBalancer, ConfigMap), Async)
	next := f.Watch()
	next(func(w *kdumgrv1.WatchStatusResponse) bool {
		return len(w.GetStatus().GetPods()) == 1 && w.GetStatus().GetPods()[0].GetReady() && w.GetStatus().GetOperation() != nil
	})
	f.ReadyLoadBalancer()
	next(func(w *kdumgrv1.WatchStatusResponse) bool {
		return w.GetStatus().GetReady() && w.GetStatus().GetOperation() == nil
	})

	before := recorder.Count()
	for i := range 3 {
		f.Patch("ConfigMap", "config", fmt.Sprintf("data: {value: edit%d}", i))
		edited := time.Now()
		next(func(w *kdumgrv1.WatchStatusResponse) bool { return strings.Contains(w.String(), fmt.Sprint("edit", i)) })
		require.Less(t, time.Since(edited), time.Second)
	}
	require.Equal(t, before, recorder.Count())

	f.Upgrade(Chart(f.ChartOf(`{apiVersion: v1, kind: Secret, metadata: {name: later}}`)))
	next(func(w *kdumgrv1.WatchStatusResponse) bool {
		return w.GetStatus().GetReady() && w.GetStatus().GetResources()[0].GetName() == "later"
	})
	f.Uninstall()
	require.Equal(t, kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED, next(nil).GetStatus().GetInstance().GetState())
}
