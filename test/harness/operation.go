package harness

import (
	"context"
	"io"
	"strings"

	"github.com/stretchr/testify/require"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Operation calls GetOperation.
func (f *Fixture) Operation(id string) *kdumgrv1.Operation {
	f.Helper()
	resp, err := f.Server.GetOperation(f.Ctx, &kdumgrv1.GetOperationRequest{OperationId: id})
	require.NoError(f, err)
	return resp.GetOperation()
}

// AwaitEnd waits for an operation to end, and returns the operation.
func (f *Fixture) AwaitEnd(id string) (op *kdumgrv1.Operation) {
	f.Helper()
	f.Eventually("the operation has ended", func() bool {
		op = f.Operation(id)
		return op.GetEndTime() != nil
	})
	return op
}

// AwaitSuccess waits for an operation to end, and requires that it has succeeded.
func (f *Fixture) AwaitSuccess(id string) {
	f.Helper()
	op := f.AwaitEnd(id)
	require.Equal(f, kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED, op.GetState(), op.GetError())
}

// Cancel calls CancelOperation.
func (f *Fixture) Cancel(id string, skipUndo bool) *kdumgrv1.Operation {
	f.Helper()
	resp, err := f.Server.CancelOperation(f.Ctx, &kdumgrv1.CancelOperationRequest{OperationId: id, SkipUndo: skipUndo})
	require.NoError(f, err)
	return resp.GetOperation()
}

// Events waits for an operation to end, and returns its events that are numbered above after.
func (f *Fixture) Events(id string, after int32) (events []*kdumgrv1.OperationEvent) {
	f.Helper()
	stream, err := f.Server.WatchOperation(f.Ctx, &kdumgrv1.WatchOperationRequest{OperationId: id, AfterEvent: after})
	require.NoError(f, err)
	for {
		resp, err := stream.Recv()
		require.NoError(f, err)
		if resp.GetEvent() != nil {
			events = append(events, resp.GetEvent())
		}
		if resp.GetOperation().GetEndTime() != nil {
			require.ErrorIs(f, ErrOf(stream.Recv()), io.EOF)
			return events
		}
	}
}

// AwaitEvent returns the first event that is numbered above after and contains the text.
func (f *Fixture) AwaitEvent(id string, after int32, text string) *kdumgrv1.OperationEvent {
	f.Helper()
	ctx, cancel := context.WithTimeout(f.Ctx, WaitTimeout)
	defer cancel()
	stream, err := f.Server.WatchOperation(ctx, &kdumgrv1.WatchOperationRequest{OperationId: id, AfterEvent: after})
	require.NoError(f, err)
	for {
		resp, err := stream.Recv()
		require.NoError(f, err, "no event has %q", text)
		if strings.Contains(resp.GetEvent().GetMessage(), text) {
			return resp.GetEvent()
		}
	}
}
