// Package kdu holds the domain's names, limits and errors. Its messages are those of the API.
package kdu

import (
	"errors"
	"fmt"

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

// Errorf returns an error for the reason.
func Errorf(reason Reason, format string, args ...any) *Error {
	return &Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// FieldErrorf returns an error that blames a request field, and starts with its name.
func FieldErrorf(reason Reason, field, format string, args ...any) *Error {
	return &Error{Reason: reason, Field: field, Message: field + ": " + fmt.Sprintf(format, args...)}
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
		Message: e.Message,
		Field:   e.Field,
	}
}

// Failure returns the error that an operation ended with, or nil.
func Failure(op *kdumgrv1.Operation) error {
	failure := op.GetError()
	if failure == nil {
		return nil
	}
	return &Error{
		Reason:      Reason(failure.GetReason()),
		Message:     failure.GetMessage(),
		Field:       failure.GetField(),
		OperationID: OperationID(op.GetId()),
	}
}
