package operation

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/quota"
	"github.com/kdumgr/kdumgr/internal/store"
)

func TestServerThatCannotRenewStopsBeforeItsLeaseExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, testSettings())
		id := s.accept(asyncInstall("edge", "amf", ""))
		call := s.onlyCall(id)
		advance(testLeaseTTL*4/5 - time.Millisecond)
		require.NoError(t, call.ctx.Err())

		advance(time.Millisecond)
		require.ErrorIs(t, context.Cause(call.ctx), kdu.ErrSuspended)
		require.ErrorIs(t, call.run.Checkpoint("too late"), kdu.ErrSuspended)
		require.Equal(t, stateRunning, s.state(id))

		s.startReplica().onlyCall(id).finish(nil)
		require.Equal(t, []string{"accepted", "started", "resumed", "succeeded"}, s.events(id))
	})
}

func TestHandlersResultIsDiscardedOnceTheLeaseIsLost(t *testing.T) {
	for name, result := range map[string]error{"success": nil, "failure": errors.New("connection closed")} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newServer(t, testSettings())
				id := s.accept(asyncInstall("edge", "amf", ""))
				call := s.onlyCall(id)
				call.exit <- func() error {
					<-call.ctx.Done()
					return result
				}
				advance(testLeaseTTL)
				require.Equal(t, stateRunning, s.state(id))
			})
		})
	}
}

// takeLease does to the store what another server does when it claims the operation.
func takeLease(s *testServer, id kdu.OperationID) {
	other := s.store.LeaseHolder("other", time.Hour)
	require.NoError(s.t, other.Release(s.t.Context(), id, store.FirstEpoch))
	_, err := other.Claim(s.t.Context(), nil)
	require.NoError(s.t, err)
}

func TestHeartbeatNoticesThatAnotherServerHasTheLease(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		id := s.accept(asyncInstall("edge", "amf", ""))
		takeLease(s, id)
		advance(500 * time.Millisecond)
		require.ErrorIs(t, context.Cause(s.onlyCall(id).ctx), kdu.ErrSuspended)
		require.Equal(t, stateRunning, s.state(id))
	})
}

func TestSaveUnderAnOldEpochSuspendsTheRun(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		id := s.accept(asyncInstall("edge", "amf", ""))
		call := s.onlyCall(id)
		takeLease(s, id)
		require.ErrorIs(t, call.run.Checkpoint("too late"), kdu.ErrSuspended)
		require.ErrorIs(t, context.Cause(call.ctx), kdu.ErrSuspended)
		require.Equal(t, []string{"accepted", "started"}, s.events(id))
	})
}

func TestCloseHandsOperationsOverAtOnce(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		req := syncInstall("r1")
		result := s.submitInBackground(t.Context(), req)
		id, accepted := s.activeID(req), time.Now()
		run := s.onlyCall(id).run
		run.Journal().Installs = true
		require.NoError(t, run.Checkpoint("applying"))
		advance(time.Second)

		s.runner.Close()
		_, err := result()
		require.Equal(t, id, requireReason(t, err, kdu.ShuttingDown).OperationID)

		resumedCall := s.startReplica().onlyCall(id)
		require.True(t, resumedCall.run.Journal().GetInstalls(), "the journal is as it was saved")
		require.Equal(t, "applying", resumedCall.run.LastEvent().GetMessage())
		deadline, _ := resumedCall.ctx.Deadline()
		require.WithinDuration(t, accepted.Add(testTimeout), deadline, 0, "the deadline does not start again")
	})
}

func TestCloseDoesNotWaitLongForAHandlerThatIgnoresItsContext(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		id := s.accept(asyncInstall("edge", "amf", ""))
		unblock := make(chan error)
		s.onlyCall(id).exit <- func() error { return <-unblock }
		start := time.Now()
		s.runner.Close()
		require.Equal(t, 2*time.Second, time.Since(start))

		s.startReplica().onlyCall(id)
		unblock <- nil
		require.Equal(t, stateRunning, s.state(id), "the first handler's late success is not recorded")
	})
}

func TestReplicaTakesOverWhenADeadServersLeaseExpires(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		id := s.accept(asyncInstall("edge", "amf", ""))
		s.runner.Close()
		// A server claims the operation, and dies at once.
		_, err := s.store.LeaseHolder("dead", testLeaseTTL).Claim(t.Context(), nil)
		require.NoError(t, err)

		replica := s.startReplica()
		advance(testLeaseTTL)
		require.Empty(t, replica.callsFor(id))
		advance(500 * time.Millisecond)
		require.Equal(t, []int64{2}, replica.onlyCall(id).run.Journal().GetDeaths())

		// The server was only frozen, and says so when it wakes.
		require.NoError(t, s.store.LeaseHolder("dead", testLeaseTTL).Release(t.Context(), id, 2))
		replica.runner.Close()
		require.Empty(t, s.startReplica().onlyCall(id).run.Journal().GetDeaths())
	})
}

