package timing

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// Nothing tells "never" from the default of two minutes until those minutes have passed. So the test waits them out,
// which takes no processor time. A second install, which leaves stuck_after unset, shows that the wait was long enough.
func TestStuckAfterZeroMeansNever(t *testing.T) {
	f := NewSerialFixture(t)
	archive := f.ChartOf(Deployment)
	// start returns once the install's pod is stuck. The function that it returns repeats the request, which waits for the outcome.
	start := func(f *Fixture, opts ...Option) (outcome func() error) {
		opts = append(opts, Set("tag=missing"), Timeout(140*time.Second), RequestID(f.Namespace))
		f.AwaitEvent(f.Install(archive, append(opts, Async)...).GetOperation().GetId(), 0, "ImagePullBackOff")
		return func() error { return ErrOf(f.TryInstall(archive, opts...)) }
	}
	never := start(f, StuckAfter(0))
	byDefault := start(f.InNamespace(f.Namespace + "-default"))
	t.Parallel()

	stuck := f.RequireError(byDefault(), codes.FailedPrecondition, kdu.Stuck, "ImagePullBackOff")
	timedOut := f.RequireError(never(), codes.DeadlineExceeded, kdu.Timeout, "ImagePullBackOff")
	require.Less(t, f.Operation(stuck.OperationID).GetEndTime().AsTime(), f.Operation(timedOut.OperationID).GetEndTime().AsTime(),
		"the first install was stuck earlier, and must still have been waiting when the second gave up")
}
