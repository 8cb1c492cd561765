package group

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

var (
	errHook      = kdu.Errorf(kdu.HookFailed, "the hook failed")
	errCancelled = kdu.Errorf(kdu.Cancelled, "cancelled")
)

func TestAdvanceStartsAndSkipsTasks(t *testing.T) {
	for name, test := range map[string]struct {
		maxParallel, maxFailures int
		// dependency has the index of a task's dependency.
		dependency       map[int]int
		stop             error
		before, want     []State
		started, skipped int
	}{
		"up to MaxParallel": {
			maxParallel: 2, before: []State{Running, Pending, Pending}, want: []State{Running, Running, Pending}, started: 1,
		},
		"a task that waits for a dependency holds no place": {
			maxParallel: 2, dependency: map[int]int{1: 0},
			before: []State{Pending, Pending, Pending}, want: []State{Running, Pending, Running}, started: 2,
		},
		"after its dependency": {
			maxParallel: 1, dependency: map[int]int{1: 0}, before: []State{Succeeded, Pending}, want: []State{Succeeded, Running}, started: 1,
		},
		"a failure skips all its dependants and no other task": {
			maxParallel: 8, dependency: map[int]int{1: 0, 2: 1},
			before: []State{Failed, Pending, Pending, Pending}, want: []State{Failed, Skipped, Skipped, Running}, started: 1, skipped: 2,
		},
		"a cancelled task skips its dependants and spends no budget": {
			maxParallel: 8, maxFailures: 1, dependency: map[int]int{1: 0},
			before: []State{Cancelled, Pending, Pending}, want: []State{Cancelled, Skipped, Running}, started: 1, skipped: 1,
		},
		"below MaxFailures": {
			maxParallel: 8, maxFailures: 2, before: []State{Failed, Pending}, want: []State{Failed, Running}, started: 1,
		},
		"at MaxFailures running tasks go on": {
			maxParallel: 8, maxFailures: 1, before: []State{Failed, Running, Pending}, want: []State{Failed, Running, Skipped}, skipped: 1,
		},
		"a stop skips what has not started": {
			maxParallel: 8, stop: errCancelled, before: []State{Running, Pending}, want: []State{Running, Skipped}, skipped: 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			var tasks []*Task
			for _, state := range test.before {
				tasks = append(tasks, &Task{State: state})
			}
			for dependant, dependency := range test.dependency {
				tasks[dependant].DependsOn = []*Task{tasks[dependency]}
			}
			started, skipped := Group{MaxParallel: test.maxParallel, MaxFailures: test.maxFailures}.advance(tasks, test.stop)
			require.Equal(t, test.want, statesOf(tasks))
			require.Len(t, started, test.started)
			require.Len(t, skipped, test.skipped)
		})
	}
}

func TestChildStartsAsSoonAsItsDependenciesAndAPlaceAreReady(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.group.MaxParallel = 2
		slow, db := f.addTask("slow"), f.addTask("db")
		f.addTask("api", db)
		f.addTask("ui", db)
		f.addTask("last", slow, db)
		f.start()

		f.requireRunning("slow", "db")
		f.finish("db", nil)
		f.requireRunning("slow", "api")
		f.finish("api", nil)
		f.finish("ui", nil)
		f.requireRunning("slow")
		f.finish("slow", nil)
		f.finish("last", nil)

		require.NoError(t, f.result())
		require.Equal(t, []State{Succeeded, Succeeded, Succeeded, Succeeded, Succeeded}, statesOf(f.tasks))
		require.Equal(t, "db", db.Record.GetOperation().GetName())
		require.EqualValues(t, db.ID, db.Record.GetOperation().GetId())
	})
}

