package server

import (
	"context"
	"log/slog"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// maxViolationBytes keeps a third copy of a long message out of the trailer.
const maxViolationBytes = 300

// toStatus is the one place where an error becomes a gRPC status. What is not a kdu.Error goes to
// the log, and the caller learns only that it happened.
func toStatus(ctx context.Context, log *slog.Logger, err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	if ctx.Err() != nil {
		return status.FromContextError(ctx.Err()).Err()
	}
	told := kdu.AsError(err)
	if told.Reason == kdu.Internal && told.OperationID == "" {
		log.ErrorContext(ctx, "internal error", "error", err)
		told.Message = "internal error: see the server's log"
	}
	logging.AddFields(ctx, logging.Fields{"reason", string(told.Reason)})

	info := &errdetails.ErrorInfo{Domain: "kdumgr", Reason: string(told.Reason)}
	if told.OperationID != "" {
		info.Metadata = map[string]string{"operation_id": string(told.OperationID)}
	}
	details := []protoadapt.MessageV1{info}
	if told.Field != "" {
		details = append(details, &errdetails.BadRequest{FieldViolations: []*errdetails.BadRequest_FieldViolation{
			{Field: told.Field, Description: kdu.Shorten(told.Message, maxViolationBytes)},
		}})
	}
	detailed, err := status.New(told.Reason.Code(), kdu.Shorten(told.Message, kdu.MaxMessageBytes)).WithDetails(details...)
	if err != nil {
		return err
	}
	return detailed.Err()
}
