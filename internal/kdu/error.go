// Package kdu holds the domain's names, options, limits and errors. A KDU (Kubernetes deployment unit) is a Helm chart
// that an orchestrator deploys. The domain's other types are the API's proto messages.
package kdu

import (
	"context"
	"errors"
	"fmt"
	"strings"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Error is a failure whose reason and message are returned to the caller. Any other error is internal, and the caller
// does not see its text.
type Error struct {
	Reason Reason
	// Message says what is wrong, where, and what to do next. It must make sense without the other fields.
	Message string
	// Field is the request field at fault, if there is one.
	Field string
	// OperationID is the operation that failed or that blocks the request, if there is one.
	OperationID OperationID
	// Diagnosis lists the objects that were not ready.
	Diagnosis []*kdumgrv1.Resource
	// Lasting marks a failure of a store that an operation should not wait out, such as a full disk.
	Lasting bool
}

func (e *Error) Error() string { return e.Message }

// ErrSuspended means that this server must stop working on an operation. The operation has not failed: the next server
// to claim its lease resumes it.
var ErrSuspended = Errorf(Interrupted, "this server no longer holds the operation's lease")

// Errorf returns an Error with a formatted message.
func Errorf(reason Reason, format string, args ...any) *Error {
	return &Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// FieldErrorf returns an Error about a request field. The message starts with the field's name.
func FieldErrorf(reason Reason, field, format string, args ...any) *Error {
	return &Error{Reason: reason, Field: field, Message: field + ": " + fmt.Sprintf(format, args...)}
}

// InField attributes an Error to a request field. It returns err unchanged if err is not an Error, already has a field,
// or is a failure of the server's own stores, for which no request field is at fault.
func InField(field string, err error) error {
	apiErr, ok := errors.AsType[*Error](err)
	if !ok || apiErr.Field != "" || apiErr.Reason == StoreUnavailable || apiErr.Reason == WrongKey {
		return err
	}
	return FieldErrorf(apiErr.Reason, field, "%v", err)
}

// InParentField puts a parent's path before an Error's field, so that "name" becomes "apps[1].name". An error without a
// field is handled as by InField.
func InParentField(parent string, err error) error {
	if apiErr, ok := errors.AsType[*Error](err); !ok || apiErr.Field == "" {
		return InField(parent, err)
	}
	nested := AsError(err)
	detail := strings.TrimPrefix(nested.Message, nested.Field+": ")
	nested.Field = parent + "." + nested.Field
	nested.Message = nested.Field + ": " + detail
	return nested
}

// AsError returns a copy of the first Error in err's chain, with the message of the whole chain. If the chain has no
// Error, the reason is Internal.
func AsError(err error) *Error {
	out := Error{Reason: Internal}
	if found, ok := errors.AsType[*Error](err); ok {
		out = *found
	}
	out.Message = err.Error()
	return &out
}

// Is reports whether the first Error in err's chain has the reason.
func Is(err error, reason Reason) bool {
	found, ok := errors.AsType[*Error](err)
	return ok && found.Reason == reason
}

// Proto returns the error in the form that is stored in an operation. A long message is shortened.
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
	// The text that wraps the context's error names the request or the object, so keep that text.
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