func TestTasksSayWhyTheyDidNotSucceed(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.group.MaxParallel, f.group.MaxFailures = 1, 2
		db := f.addTask("db")
		api, gone := f.addTask("api", db), f.addTask("gone")
		gone.Tolerated = kdu.ClusterNotFound
		refused, late := f.addTask("refused", gone), f.addTask("late")
		refused.Submit = func(context.Context) (kdu.OperationID, error) { return "", errHook }
		f.start()
		f.finish("db", errHook)
		f.finish("gone", kdu.Errorf(kdu.ClusterNotFound, "no such cluster"))

		require.NoError(t, f.result())
		require.Equal(t, []State{Failed, Skipped, Succeeded, Failed, Skipped}, statesOf(f.tasks))
		require.Equal(t, &kdu.Error{Reason: kdu.HookFailed, Message: "the hook failed", OperationID: db.ID}, db.Err)
		require.Equal(t, &DependencyError{Dependency: db}, api.Err)
		require.True(t, kdu.Is(gone.Err, kdu.ClusterNotFound))
		require.ErrorIs(t, refused.Err, errHook)
		require.Nil(t, refused.Record)
		require.ErrorIs(t, late.Err, ErrTooManyFailures)
	})
}

func TestProgressIsReportedInOrder(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		db := f.addTask("db")
		f.addTask("api", db)
		var got []string
		f.group.OnProgress = func(p Progress) error {
			switch {
			case p.Task == nil:
				got = append(got, "starting "+p.Started[0].Name)
			case p.Waiting != nil:
				got = append(got, "waiting for "+p.Waiting.GetAwaited()[0].GetName())
			case p.Task.Unfinished():
				got = append(got, fmt.Sprint("has an id: ", p.Task.ID != ""))
			default:
				got = append(got, "ended, skipping "+p.Skipped[0].Name)
			}
			return nil
		}
		f.start()
		for _, message := range []string{"waiting", "waiting"} {
			require.NoError(t, f.child("db").run.Checkpoint(message, &kdumgrv1.Resource{Name: "db-0"}))
		}
		require.NoError(t, f.child("db").run.Checkpoint("an event that awaits nothing"))
		f.finish("db", errHook)

		require.NoError(t, f.result())
		require.Equal(t, []string{"starting db", "has an id: true", "waiting for db-0", "ended, skipping api"}, got)
	})
}

func TestNoChildIsSubmittedThatTheParentCouldNotRecord(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.addTask("db")
		errSave := errors.New("cannot save")
		f.group.OnProgress = func(Progress) error { return errSave }
		f.start()
		require.ErrorIs(t, f.result(), errSave)
		f.requireRunning()
	})
}

func TestSubmitIsRetriedAsSubmitTimeoutSays(t *testing.T) {
	for name, test := range map[string]struct {
		reason  kdu.Reason
		timeout time.Duration
		want    State
	}{
		"busy for a while":                     {kdu.Busy, 20 * time.Second, Succeeded},
		"queue is full for a while":            {kdu.QueueFull, 20 * time.Second, Succeeded},
		"busy for too long":                    {kdu.Busy, time.Second, Failed},
		"store is down beyond the timeout":     {kdu.StoreUnavailable, time.Second, Succeeded},
		"another error":                        {kdu.InvalidValues, 20 * time.Second, Failed},
		"busy, without a timeout":              {kdu.Busy, 0, Failed},
		"store is down, and there is no retry": {kdu.StoreUnavailable, 0, Failed},
	} {
		t.Run(name, func(t *testing.T) {
			withFixture(t, func(t *testing.T, f *fixture) {
				task := f.addTask("db")
				submit, recovers := task.Submit, time.Now().Add(10*time.Second)
				task.SubmitTimeout = test.timeout
				task.Submit = func(ctx context.Context) (kdu.OperationID, error) {
					if time.Now().Before(recovers) {
						return "", kdu.Errorf(test.reason, "not now")
					}
					return submit(ctx)
				}
				f.start()
				sleep(15 * time.Second)
				if test.want == Succeeded {
					f.finish("db", nil)
				}
				require.NoError(t, f.result())
				require.Equal(t, test.want, task.State)
				require.Equal(t, test.want == Failed, kdu.Is(task.Err, test.reason))
			})
		})
	}
}

