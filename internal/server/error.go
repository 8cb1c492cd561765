package server

import (
	"context"
	"encoding/base64"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// maxTrailerBytes lets a status pass nginx, whose buffer for headers has 4 KiB by default. The rest of that buffer is for
	// the fields' names, the other fields, and the frames that open the connection.
	maxTrailerBytes = 4<<10 - 256
	// shorteningStep is how many bytes a message loses each time that its status does not fit.
	shorteningStep = 50
	// maxViolationBytes limits each text of a field violation. The trailer has the whole message twice already.
	maxViolationBytes = 300
)

// errorInterceptor turns the error of each call into a gRPC status.
type errorInterceptor struct {
	log *slog.Logger
}

func (e errorInterceptor) unary(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	resp, err := handler(ctx, req)
	if err != nil {
		return nil, toStatus(ctx, e.log, err)
	}
	// gRPC would refuse a response of this size too, but with an error that has no reason.
	if message, ok := resp.(proto.Message); ok && proto.Size(message) > kdumgrv1.MaxMessageSize {
		return nil, toStatus(ctx, e.log, kdu.Errorf(kdu.LimitExceeded,
			"the reply is larger than the limit of %s for a message: ask for less", kdu.Bytes(kdumgrv1.MaxMessageSize)))
	}
	return resp, nil
}

func (e errorInterceptor) stream(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return toStatus(stream.Context(), e.log, handler(server, stream))
}

// toStatus is the only place where an error becomes a gRPC status. An error that is not a kdu.Error goes
// to the log, and the caller learns only that there was an internal error.
func toStatus(ctx context.Context, log *slog.Logger, err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	if ctx.Err() != nil {
		return status.FromContextError(ctx.Err()).Err()
	}
	apiErr := kdu.AsError(err)
	// An operation logs its own internal error, and hides the details itself.
	if apiErr.Reason == kdu.Internal && apiErr.OperationID == "" {
		log.ErrorContext(ctx, "internal error", "error", err)
		apiErr.Message = "internal error: see the server's log"
	}
	logging.AddFields(ctx, logging.Fields{"reason", string(apiErr.Reason)})
	return fitIntoTrailer(apiErr).Err()
}

// fitIntoTrailer returns an error's status, with as much of the message as maxTrailerBytes allows.
func fitIntoTrailer(apiErr *kdu.Error) *status.Status {
	for limit := kdu.MaxMessageBytes; ; limit -= shorteningStep {
		result := newStatus(apiErr, limit)
		if trailerSize(result) <= maxTrailerBytes || limit <= shorteningStep {
			return result
		}
	}
}

// trailerSize returns the size of the two values in which gRPC sends a status: the message, with %XX for each byte that is
// not printable ASCII, and the whole status in base64. Both must have the same message, or Python's client refuses the details.
func trailerSize(result *status.Status) int {
	size := base64.RawStdEncoding.EncodedLen(proto.Size(result.Proto()))
	for _, b := range []byte(result.Message()) {
		if b < ' ' || b > '~' || b == '%' {
			size += len("%XX")
		} else {
			size++
		}
	}
	return size
}

// newStatus returns an error's status, with a message of at most messageLimit bytes.
func newStatus(apiErr *kdu.Error, messageLimit int) *status.Status {
	info := &errdetails.ErrorInfo{Domain: "kdumgr", Reason: string(apiErr.Reason), Metadata: map[string]string{}}
	if apiErr.OperationID != "" {
		info.Metadata["operation_id"] = string(apiErr.OperationID)
	}
	if apiErr.Lasting && apiErr.OperationID == "" {
		info.Metadata["lasting"] = "true"
	}
	if len(apiErr.Message) > messageLimit {
		info.Metadata["shortened"] = "true"
	}
	details := []protoadapt.MessageV1{info}
	if apiErr.Reason.Code() == codes.ResourceExhausted && apiErr.OperationID == "" {
		// Callers that were refused together should not come back together.
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(time.Second + rand.N(2*time.Second))})
	}
	if apiErr.Field != "" {
		details = append(details, &errdetails.BadRequest{FieldViolations: []*errdetails.BadRequest_FieldViolation{
			{Field: kdu.Shorten(apiErr.Field, maxViolationBytes), Description: kdu.Shorten(apiErr.Message, maxViolationBytes)},
		}})
	}
	plain := status.New(apiErr.Reason.Code(), kdu.Shorten(apiErr.Message, messageLimit))
	detailed, err := plain.WithDetails(details...)
	if err != nil {
		return plain
	}
	return detailed
}