func TestResumedOperationsMayExceedTheQueueLimit(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		first, second := s.accept(asyncInstall("edge", "amf", "")), s.accept(asyncInstall("edge", "upf", ""))
		s.runner.Close()
		s.settings.Queue = quota.Quota{Total: 1, PerCluster: 1}
		small := s.startReplica()
		small.onlyCall(first)
		small.onlyCall(second)
		_, err := small.submit(t.Context(), asyncInstall("edge", "smf", ""))
		requireReason(t, err, kdu.QueueFull)
	})
}

func TestCancelWhileNoServerRunsTakesEffectAtTheResume(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		id := s.accept(asyncInstall("edge", "amf", ""))
		s.runner.Close()
		_, err := s.runner.Cancel(t.Context(), id, false)
		require.NoError(t, err)
		require.Equal(t, stateCancelled, s.startReplica().state(id))
	})
}

func TestOperationIsGivenUpAfterFourCrashes(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		id := s.accept(asyncInstall("edge", "amf", ""))
		for range 3 {
			s = s.crashAndRestart()
			require.NoError(t, s.onlyCall(id).ctx.Err())
		}
		s = s.crashAndRestart()
		call := s.onlyCall(id)
		requireReason(t, context.Cause(call.ctx), kdu.Interrupted)
		require.True(t, call.run.SkipUndo())
		require.True(t, call.run.Abandoned())

		call.finish(context.Cause(call.ctx))
		requireReason(t, kdu.OperationError(s.stored(id).GetOperation()), kdu.Interrupted)
		require.False(t, s.stored(id).GetUnsettled())
		s.accept(asyncInstall("edge", "amf", ""))
	})
}

func TestHandlerIsNotCalledAfterFiveCrashes(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		id := s.accept(asyncInstall("edge", "amf", ""))
		for range 5 {
			s = s.crashAndRestart()
		}
		require.Empty(t, s.callsFor(id))
		requireReason(t, kdu.OperationError(s.stored(id).GetOperation()), kdu.Interrupted)
		require.True(t, s.stored(id).GetUnsettled(), "the revision may still be pending")
	})
}

func TestHandoversAreNotCountedAsCrashes(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		id := s.accept(asyncInstall("edge", "amf", ""))
		for range 5 {
			s.runner.Close()
			s = s.startReplica()
		}
		require.NoError(t, s.onlyCall(id).ctx.Err())
	})
}

func TestCrashIsNotCountedAgainstAQueuedOperation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startWithWorkers(t, 1)
		running, queued := s.accept(asyncInstall("edge", "amf", "")), s.accept(asyncInstall("edge", "upf", ""))
		s.settings = testSettings()
		s = s.crashAndRestart()
		require.Len(t, s.onlyCall(running).run.Journal().GetDeaths(), 1)
		require.Empty(t, s.onlyCall(queued).run.Journal().GetDeaths())
	})
}

// The server dies whenever it lets the culprit work.
func TestOperationThatCrashesServersDoesNotTakeItsNeighboursAlong(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		culprit := s.accept(asyncInstall("a", "amf", ""))
		neighbours := []kdu.OperationID{s.accept(asyncInstall("b", "amf", "")), s.accept(asyncInstall("c", "amf", ""))}
		s = s.crashAndRestart().crashAndRestart()

		for len(s.callsFor(culprit)) == 0 || !s.onlyCall(culprit).run.Abandoned() {
			running := slices.DeleteFunc(slices.Clone(neighbours), func(id kdu.OperationID) bool {
				return len(s.callsFor(id)) == 0 || s.state(id) != stateRunning
			})
			require.Equal(t, 1, len(running)+len(s.callsFor(culprit)), "one operation has its turn")
			if len(running) == 1 {
				s.onlyCall(running[0]).finish(nil)
			} else {
				s = s.crashAndRestart()
			}
		}
		s.onlyCall(culprit).finish(kdu.Errorf(kdu.Interrupted, "given up"))
		for len(neighbours) > 0 {
			waiting := len(neighbours)
			neighbours = slices.DeleteFunc(neighbours, func(id kdu.OperationID) bool {
				if calls := s.callsFor(id); len(calls) > 0 && s.state(id) == stateRunning {
					require.NoError(t, calls[0].ctx.Err())
					calls[0].finish(nil)
				}
				return s.state(id) == stateSucceeded
			})
			require.Less(t, len(neighbours), waiting)
		}
	})
}
