package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

func TestErrorBecomesAStatusWithItsReasonFieldAndOperation(t *testing.T) {
	for name, test := range map[string]struct {
		err                               error
		code                              codes.Code
		message, reason, field, operation string
		logged                            bool
	}{
		"field": {
			err:  kdu.FieldErrorf(kdu.InvalidArgument, "name", "is required"),
			code: codes.InvalidArgument, message: "name: is required", reason: "INVALID_ARGUMENT", field: "name",
		},
		"wrapped": {
			err:  fmt.Errorf("prune db: %w", &kdu.Error{Reason: kdu.Busy, Message: "busy", OperationID: "7"}),
			code: codes.Aborted, message: "prune db: busy", reason: "BUSY", operation: "7",
		},
		"unknown error": {
			err:  errors.New("open /var/lib/secret"),
			code: codes.Internal, message: "internal error: see the server's log", reason: "INTERNAL", logged: true,
		},
		"internal error that its operation has logged": {
			err:  &kdu.Error{Reason: kdu.Internal, Message: "see operation 7", OperationID: "7"},
			code: codes.Internal, message: "see operation 7", reason: "INTERNAL", operation: "7",
		},
		"status": {err: status.Error(codes.Unimplemented, "no such method"), code: codes.Unimplemented, message: "no such method"},
		"nil":    {code: codes.OK},
	} {
		t.Run(name, func(t *testing.T) {
			var log bytes.Buffer
			got := status.Convert(toStatus(t.Context(), slog.New(slog.NewTextHandler(&log, nil)), test.err))
			require.Equal(t, test.code, got.Code())
			require.Equal(t, test.message, got.Message())
			var reason, field, operation string
			for _, detail := range got.Details() {
				switch detail := detail.(type) {
				case *errdetails.ErrorInfo:
					require.Equal(t, "kdumgr", detail.GetDomain())
					reason, operation = detail.GetReason(), detail.GetMetadata()["operation_id"]
				case *errdetails.BadRequest:
					field = detail.GetFieldViolations()[0].GetField()
				}
			}
			require.Equal(t, []string{test.reason, test.field, test.operation}, []string{reason, field, operation})
			require.Equal(t, test.logged, strings.Contains(log.String(), "/var/lib/secret"))
		})
	}
}

func TestErrorAfterTheCallerLeftIsACancellation(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var log bytes.Buffer
	require.Equal(t, codes.Canceled, status.Code(toStatus(ctx, slog.New(slog.NewTextHandler(&log, nil)), errors.New("broken pipe"))))
	require.Empty(t, log.String())
}

func TestLongErrorFitsIntoAProxysBufferWithItsPlaceAndCause(t *testing.T) {
	for _, filler := range []string{"x", "%", "\n", "é", "界"} {
		for _, field := range []string{"values[0]", "labels." + strings.Repeat("k", 10_000)} {
			long := kdu.FieldErrorf(kdu.InvalidValues, field, "%s the cause", strings.Repeat(filler, 100_000))
			long.OperationID = "0198c1c2-7a3b-7000-8000-0123456789ab"
			got := status.Convert(toStatus(t.Context(), slog.Default(), long))
			require.True(t, strings.HasPrefix(got.Message(), field[:9]) && strings.HasSuffix(got.Message(), "the cause"))
			require.Equal(t, "true", got.Details()[0].(*errdetails.ErrorInfo).GetMetadata()["shortened"])
			require.Greater(t, len(got.Message()), 600)
			// The trailer has the message, escaped much as in a URL, and the whole status once more in base64.
			escaped := strings.ReplaceAll(url.PathEscape(got.Message()), "%20", " ")
			require.Less(t, len(escaped)+proto.Size(got.Proto())*4/3, 4<<10-200)
		}
	}
}

func TestErrorThatFitsIsNotShortened(t *testing.T) {
	message := strings.Repeat("x", 1500)
	got := status.Convert(toStatus(t.Context(), slog.Default(), kdu.Errorf(kdu.TemplateError, "%s", message)))
	require.Equal(t, message, got.Message())
	require.Empty(t, got.Details()[0].(*errdetails.ErrorInfo).GetMetadata())
}
