package server

import (
	"bytes"
	"math"
	"net/http"
	"strconv"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// toConnectError converts a gRPC status. Connect sends each detail in base64, so each gets its JSON too, where a person can read the reason.
func toConnectError(err error) *connect.Error {
	result := status.Convert(err)
	converted := connect.NewError(connect.Code(result.Code()), result.Message())
	for _, packed := range result.Proto().GetDetails() {
		detail := &connect.ErrorDetail{Type: string(packed.MessageName()), Value: packed.GetValue()}
		if message, err := packed.UnmarshalNew(); err == nil {
			detail.Debug, _ = jsonCodec.MarshalOptions.Marshal(message) // The detail is complete without it.
		}
		converted = converted.WithDetail(detail)
	}
	return converted
}

// setErrorHeaders adds the headers that HTTP clients expect with the status 401 or 429.
func setErrorHeaders(header *connect.Header, err error) {
	result := status.Convert(err)
	if result.Code() == codes.Unauthenticated {
		header.Set("WWW-Authenticate", "Bearer")
	}
	for _, detail := range result.Details() {
		if retry, ok := detail.(*errdetails.RetryInfo); ok {
			header.Set("Retry-After", strconv.Itoa(int(math.Ceil(retry.GetRetryDelay().AsDuration().Seconds()))))
		}
	}
}

// sendError keeps a client that has left from being logged as an internal error.
func sendError(err error) error {
	if err == nil {
		return nil
	}
	if connect.CodeOf(err) == connect.CodeInternal {
		return err
	}
	return status.Errorf(codes.Canceled, "cannot send the response: %v", err)
}

// refuse answers a request that reaches no method. The body is that of any other error, but Connect has no code for some of the statuses.
func refuse(w http.ResponseWriter, httpStatus int, err error) {
	w.Header().Set("Content-Type", jsonType)
	w.WriteHeader(httpStatus)
	_, _ = w.Write(errorJSON(newStatus(kdu.AsError(err), kdu.MaxMessageBytes).Err()))
}

// errorJSON returns a gRPC status as the body of a failed Connect call.
func errorJSON(err error) []byte {
	var body bodyRecorder
	_ = connecthttp.NewErrorWriter().Write(&body, &http.Request{}, toConnectError(err)) // Writing to memory cannot fail.
	return body.Bytes()
}

// bodyRecorder is a response of which only the body is kept.
type bodyRecorder struct{ bytes.Buffer }

func (*bodyRecorder) Header() http.Header { return http.Header{} }
func (*bodyRecorder) WriteHeader(int)     {}
