package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/grpc/codes"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// failureError is an error with the details that --output prints for it. Its text is for a person.
type failureError struct {
	error
	details *kdumgrv1.OperationError
}

func (e *failureError) Unwrap() error { return e.error }

// newFailure returns a failure that the command line has found itself. docs/pipelines.md lists the reasons.
func newFailure(code codes.Code, reason string, err error) error {
	return &failureError{error: err, details: &kdumgrv1.OperationError{Code: int32(code), Reason: reason, Message: err.Error()}}
}

// detailsOf returns the details of any command's error. An error that has none of its own is about the arguments or a local file.
func detailsOf(err error) *kdumgrv1.OperationError {
	if failure, ok := errors.AsType[*failureError](err); ok {
		return failure.details
	}
	if errors.Is(err, ErrInterrupted) {
		return &kdumgrv1.OperationError{Code: int32(codes.Canceled), Reason: "COMMAND_INTERRUPTED", Message: err.Error()}
	}
	return &kdumgrv1.OperationError{Code: int32(codes.InvalidArgument), Reason: "INVALID_ARGUMENT", Message: err.Error()}
}

// failureDocument is what --output prints under the key "error".
type failureDocument struct {
	Code        int32        `json:"code"`
	Reason      string       `json:"reason"`
	Message     string       `json:"message"`
	Field       string       `json:"field,omitempty"`
	OperationID string       `json:"operation_id,omitempty"`
	Diagnosis   []jsonObject `json:"diagnosis"`
}

func newFailureDocument(details *kdumgrv1.OperationError) *failureDocument {
	return &failureDocument{
		Code: details.GetCode(), Reason: details.GetReason(), Message: details.GetMessage(), Field: details.GetField(), Diagnosis: []jsonObject{},
	}
}

// printedError marks an error that the command's document has already.
type printedError struct{ error }

func (e printedError) Unwrap() error { return e.error }

// finish prints the command's document, with the failure if err is one. It returns the command's error.
func (s *session) finish(err error) error {
	if isOutcome(err) {
		s.cmd.SilenceErrors = true
	}
	// Ctrl-C is the normal way to end a stream.
	hasFailed := err != nil && !isOutcome(err) && (!s.isStream || !errors.Is(err, ErrInterrupted))
	var printErr error
	switch {
	case s.format != formatText && hasFailed:
		printErr = s.printFailure(err)
	case s.result != nil:
		printErr = s.printDocument(s.result)
	}
	if printErr != nil {
		return printErr
	}
	if err != nil {
		return printedError{err}
	}
	return nil
}

// printFailure prints the command's result so far, with the key "error" added.
func (s *session) printFailure(err error) error {
	failure := newFailureDocument(detailsOf(err))
	failure.OperationID = s.translator.target.operation
	for _, resource := range s.diagnosis {
		object, err := toJSON(resource)
		if err != nil {
			return err
		}
		failure.Diagnosis = append(failure.Diagnosis, object)
	}
	text, err := json.Marshal(failure)
	if err != nil {
		return fmt.Errorf("print the failure: %w", err)
	}
	return s.printDocument(withKey(s.result, "error", text))
}

// Execute runs the command that the arguments name. If cobra refuses the arguments and those ask for JSON or YAML, Execute
// prints that failure as a command would.
func Execute(root *cobra.Command, args []string) error {
	root.SetArgs(args)
	cmd, err := root.ExecuteC()
	if _, isPrinted := errors.AsType[printedError](err); err == nil || isPrinted {
		return err
	}
	s := &session{stdout: root.OutOrStdout(), format: requestedFormat(cmd, args)}
	if s.format == formatText {
		return err
	}
	return errors.Join(err, s.printFailure(err))
}

// requestedFormat finds --output in arguments that cobra has refused, perhaps before it came to that flag.
func requestedFormat(cmd *cobra.Command, args []string) outputFormat {
	var format outputFormat
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.VarP(&format, "output", "o", "")
	// The command's own flags tell which arguments are values. ParseAll sets none of them.
	flags.AddFlagSet(cmd.Flags())
	_ = flags.ParseAll(args, func(flag *pflag.Flag, value string) error {
		if flag.Name == "output" {
			_ = format.Set(value)
		}
		return nil
	})
	return format
}
