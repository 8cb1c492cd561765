package kdu

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestWrappedErrorKeepsItsReasonAndGainsTheContext(t *testing.T) {
	inner := FieldErrorf(InvalidValues, "values", "bad YAML")
	wrapped := fmt.Errorf("layer 2: %w", inner)
	require.True(t, Is(wrapped, InvalidValues))
	require.False(t, Is(wrapped, InvalidChart))
	require.Equal(t, &Error{Reason: InvalidValues, Field: "values", Message: "layer 2: values: bad YAML"}, AsError(wrapped))
	require.Equal(t, "values: bad YAML", inner.Message, "the original may be shared, so it must not change")
}

func TestErrorWithoutAReasonIsInternal(t *testing.T) {
	require.Equal(t, &Error{Reason: Internal, Message: "disk full"}, AsError(errors.New("disk full")))
	require.False(t, Is(nil, Internal))
}

func TestFieldIsAddedOnlyWhereTheRequestCanBeAtFault(t *testing.T) {
	got := InField("chart", Errorf(ChartNotFound, "no such chart"))
	require.Equal(t, &Error{Reason: ChartNotFound, Field: "chart", Message: "chart: no such chart"}, got)

	for _, unchanged := range []error{
		nil, errors.New("disk full"), FieldErrorf(InvalidValues, "values", "bad YAML"),
		Errorf(StoreUnavailable, "no answer"), Errorf(WrongKey, "unknown key"),
	} {
		require.Equal(t, unchanged, InField("chart", unchanged))
	}
}

func TestNestedFieldGetsItsParentsPath(t *testing.T) {
	require.Equal(t, &Error{Reason: InvalidArgument, Field: "apps[1].name", Message: "apps[1].name: is required"},
		InParentField("apps[1]", FieldErrorf(InvalidArgument, "name", "is required")))
	require.Equal(t, &Error{Reason: ChartNotFound, Field: "apps[1]", Message: "apps[1]: no such chart"},
		InParentField("apps[1]", Errorf(ChartNotFound, "no such chart")))
	require.NoError(t, InParentField("apps[1]", nil))
}

func TestRecordedErrorIsReadBackWithItsOperation(t *testing.T) {
	recorded := FieldErrorf(ChartNotFound, "chart", "no such chart").Proto()
	require.EqualValues(t, codes.NotFound, recorded.GetCode())
	require.Equal(t, &Error{Reason: ChartNotFound, Field: "chart", Message: "chart: no such chart", OperationID: "op"},
		OperationError(&kdumgrv1.Operation{Id: "op", Error: recorded}))
	require.NoError(t, OperationError(&kdumgrv1.Operation{Id: "op"}))
}

func TestRecordedErrorKeepsBothEndsOfALongMessage(t *testing.T) {
	message := Errorf(TemplateError, "place %s cause", strings.Repeat("x", 10_000)).Proto().GetMessage()
	require.LessOrEqual(t, len(message), MaxMessageBytes)
	require.Regexp(t, `^place x+ \[\.\.\.\] x+ cause$`, message)
}

func TestContextErrorBecomesATimeoutOrItsCause(t *testing.T) {
	cancelled, cancel := context.WithCancelCause(t.Context())
	cancel(Errorf(Cancelled, "cancelled by alice"))

	require.Equal(t, Errorf(Timeout, "timed out while waiting for pods"),
		FromContextError(t.Context(), context.DeadlineExceeded, "waiting for pods"))
	require.Equal(t, Errorf(Timeout, "timed out (get Pod amf)"),
		FromContextError(t.Context(), fmt.Errorf("get Pod amf: %w", context.DeadlineExceeded), ""))
	require.Equal(t, Errorf(Cancelled, "cancelled by alice while rendering"), FromContextError(cancelled, context.Canceled, "rendering"))
	require.True(t, Is(FromContextError(t.Context(), context.Canceled, ""), Interrupted), "only a lost lease cancels work without a cause")

	for _, unchanged := range []error{nil, errors.New("disk full"), errors.Join(Errorf(HookFailed, "exit 1"), context.Canceled)} {
		require.Equal(t, unchanged, FromContextError(cancelled, unchanged, "rendering"))
	}
}

func TestLongListsAreCutAfterEightItems(t *testing.T) {
	require.Equal(t, "none", Enumerate(nil, ", "))
	require.Equal(t, "a,b,c,d,e,f,g,h", Enumerate(strings.Split("abcdefgh", ""), ","))
	require.Equal(t, "a, b, c, d, e, f, g, h, and 2 more", Enumerate(strings.Split("abcdefghij", ""), ", "))
}
