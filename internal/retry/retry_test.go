package retry

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

var (
	errTemporary = errors.New("temporary")
	errPermanent = errors.New("permanent")
)

func isTemporary(err error) bool { return errors.Is(err, errTemporary) }

// flakyCall fails a number of times with errTemporary, and then returns result.
type flakyCall struct {
	failures int
	result   error
	calls    int
}

func (f *flakyCall) do(context.Context) error {
	f.calls++
	if f.calls <= f.failures {
		return errTemporary
	}
	return f.result
}

func TestPausesDoubleUpToTwoSecondsWithJitter(t *testing.T) {
	firstPauses := map[time.Duration]bool{}
	for range 100 {
		pauses := NewBackoff()
		for i, milliseconds := range []time.Duration{50, 100, 200, 400, 800, 1600, 2000, 2000} {
			bound, pause := milliseconds*time.Millisecond, pauses.NextBackOff()
			require.GreaterOrEqual(t, pause, bound/2)
			require.LessOrEqual(t, pause, bound)
			if i == 0 {
				firstPauses[pause] = true
			}
		}
	}
	require.Greater(t, len(firstPauses), 1)
}

func TestRetriesEndAtTheFirstResultThatIsNotTemporary(t *testing.T) {
	for _, result := range []error{nil, errPermanent} {
		synctest.Test(t, func(t *testing.T) {
			call, start := &flakyCall{failures: 2, result: result}, time.Now()
			require.Equal(t, result, While(t.Context(), isTemporary, call.do))
			require.Equal(t, 3, call.calls)
			require.WithinRange(t, time.Now(), start.Add(75*time.Millisecond), start.Add(150*time.Millisecond))
		})
	}
}

// The library gives up after 15 minutes by default, but an operation's timeout may be a day.
func TestRetriesLastUntilTheDeadlineAndReturnTheLastError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		call, start := &flakyCall{failures: 1_000_000}, time.Now()
		require.Equal(t, errTemporary, While(ctx, isTemporary, call.do))
		require.Equal(t, time.Hour, time.Since(start))
	})
}

func TestCancellationEndsRetriesWithTheContextsError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(time.Minute, func() { cancel(errors.New("the cause")) })
		call, start := &flakyCall{failures: 1_000_000}, time.Now()
		require.Equal(t, context.Canceled, While(ctx, isTemporary, call.do))
		require.Equal(t, time.Minute, time.Since(start))
	})
}

func TestCancelledContextStillGetsOneCallAndItsFinalResult(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for _, result := range []error{nil, errPermanent} {
		call := &flakyCall{result: result}
		require.Equal(t, result, While(ctx, isTemporary, call.do))
		require.Equal(t, 1, call.calls)
	}
}

func TestOptionsLimitTheRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		call := &flakyCall{failures: 10}
		require.Equal(t, errTemporary, While(t.Context(), isTemporary, call.do, backoff.WithMaxTries(3)))
		require.Equal(t, 3, call.calls)
	})
}

func TestOnlyAnUnavailableStoreIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		results := []error{
			fmt.Errorf("read: %w", kdu.Errorf(kdu.StoreUnavailable, "no answer")), kdu.Errorf(kdu.ClusterUnreachable, "no answer"), nil,
		}
		calls := 0
		err := WhileStoreUnavailable(t.Context(), func(context.Context) error {
			calls++
			return results[calls-1]
		})
		require.Same(t, results[1], err)
	})
}

func TestLostRacesAreRetriedWithoutAPause(t *testing.T) {
	for name, test := range map[string]struct {
		maxTries  uint
		wantCalls int
		wantErr   error
	}{
		"limited":   {maxTries: 5, wantCalls: 5, wantErr: errTemporary},
		"unlimited": {maxTries: 0, wantCalls: 101},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				call, start := &flakyCall{failures: 100}, time.Now()
				require.Equal(t, test.wantErr, Immediately(test.maxTries, isTemporary, func() error { return call.do(t.Context()) }))
				require.Equal(t, test.wantCalls, call.calls)
				require.Zero(t, time.Since(start))
			})
		})
	}
}

func TestSleepEndsEarlyWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
		defer cancel()
		start := time.Now()
		require.True(t, Sleep(ctx, time.Minute))
		require.Equal(t, time.Minute, time.Since(start))
		require.False(t, Sleep(ctx, time.Minute))
		require.Equal(t, 90*time.Second, time.Since(start))
	})
}
