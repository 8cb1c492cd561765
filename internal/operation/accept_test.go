package operation

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/memory"
	"github.com/kdumgr/kdumgr/internal/quota"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func syncInstall(requestID string) *kdumgrv1.InstallRequest {
	req := asyncInstall("edge", "amf", requestID)
	req.Async = false
	return req
}

func TestTargetHasOneOperationAtATime(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		first := s.accept(asyncInstall("edge", "amf", ""))
		for _, server := range []*testServer{s, s.startReplica()} {
			refused, err := server.submit(t.Context(), asyncInstall("edge", "amf", ""))
			require.Equal(t, first, requireReason(t, err, kdu.Busy).OperationID)
			require.Nil(t, refused, "a refused request has no operation whose id a stack could report")
		}
		s.accept(asyncInstall("edge", "upf", ""))
		s.accept(asyncInstall("central", "amf", ""))

		s.onlyCall(first).finish(nil)
		require.NotEqual(t, first, s.accept(asyncInstall("edge", "amf", "")))
	})
}

func TestSynchronousCallReturnsTheOperationsOutcome(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		req := syncInstall("")
		result := s.submitInBackground(t.Context(), req)
		s.onlyCall(s.activeID(req)).finish(nil)
		record, err := result()
		require.NoError(t, err)
		require.Equal(t, stateSucceeded, record.GetOperation().GetState())

		result = s.submitInBackground(t.Context(), req)
		id := s.activeID(req)
		s.onlyCall(id).finish(kdu.Errorf(kdu.HookFailed, "exit 1"))
		record, err = result()
		require.Equal(t, &kdu.Error{Reason: kdu.HookFailed, Message: "exit 1", OperationID: id}, err)
		require.Equal(t, stateFailed, record.GetOperation().GetState())
	})
}

func TestOperationContinuesAfterItsCallerDisconnects(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		ctx, disconnect := context.WithCancel(kdu.WithCaller(t.Context(), "alice"))
		req := syncInstall("")
		result := s.submitInBackground(ctx, req)
		disconnect()
		_, err := result()
		require.ErrorIs(t, err, context.Canceled)

		id := s.activeID(req)
		call := s.onlyCall(id)
		require.NoError(t, call.ctx.Err())
		require.Equal(t, "alice", kdu.CallerOf(call.ctx))
		call.finish(nil)
		require.Equal(t, stateSucceeded, s.state(id))
	})
}

func TestRefusedRequestLeavesNoOperationAndItsRequestIDUnused(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		s.resolve = func() error { return kdu.Errorf(kdu.ChartNotFound, "no such chart") }
		_, err := s.submit(t.Context(), asyncInstall("edge", "amf", "r1"))
		requireReason(t, err, kdu.ChartNotFound)
		all, err := s.store.Operations(t.Context(), store.OperationFilter{}, store.Page{Limit: 1})
		require.NoError(t, err)
		require.Empty(t, all)

		s.resolve = nil
		s.accept(asyncInstall("edge", "amf", "r1"))
	})
}

func TestRepeatedRequestReturnsTheFirstOperation(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		id := s.accept(asyncInstall("edge", "amf", "r1"))
		s.resolve = func() error {
			t.Error("a repeated request was resolved again")
			return errors.New("resolved again")
		}
		require.Equal(t, id, s.accept(asyncInstall("edge", "amf", "r1")))
		require.Equal(t, id, s.accept(asyncInstall("kube-system:edge", "amf", "r1")), "OSM's form of the cluster id is the same request")

		result := s.startReplica().submitInBackground(t.Context(), syncInstall("r1"))
		s.onlyCall(id).finish(kdu.Errorf(kdu.HookFailed, "exit 1"))
		_, err := result()
		require.Equal(t, id, requireReason(t, err, kdu.HookFailed).OperationID, "a repeat on another server waits for the outcome")

		_, err = s.submit(t.Context(), syncInstall("r1"))
		require.Equal(t, id, requireReason(t, err, kdu.HookFailed).OperationID, "a repeat after the end gets the same outcome")
		require.Len(t, s.callsFor(id), 1)
	})
}

func TestRequestIDCannotBeReusedForADifferentRequest(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		id := s.accept(asyncInstall("edge", "amf", "r1"))
		different := asyncInstall("edge", "amf", "r1")
		different.Options = &kdumgrv1.Options{Description: "different"}
		_, err := s.submit(t.Context(), different)
		reused := requireReason(t, err, kdu.RequestIDReused)
		require.Equal(t, "request_id", reused.Field)
		require.Equal(t, id, reused.OperationID)
	})
}

func TestRequestIDIsScopedToItsCallerAndTarget(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		id := s.accept(asyncInstall("edge", "amf", "r1"))
		s.onlyCall(id).finish(nil)
		require.NotEqual(t, id, s.accept(asyncInstall("edge", "upf", "r1")))

		record, err := s.submit(kdu.WithCaller(t.Context(), "bob"), asyncInstall("edge", "amf", "r1"))
		require.NoError(t, err)
		require.NotEqual(t, id, idOf(record))
		require.Equal(t, "bob", record.GetOperation().GetCaller())
	})
}