func TestCancelledParentCancelsItsChildrenAndWaitsForThem(t *testing.T) {
	for _, skipUndo := range []bool{false, true} {
		withFixture(t, func(t *testing.T, f *fixture) {
			_, err := f.submit(t.Context(), childSpec("busy"), "somebody else")
			require.NoError(t, err)
			api := f.addTask("api", f.addTask("db"))
			f.addTask("busy").SubmitTimeout = time.Hour
			f.start()
			f.cancelParent(skipUndo)

			db := f.child("db")
			require.True(t, kdu.Is(context.Cause(db.ctx), kdu.Cancelled))
			require.Equal(t, skipUndo, db.run.SkipUndo())
			require.NoError(t, f.child("busy").ctx.Err(), "this operation is not the parent's child")
			require.False(t, f.hasReturned())

			f.finish("db", errCancelled)
			require.NoError(t, f.result())
			require.Equal(t, []State{Cancelled, Skipped, Cancelled}, statesOf(f.tasks))
			require.True(t, kdu.Is(api.Err, kdu.Cancelled))
		})
	}
}

func TestParentThatTimesOutCancelsItsChildren(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		api := f.addTask("api", f.addTask("db"))
		f.start()
		sleep(parentTimeout + time.Second)
		require.Error(t, f.child("db").ctx.Err())

		f.finish("db", nil)
		require.NoError(t, f.result())
		require.Equal(t, []State{Succeeded, Skipped}, statesOf(f.tasks))
		require.True(t, kdu.Is(api.Err, kdu.Timeout))
	})
}

func TestLeaveChildrenReturnsAtOnceAndStartsNoMore(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.group.MaxParallel, f.group.OnStop = 1, LeaveChildren
		f.addTask("db")
		f.addTask("api")
		f.start()
		f.cancelParent(false)

		require.ErrorIs(t, f.result(), context.Canceled)
		require.NoError(t, f.child("db").ctx.Err())
		f.finish("db", nil)
		f.requireRunning()
	})
}

func TestLostLeaseSuspendsTheParentAndLeavesItsChildren(t *testing.T) {
	for _, policy := range []StopPolicy{CancelChildren, LeaveChildren} {
		withFixture(t, func(t *testing.T, f *fixture) {
			f.group.OnStop = policy
			db := f.addTask("db")
			leases := make(chan *lease.Lease, 1)
			submit := db.Submit
			db.Submit = func(ctx context.Context) (kdu.OperationID, error) {
				leases <- lease.FromContext(ctx)
				return submit(ctx)
			}
			f.start()
			(<-leases).GiveUp()

			require.ErrorIs(t, f.result(), kdu.ErrSuspended)
			require.Equal(t, Running, db.State)
			record, err := f.store.Operation(t.Context(), db.ID)
			require.NoError(t, err)
			require.False(t, record.GetOperation().GetCancelRequested())
		})
	}
}

func TestResumedParentFindsItsChildren(t *testing.T) {
	for name, restoresTasks := range map[string]bool{"by their recorded states": true, "by submitting them again": false} {
		t.Run(name, func(t *testing.T) {
			withFixture(t, func(t *testing.T, first *fixture) {
				addTasks := func(f *fixture) { f.addTask("ui", f.addTask("api", f.addTask("db"))) }
				addTasks(first)
				first.start()
				first.finish("db", nil)
				first.runner.Close()
				require.ErrorIs(t, first.result(), kdu.ErrSuspended)

				second := newFixture(t, first.store)
				addTasks(second)
				if restoresTasks {
					for i, task := range second.tasks[:2] {
						task.State, task.ID, task.Submit = first.tasks[i].State, first.tasks[i].ID, nil
					}
				}
				second.runner.Start()
				synctest.Wait()
				require.NoError(t, second.child("api").ctx.Err())
				second.finish("api", nil)
				sleep(time.Second)
				second.finish("ui", nil)

				require.NoError(t, second.result())
				require.Equal(t, []State{Succeeded, Succeeded, Succeeded}, statesOf(second.tasks))
				children, err := first.store.Operations(t.Context(), store.OperationFilter{Kind: childKind}, store.Page{Limit: 10})
				require.NoError(t, err)
				require.Len(t, children, 3)
			})
		})
	}
}
