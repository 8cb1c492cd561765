package worker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/memory"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The test binary is also the worker.
func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == Command {
		Serve(getPID, getEnviron, echo, ask, misbehave, digest)
	}
	goleak.VerifyTestMain(m)
}

var getPID = Task[bool, int]{Name: "pid", Run: func(Env, bool) (int, error) { return os.Getpid(), nil }}

var getEnviron = Task[bool, []string]{Name: "environ", Run: func(Env, bool) ([]string, error) { return os.Environ(), nil }}

type chartMessage = Message[*kdumgrv1.Chart]

var echo = Task[chartMessage, chartMessage]{Name: "echo", Run: func(_ Env, in chartMessage) (chartMessage, error) {
	fmt.Println("a library prints to stdout")
	return in, nil
}}

// ask returns the server's answers to the questions, joined.
var ask = Task[[]string, string]{Name: "ask", Run: func(env Env, questions []string) (answers string, _ error) {
	for _, question := range questions {
		answers += string(env.Ask(question))
	}
	return answers, nil
}}

var digest = Task[*kdu.Blob, kdu.Digest]{Name: "digest", Run: func(_ Env, blob *kdu.Blob) (kdu.Digest, error) {
	content, err := blob.ReadAll(context.Background())
	return kdu.DigestOf(content), err
}}

func recurse(depth int) int {
	if depth < 0 {
		return 0
	}
	return recurse(depth+1) + 1
}

func allocate(size kdu.Bytes) []byte { return make([]byte, size) }

var misbehave = Task[string, bool]{Name: "misbehave", Run: func(env Env, how string) (bool, error) {
	switch how {
	case "api error":
		return false, kdu.FieldErrorf(kdu.InvalidValues, "values[0]", "is wrong")
	case "plain error":
		return false, errors.New("plain")
	case "panic":
		panic("hunter2")
	case "recurse":
		return recurse(0) > 0, nil
	case "allocate":
		held := allocate(256 * kdu.MiB)
		time.Sleep(time.Hour)
		runtime.KeepAlive(held)
	case "grow":
		runtime.KeepAlive(allocate(256 * kdu.MiB))
	case "hold":
		held := allocate(256 * kdu.MiB)
		time.Sleep(time.Second / 2)
		runtime.KeepAlive(held)
	case "get killed":
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		time.Sleep(time.Hour)
	case "ask, then hang":
		env.Ask("started")
		time.Sleep(time.Hour)
	case "hang":
		time.Sleep(time.Hour)
	}
	return true, nil
}}

func newTestPool(t *testing.T, size int, limits kdu.Limits) *Pool {
	pool := NewPool(size, limits)
	t.Cleanup(pool.Close)
	return pool
}

func workerPID(t *testing.T, pool *Pool) int {
	t.Helper()
	pid, err := getPID.Do(t.Context(), pool, Call{}, true)
	require.NoError(t, err)
	return pid
}

func requireGone(t *testing.T, pid int) {
	t.Helper()
	require.ErrorIs(t, syscall.Kill(pid, 0), syscall.ESRCH)
}

func TestTasksShareOneChildProcessUntilClose(t *testing.T) {
	pool := newTestPool(t, 2, kdu.DefaultLimits())
	pid := workerPID(t, pool)
	require.NotEqual(t, os.Getpid(), pid)
	require.Equal(t, pid, workerPID(t, pool))
	pool.Close()
	requireGone(t, pid)
}

func TestWorkerHasAnEmptyEnvironment(t *testing.T) {
	t.Setenv("KDUMGR_TOKEN", "hunter2")
	environ, err := getEnviron.Do(t.Context(), newTestPool(t, 1, kdu.DefaultLimits()), Call{}, true)
	require.NoError(t, err)
	require.Empty(t, environ)
}