func TestRequestIDIsLimitedTo256Bytes(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		_, err := s.submit(t.Context(), asyncInstall("edge", "amf", strings.Repeat("x", 257)))
		require.Equal(t, "request_id", requireReason(t, err, kdu.InvalidArgument).Field)
		s.accept(asyncInstall("edge", "amf", strings.Repeat("x", 256)))
	})
}

// In each case the slow request has looked its request id up before the fast request is accepted.
func TestConcurrentRequestsWithOneRequestIDMakeOneOperation(t *testing.T) {
	for name, test := range map[string]struct {
		firstHasEnded bool
		resolveErr    error
		description   string
		wantReason    kdu.Reason
	}{
		"while the first runs":                {},
		"after the first has ended":           {firstHasEnded: true},
		"when the first makes the check fail": {resolveErr: kdu.Errorf(kdu.NameInUse, "the release exists")},
		"with different content":              {description: "different", wantReason: kdu.RequestIDReused},
	} {
		t.Run(name, func(t *testing.T) {
			withServer(t, func(t *testing.T, fast *testServer) {
				slow := fast.startReplica()
				slow.resolve = func() error {
					time.Sleep(time.Second)
					return test.resolveErr
				}
				req := asyncInstall("edge", "amf", "r1")
				if test.description != "" {
					req.Options = &kdumgrv1.Options{Description: test.description}
				}
				result := slow.submitInBackground(t.Context(), req)
				id := fast.accept(asyncInstall("edge", "amf", "r1"))
				if test.firstHasEnded {
					fast.onlyCall(id).finish(nil)
				}

				record, err := result()
				if test.wantReason != "" {
					requireReason(t, err, test.wantReason)
				} else {
					require.NoError(t, err)
					require.Equal(t, id, idOf(record))
				}
				synctest.Wait()
				require.Empty(t, slow.calls)
			})
		})
	}
}

func TestFullQueueRefusesNewOperations(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		settings := testSettings()
		settings.Queue = quota.Quota{Total: 2, PerCluster: 1}
		s := newServer(t, settings).start()
		first := s.accept(asyncInstall("a", "amf", "r1"))
		_, err := s.submit(t.Context(), asyncInstall("a", "upf", ""))
		requireReason(t, err, kdu.QueueFull)
		s.accept(asyncInstall("b", "amf", ""))
		s.accept(asyncInstall("c", "amf", "")) // Each cluster is guaranteed one place.
		require.Equal(t, first, s.accept(asyncInstall("a", "amf", "r1")), "a repeat needs no place in the queue")

		s.onlyCall(first).finish(nil)
		s.accept(asyncInstall("a", "upf", ""))
	})
}

func TestTotalLimitsTheOperationsBeyondAClustersGuarantee(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		settings := testSettings()
		settings.Queue = quota.Quota{Total: 2, PerCluster: 2}
		s := newServer(t, settings).start()
		first := s.accept(asyncInstall("a", "amf", ""))
		s.accept(asyncInstall("b", "amf", ""))
		_, err := s.submit(t.Context(), asyncInstall("b", "upf", ""))
		requireReason(t, err, kdu.QueueFull)

		s.onlyCall(first).finish(nil)
		s.accept(asyncInstall("b", "upf", ""))
	})
}

func TestLargeRequestsOfUnfinishedOperationsShareTheMemoryBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		settings := testSettings()
		settings.Memory = memory.NewPool(2 * kdu.MiB)
		s := newServer(t, settings).start()
		large := func(name string) *kdumgrv1.InstallRequest {
			req := asyncInstall("edge", name, "")
			req.Values = []*kdumgrv1.ValuesLayer{{Source: &kdumgrv1.ValuesLayer_Yaml{Yaml: strings.Repeat("#", 400_000)}}}
			return req
		}
		first := s.accept(large("amf"))
		_, err := s.submit(t.Context(), large("upf"))
		requireReason(t, err, kdu.MemoryFull)
		s.accept(asyncInstall("edge", "smf", ""))

		s.onlyCall(first).finish(nil)
		s.accept(large("upf"))
	})
}

func TestBusyRequestGivesItsPlaceInTheQueueBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		settings := testSettings()
		settings.Queue = quota.Quota{Total: 2, PerCluster: 2}
		s := newServer(t, settings).start()
		s.accept(asyncInstall("edge", "amf", ""))
		_, err := s.submit(t.Context(), asyncInstall("edge", "amf", ""))
		requireReason(t, err, kdu.Busy)
		synctest.Wait()
		s.accept(asyncInstall("edge", "upf", ""))
	})
}

func TestClosedRunnerRefusesNewOperations(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		s.runner.Close()
		_, err := s.submit(t.Context(), asyncInstall("edge", "amf", ""))
		requireReason(t, err, kdu.ShuttingDown)
	})
}
