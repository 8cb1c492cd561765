package operation

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/quota"
)

// startWithWorkers starts a server with a total number of worker slots, of which each cluster may hold one.
func startWithWorkers(t *testing.T, total int) *testServer {
	settings := testSettings()
	settings.Workers = quota.Quota{Total: total, PerCluster: 1}
	return newServer(t, settings).start()
}

func TestEndedOperationKeepsItsEventsButNotItsRequest(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		id := s.accept(asyncInstall("edge", "amf", ""))
		require.NotNil(t, s.stored(id).GetRequest())
		call := s.onlyCall(id)
		require.NoError(t, call.run.Checkpoint("applying"))
		require.NoError(t, call.run.Checkpoint("applying"))
		call.finish(nil)

		require.Equal(t, []string{"accepted", "started", "applying", "succeeded"}, s.events(id))
		require.Nil(t, s.stored(id).GetRequest(), "a request may hold secrets")
		require.Nil(t, s.stored(id).GetJournal())
	})
}

func TestOperationsWaitForAWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startWithWorkers(t, 2)
		first := s.accept(asyncInstall("a", "amf", ""))
		sameCluster := s.accept(asyncInstall("a", "upf", ""))
		otherCluster := s.accept(asyncInstall("b", "amf", ""))
		overTheTotal := s.accept(asyncInstall("c", "amf", ""))
		require.Equal(t, stateRunning, s.state(first))
		require.Equal(t, statePending, s.state(sameCluster))
		require.Equal(t, stateRunning, s.state(otherCluster))
		require.Equal(t, statePending, s.state(overTheTotal))

		s.onlyCall(first).finish(nil)
		require.Equal(t, stateRunning, s.state(overTheTotal), "the cluster with less work goes first")
		require.Equal(t, statePending, s.state(sameCluster))
		s.onlyCall(otherCluster).finish(nil)
		require.Equal(t, stateRunning, s.state(sameCluster))
	})
}

func TestWaitingOperationFreesItsWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startWithWorkers(t, 1)
		waiting := s.onlyCall(s.accept(asyncInstall("edge", "amf", "")))
		second := s.accept(asyncInstall("edge", "upf", ""))
		third := s.accept(asyncInstall("edge", "smf", ""))

		endOuterWait, endInnerWait := waiting.run.ReleaseSlot(), waiting.run.ReleaseSlot()
		require.Equal(t, stateRunning, s.state(second))
		require.Equal(t, statePending, s.state(third), "overlapping waits free one worker")

		// The only worker is busy, so these calls would block if they had to queue.
		endInnerWait()
		endOuterWait()
		s.onlyCall(second).finish(nil)
		require.Equal(t, statePending, s.state(third), "the first operation has a worker again")
		waiting.finish(nil)
		require.Equal(t, stateRunning, s.state(third))
	})
}

func TestOperationThatAwaitsAnAnswerLendsItsWorkerToOtherClusters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startWithWorkers(t, 1)
		stalled := s.onlyCall(s.accept(asyncInstall("dead", "amf", "")))
		sameCluster, otherCluster := s.accept(asyncInstall("dead", "upf", "")), s.accept(asyncInstall("healthy", "amf", ""))
		require.Equal(t, statePending, s.state(otherCluster))

		answered := stalled.run.AwaitCluster()
		s.onlyCall(otherCluster).finish(nil)
		require.Equal(t, statePending, s.state(sameCluster))
		answered()
		stalled.finish(nil)
		require.Equal(t, stateRunning, s.state(sameCluster))
	})
}

func TestClusterStartsMoreOperationsOnlyAfterItHasAnswered(t *testing.T) {
	for reason, startsMore := range map[kdu.Reason]bool{kdu.ClusterUnreachable: false, kdu.Stuck: true} {
		synctest.Test(t, func(t *testing.T) {
			settings := testSettings()
			settings.Workers = quota.Quota{Total: 4, PerCluster: 4}
			s := newServer(t, settings).start()
			for _, dead := range []string{"w", "x", "y", "z"} {
				s.onlyCall(s.accept(asyncInstall(dead, "amf", ""))).run.AwaitCluster()
			}
			var ids []kdu.OperationID
			for _, name := range []string{"a", "b", "c", "d"} {
				ids = append(ids, s.accept(asyncInstall("edge", name, "")))
			}
			answered := s.onlyCall(ids[0]).run.AwaitCluster()
			s.onlyCall(ids[1]).run.AwaitCluster()
			require.Equal(t, statePending, s.state(ids[2]))

			answered()
			s.onlyCall(ids[0]).finish(kdu.Errorf(reason, "failed"))
			s.onlyCall(ids[2]).run.AwaitCluster()
			require.Equal(t, startsMore, s.state(ids[3]) == stateRunning, reason)
		})
	}
}

func TestCancelReachesAnOperationOnAnotherServer(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		id := s.accept(asyncInstall("edge", "amf", ""))
		record, err := s.startReplica().runner.Cancel(t.Context(), id, false)
		require.NoError(t, err)
		require.True(t, record.GetOperation().GetCancelRequested())

		advance(500 * time.Millisecond)
		require.False(t, s.onlyCall(id).run.SkipUndo())
		require.Equal(t, stateCancelled, s.state(id))
		requireReason(t, kdu.OperationError(s.stored(id).GetOperation()), kdu.Cancelled)
	})
}

func TestCancelCanRuleOutTheUndo(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		id := s.accept(asyncInstall("edge", "amf", ""))
		_, err := s.runner.Cancel(t.Context(), id, true)
		require.NoError(t, err)
		advance(500 * time.Millisecond)
		require.Error(t, s.onlyCall(id).ctx.Err())
		require.True(t, s.onlyCall(id).run.SkipUndo())
		require.False(t, s.onlyCall(id).run.Abandoned())
	})
}

func TestCancelDoesNotWaitForAWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startWithWorkers(t, 1)
		s.accept(asyncInstall("edge", "amf", ""))
		queued := s.accept(asyncInstall("edge", "upf", ""))
		next := s.accept(asyncInstall("edge", "smf", ""))
		_, err := s.runner.Cancel(t.Context(), queued, false)
		require.NoError(t, err)
		advance(500 * time.Millisecond)
		require.Equal(t, stateCancelled, s.state(queued))
		require.Equal(t, statePending, s.state(next), "the only worker is still busy")
	})
}

func TestCancelLeavesAnEndedOperationAlone(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		id := s.accept(asyncInstall("edge", "amf", ""))
		s.onlyCall(id).finish(nil)
		record, err := s.runner.Cancel(t.Context(), id, false)
		require.NoError(t, err)
		require.Equal(t, stateSucceeded, record.GetOperation().GetState())
		require.False(t, record.GetOperation().GetCancelRequested())

		_, err = s.runner.Cancel(t.Context(), "unknown", false)
		requireReason(t, err, kdu.OperationNotFound)
	})
}

func TestOperationRenewsItsLeaseUntilItsDeadline(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		id := s.accept(asyncInstall("edge", "amf", ""))
		replica := s.startReplica()
		advance(testTimeout - time.Millisecond)
		require.NoError(t, s.onlyCall(id).ctx.Err())
		require.Empty(t, replica.callsFor(id))

		advance(time.Millisecond)
		require.Equal(t, stateFailed, s.state(id))
		requireReason(t, kdu.OperationError(s.stored(id).GetOperation()), kdu.Timeout)
	})
}

func TestInternalErrorsAndPanicsAreNotShownToCallers(t *testing.T) {
	for name, test := range map[string]struct {
		exit          func() error
		needsRecovery bool
	}{
		"error": {exit: func() error { return errors.New("hunter2") }},
		"panic": {exit: func() error { panic("hunter2") }, needsRecovery: true},
	} {
		t.Run(name, func(t *testing.T) {
			withServer(t, func(t *testing.T, s *testServer) {
				id := s.accept(asyncInstall("edge", "amf", ""))
				s.onlyCall(id).exit <- test.exit

				record := s.stored(id)
				require.Contains(t, requireReason(t, kdu.OperationError(record.GetOperation()), kdu.Internal).Message, string(id))
				require.NotContains(t, record.String(), "hunter2")
				require.Equal(t, test.needsRecovery, record.GetUnsettled())
				s.accept(asyncInstall("edge", "amf", ""))
			})
		})
	}
}

func TestEndedOperationIsRemovedAfterItsRetention(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		id := s.accept(asyncInstall("edge", "amf", "r1"))
		advance(testRetention / 2)
		s.onlyCall(id).finish(nil)
		advance(testRetention)
		require.Equal(t, id, s.accept(asyncInstall("edge", "amf", "r1")), "retention counts from the end")

		advance(testRetention / 4)
		_, err := s.store.Operation(t.Context(), id)
		requireReason(t, err, kdu.OperationNotFound)
		require.NotEqual(t, id, s.accept(asyncInstall("edge", "amf", "r1")))
	})
}

func TestWatchersSeeEverySaveUntilTheEnd(t *testing.T) {
	for _, name := range []string{"same server", "another server"} {
		t.Run(name, func(t *testing.T) {
			withServer(t, func(t *testing.T, s *testServer) {
				id := s.accept(asyncInstall("edge", "amf", ""))
				watched, delay := s, time.Duration(0)
				if name == "another server" {
					watched, delay = s.startReplica(), 500*time.Millisecond
				}
				lastEvents := map[string]bool{}
				result := make(chan error)
				go func() {
					result <- watched.runner.Watch(t.Context(), id, func(record *recordv1.Operation) error {
						lastEvents[record.GetEvents()[len(record.GetEvents())-1].GetMessage()] = true
						return nil
					})
				}()
				call := s.onlyCall(id)
				require.NoError(t, call.run.Checkpoint("applying"))
				advance(delay)
				call.finish(nil)
				require.NoError(t, <-result)
				require.Equal(t, map[string]bool{"started": true, "applying": true, "succeeded": true}, lastEvents)
			})
		})
	}
}

func TestWarningsAreUniqueAndBounded(t *testing.T) {
	withServer(t, func(t *testing.T, s *testServer) {
		id := s.accept(asyncInstall("edge", "amf", ""))
		call := s.onlyCall(id)
		call.run.Warn("first", "first", strings.Repeat("x", 2*maxTextBytes))
		for i := range 2 * maxWarnings {
			call.run.Warn(fmt.Sprint("warning ", i))
		}
		call.finish(nil)

		warnings := s.stored(id).GetOperation().GetWarnings()
		require.Len(t, warnings, maxWarnings+1)
		require.Contains(t, warnings[1], "[...]")
		require.LessOrEqual(t, len(warnings[1]), maxTextBytes)
		require.Contains(t, warnings[maxWarnings], "more warnings")
	})
}

func TestOldestEventsAreDroppedAndTheRestKeepTheirNumbers(t *testing.T) {
	record := &recordv1.Operation{}
	for i := range maxEvents + 5 {
		addEvent(record, fmt.Sprint("event ", i+1), nil)
	}
	require.Len(t, record.GetEvents(), maxEvents)
	require.Equal(t, "event 6", record.GetEvents()[0].GetMessage())
	require.EqualValues(t, 6, record.GetEvents()[0].GetNumber())
}