func TestProtobufMessageSurvivesATaskThatPrints(t *testing.T) {
	sent := &kdumgrv1.Chart{Source: &kdumgrv1.Chart_Ref{Ref: "site/amf"}}
	received, err := echo.Do(t.Context(), newTestPool(t, 1, kdu.DefaultLimits()), Call{}, Wrap(sent))
	require.NoError(t, err)
	require.Equal(t, "site/amf", received.M.GetRef())
}

func TestTaskErrorKeepsItsReasonAndTheWorker(t *testing.T) {
	pool := newTestPool(t, 1, kdu.DefaultLimits())
	pid := workerPID(t, pool)
	_, err := misbehave.Do(t.Context(), pool, Call{}, "api error")
	require.Equal(t, &kdu.Error{Reason: kdu.InvalidValues, Field: "values[0]", Message: "values[0]: is wrong"}, err)
	_, err = misbehave.Do(t.Context(), pool, Call{}, "plain error")
	require.Equal(t, &kdu.Error{Reason: kdu.Internal, Message: "plain"}, err)
	require.Equal(t, pid, workerPID(t, pool))
}

func TestRunawayTaskFailsAndItsWorkerIsReplaced(t *testing.T) {
	for how, test := range map[string]struct {
		timeLimit time.Duration
		reason    kdu.Reason
		message   string
	}{
		"hang":       {20 * time.Millisecond, kdu.LimitExceeded, "--max-render-time"},
		"allocate":   {time.Minute, kdu.LimitExceeded, "64MiB (the server's --max-render-memory)"},
		"recurse":    {time.Minute, kdu.LimitExceeded, "64MiB (the server's --max-render-memory)"},
		"panic":      {time.Minute, kdu.InvalidChart, "crashed"},
		"get killed": {time.Minute, kdu.LimitExceeded, "killed three times"},
	} {
		t.Run(how, func(t *testing.T) {
			limits := kdu.DefaultLimits()
			limits.RenderMemory.Max = 64 * kdu.MiB
			pool := newTestPool(t, 1, limits)
			pid := workerPID(t, pool)

			call := Call{Doing: "rendering the chart", Time: kdu.Limit[time.Duration]{Max: test.timeLimit, Flag: "max-render-time"}}
			_, err := misbehave.Do(t.Context(), pool, call, how)
			require.ErrorContains(t, err, test.message)
			require.ErrorContains(t, err, "rendering the chart")
			require.NotContains(t, err.Error(), "hunter2")
			require.Equal(t, test.reason, kdu.AsError(err).Reason)
			requireGone(t, pid)
			require.NotEqual(t, pid, workerPID(t, pool))
		})
	}
}

func TestWorkerThatHoldsMuchMemoryIsNotReused(t *testing.T) {
	limits := kdu.DefaultLimits()
	limits.RenderMemory.Max = 64 * kdu.MiB
	pool := newTestPool(t, 1, limits)
	pid := workerPID(t, pool)
	_, err := misbehave.Do(t.Context(), pool, Call{Memory: 1024 * kdu.MiB}, "grow")
	require.NoError(t, err)
	requireGone(t, pid)
}

func TestTaskIsRetriedIfTheIdleWorkerWasKilled(t *testing.T) {
	pool := newTestPool(t, 1, kdu.DefaultLimits())
	pid := workerPID(t, pool)
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	require.NotEqual(t, pid, workerPID(t, pool))
}

// These signals reach the whole process group, and a server that is shutting down still needs its workers.
func TestWorkerIgnoresShutdownSignals(t *testing.T) {
	pool := newTestPool(t, 1, kdu.DefaultLimits())
	pid := workerPID(t, pool)
	require.NoError(t, syscall.Kill(pid, syscall.SIGTERM))
	require.NoError(t, syscall.Kill(pid, syscall.SIGINT))
	require.Equal(t, pid, workerPID(t, pool))
}

