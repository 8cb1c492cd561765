package stack

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

type outcomes = []kdumgrv1.AppOutcome

// tasksWith returns tasks named a, b, c and so on. after has the index of a task's dependency.
func tasksWith(states outcomes, after map[int]int) (tasks []*task) {
	for i, outcome := range states {
		t := &task{app: &kdumgrv1.StackApp{Name: string(rune('a' + i)), Outcome: outcome}}
		if dependency, ok := after[i]; ok {
			t.after = []*task{tasks[dependency]}
		}
		tasks = append(tasks, t)
	}
	return tasks
}

func TestAdvanceStartsAndSkipsTasks(t *testing.T) {
	for name, test := range map[string]struct {
		width, maxFailures int
		after              map[int]int
		stop               error
		before, want       outcomes
		started            []string
	}{
		"up to the width": {
			width: 2, before: outcomes{running, pending, pending}, want: outcomes{running, running, pending}, started: []string{"b"},
		},
		"a waiting task holds no place": {
			width: 2, after: map[int]int{1: 0},
			before: outcomes{pending, pending, pending}, want: outcomes{running, pending, running}, started: []string{"a", "c"},
		},
		"an unchanged dependency has succeeded": {
			width: 1, after: map[int]int{1: 0}, before: outcomes{unchanged, pending}, want: outcomes{unchanged, running}, started: []string{"b"},
		},
		"a failure skips all its dependants and no other task": {
			width: 8, after: map[int]int{1: 0, 2: 1},
			before: outcomes{failed, pending, pending, pending}, want: outcomes{failed, skipped, skipped, running}, started: []string{"d"},
		},
		"a cancelled task skips its dependants and spends no budget": {
			width: 8, maxFailures: 1, after: map[int]int{1: 0},
			before: outcomes{cancelled, pending, pending}, want: outcomes{cancelled, skipped, running}, started: []string{"c"},
		},
		"below max_failures": {
			width: 8, maxFailures: 2, before: outcomes{failed, pending}, want: outcomes{failed, running}, started: []string{"b"},
		},
		"at max_failures running tasks go on": {
			width: 8, maxFailures: 1, before: outcomes{failed, running, pending}, want: outcomes{failed, running, skipped},
		},
		"a stop skips what has not started": {
			width: 8, stop: kdu.Errorf(kdu.Cancelled, "stop"), before: outcomes{running, pending}, want: outcomes{running, skipped},
		},
	} {
		t.Run(name, func(t *testing.T) {
			tasks := tasksWith(test.before, test.after)
			require.Equal(t, test.started, (&work{width: test.width, maxFailures: test.maxFailures}).advance(tasks, test.stop))
			skipReason := kdu.AppFailed
			if test.stop != nil {
				skipReason = kdu.Cancelled
			}
			for i, task := range tasks {
				require.Equal(t, test.want[i], task.app.GetOutcome(), task.app.GetName())
				if test.want[i] == skipped {
					require.EqualValues(t, skipReason, task.app.GetError().GetReason())
				}
			}
		})
	}
}

func TestSummaryNamesEachCauseAndTheSkippedApps(t *testing.T) {
	require.NoError(t, summary(t.Context(), tasksWith(outcomes{installed, unchanged, removed}, nil), nil))

	tasks := tasksWith(outcomes{installed, failed, cancelled, skipped, skipped}, nil)
	tasks[1].app.Error = kdu.Errorf(kdu.HookFailed, "the hook exited").Proto()
	tasks[2].app.Error = kdu.Errorf(kdu.Cancelled, "by hand").Proto()
	err := summary(t.Context(), tasks, nil)
	require.ErrorContains(t, err, "b failed: the hook exited; c cancelled: by hand. Skipped: d, e")
	require.True(t, kdu.Is(err, kdu.AppFailed))

	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(kdu.Errorf(kdu.Cancelled, "the operation was cancelled"))
	err = summary(ctx, tasks, nil)
	require.ErrorContains(t, err, "the operation was cancelled: b failed")
	require.True(t, kdu.Is(err, kdu.Cancelled))

	noNamespace := kdu.Errorf(kdu.ClusterForbidden, "cannot create the namespace")
	require.Same(t, noNamespace, summary(t.Context(), tasks, noNamespace))
}
