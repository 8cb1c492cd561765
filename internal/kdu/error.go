// Package kdu holds the domain's names, limits and errors. Its messages are those of the API.
package kdu

import (
	"context"
	"errors"
	"fmt"
	"strings"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Error is a failure that a caller is told about. Any other error is an internal one.
type Error struct {
	Reason Reason
	// Message says what is wrong and where, without help from the other fields.
	Message string
	// Field is the request field at fault, if there is one.
	Field string
	// OperationID is the operation that failed or that is in the way, if there is one.
	OperationID OperationID
	// Diagnosis lists what was not ready.
	Diagnosis []*kdumgrv1.Resource
}

func (e *Error) Error() string { return e.Message }

// ErrSuspended says that this server no longer works on an operation. The operation has not failed:
// whoever takes its lease goes on with it.
var ErrSuspended = Errorf(Interrupted, "this server no longer holds the operation's lease")

// Errorf returns an error for the reason.
func Errorf(reason Reason, format string, args ...any) *Error {
	return &Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// FieldErrorf returns an error that blames a request field, and starts with its name.
func FieldErrorf(reason Reason, field, format string, args ...any) *Error {
	return &Error{Reason: reason, Field: field, Message: field + ": " + fmt.Sprintf(format, args...)}
}

// InField blames a request field for an Error that blames none. Other errors stay as they are.
func InField(field string, err error) error {
	if told, ok := errors.AsType[*Error](err); ok && told.Field == "" && told.Reason != StoreUnavailable && told.Reason != WrongKey {
		return FieldErrorf(told.Reason, field, "%v", err)
	}
	return err
}

// InParentField makes an Error blame a field of a part of the request, or that part. Other errors stay as they are.
func InParentField(part string, err error) error {
	if told, ok := errors.AsType[*Error](err); !ok || told.Field == "" {
		return InField(part, err)
	}
	within := AsError(err)
	within.Message = part + "." + within.Field + ": " + strings.TrimPrefix(within.Message, within.Field+": ")
	within.Field = part + "." + within.Field
	return within
}

// AsError returns a copy of the first Error in err's chain, with err's whole message.
// An error without one is Internal.
func AsError(err error) *Error {
	out := Error{Reason: Internal}
	if found, ok := errors.AsType[*Error](err); ok {
		out = *found
	}
	out.Message = err.Error()
	return &out
}

// Is reports whether err is an Error for the reason.
func Is(err error, reason Reason) bool {
	found, ok := errors.AsType[*Error](err)
	return ok && found.Reason == reason
}

// Proto returns the error as an operation records it.
func (e *Error) Proto() *kdumgrv1.OperationError {
	return &kdumgrv1.OperationError{
		Code:    int32(e.Reason.Code()),
		Reason:  string(e.Reason),
		Message: Shorten(e.Message, MaxMessageBytes),
		Field:   e.Field,
	}
}

// FromProto is the inverse of Proto.
func FromProto(recorded *kdumgrv1.OperationError) *Error {
	return &Error{Reason: Reason(recorded.GetReason()), Message: recorded.GetMessage(), Field: recorded.GetField()}
}

// OperationError returns the error that an operation ended with, or nil.
func OperationError(op *kdumgrv1.Operation) error {
	if op.GetError() == nil {
		return nil
	}
	failure := FromProto(op.GetError())
	failure.OperationID = OperationID(op.GetId())
	return failure
}

// FromContextError turns a context's error into one for a caller: a timeout, or the cause of the
// cancellation. doing says what was going on, and may be empty. Other errors are returned as they are.
func FromContextError(ctx context.Context, err error, doing string) error {
	if _, ok := errors.AsType[*Error](err); ok {
		return err
	}
	var contextErr error
	var stopped *Error
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		contextErr, stopped = context.DeadlineExceeded, Errorf(Timeout, "timed out")
	case errors.Is(err, context.Canceled):
		contextErr, stopped = context.Canceled, cancellationCause(ctx)
	default:
		return err
	}
	if doing != "" {
		stopped.Message += " while " + doing
	}
	// Whatever wraps the context's error names the request or the object that was concerned.
	if wrapping, found := strings.CutSuffix(err.Error(), ": "+contextErr.Error()); found {
		stopped.Message += " (" + wrapping + ")"
	}
	return stopped
}

// cancellationCause returns a copy of the Error that ctx was cancelled with. Without one, the work had
// been detached from ctx, and only the loss of the lease can have cancelled it.
func cancellationCause(ctx context.Context) *Error {
	if cause, ok := errors.AsType[*Error](context.Cause(ctx)); ok {
		return AsError(cause)
	}
	return AsError(ErrSuspended)
}