func TestCancellationKillsTheWorker(t *testing.T) {
	pool := newTestPool(t, 1, kdu.DefaultLimits())
	pid := workerPID(t, pool)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := misbehave.Do(ctx, pool, Call{Answer: func(string) ([]byte, error) {
		cancel()
		return nil, nil
	}}, "ask, then hang")
	require.ErrorIs(t, err, context.Canceled)
	requireGone(t, pid)
}

func TestEachQuestionIsAnsweredOnce(t *testing.T) {
	var asked []string
	answers, err := ask.Do(t.Context(), newTestPool(t, 1, kdu.DefaultLimits()), Call{Answer: func(question string) ([]byte, error) {
		asked = append(asked, question)
		return []byte("<" + question + ">"), nil
	}}, []string{"a", "b", "a"})
	require.NoError(t, err)
	require.Equal(t, "<a><b><a>", answers)
	require.Equal(t, []string{"a", "b"}, asked)
}

func TestSlowAnswerFreesTheWorkerAndRestartsTheTask(t *testing.T) {
	pool := newTestPool(t, 1, kdu.DefaultLimits())
	// The task gives way because another needs its process, and not after a time.
	pool.answerTimeout = time.Hour
	first := workerPID(t, pool)
	asked := 0
	answers, err := ask.Do(t.Context(), pool, Call{Answer: func(string) ([]byte, error) {
		asked++
		// This task can run only once the waiting task has given up the pool's one slot.
		pid, err := getPID.Do(t.Context(), pool, Call{}, true)
		assert.Equal(t, first, pid, "the process is reused")
		return []byte("late"), err
	}}, []string{"a"})
	require.NoError(t, err)
	require.Equal(t, "late", answers)
	require.Equal(t, 1, asked)
}

func TestFailedAnswerFailsTheTask(t *testing.T) {
	pool, unreachable := newTestPool(t, 1, kdu.DefaultLimits()), errors.New("the cluster is unreachable")
	_, err := ask.Do(t.Context(), pool, Call{Answer: func(string) ([]byte, error) { return nil, unreachable }}, []string{"a"})
	require.ErrorIs(t, err, unreachable)
	workerPID(t, pool)
}

func TestPoolOfOneRunsConcurrentTasksInOneWorker(t *testing.T) {
	pool := newTestPool(t, 1, kdu.DefaultLimits())
	first := workerPID(t, pool)
	var tasks sync.WaitGroup
	for range 8 {
		tasks.Go(func() {
			pid, err := getPID.Do(t.Context(), pool, Call{}, true)
			if assert.NoError(t, err) {
				assert.Equal(t, first, pid)
			}
		})
	}
	tasks.Wait()
}

func TestBlobReachesTheWorkerInChunks(t *testing.T) {
	pool := newTestPool(t, 1, kdu.DefaultLimits())
	for _, size := range []kdu.Bytes{0, 1, chunkSize, 2*chunkSize + 1} {
		content := make([]byte, size)
		_, _ = rand.Read(content)
		got, err := digest.Do(t.Context(), pool, Call{}, kdu.BlobOf(content))
		require.NoError(t, err)
		require.Equal(t, kdu.DigestOf(content), got)
	}
}

func TestTaskThatNeedsMuchMemoryWaitsForTheBudgetAndOthersDoNot(t *testing.T) {
	pool, budget := newTestPool(t, 1, kdu.DefaultLimits()), memory.NewPool(64*kdu.MiB)
	pool.Share(budget, nil)
	other := budget.NewReservation()
	require.NoError(t, other.Add(t.Context(), 2*kdu.MiB))
	first := workerPID(t, pool)
	done := make(chan error, 1)
	go func() {
		_, err := misbehave.Do(t.Context(), pool, Call{}, "hold")
		done <- err
	}()
	require.Eventually(t, func() bool { return syscall.Kill(first, 0) != nil }, time.Minute, 10*time.Millisecond)
	workerPID(t, pool)
	require.Empty(t, done)
	other.Release()
	require.NoError(t, <-done)
}
