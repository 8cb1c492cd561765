package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kdumgr/kdumgr/internal/client"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

var (
	// ErrInterrupted is the error of a command that SIGINT or SIGTERM has ended.
	ErrInterrupted = errors.New("interrupted")
	// errFleetWaits and errFleetHalted are the errors of a command that has followed a fleet, and has not seen it finish.
	errFleetWaits  = errors.New("the fleet is waiting")
	errFleetHalted = newFailure(codes.Aborted, "ROLLOUT_HALTED", errors.New("the rollout has halted"))
	// errWouldChange is how a command with --detailed-exitcode ends if it has found a change.
	errWouldChange = errors.New("there are changes")
)

// isOutcome reports whether an error only sets the exit status, and is no failure.
func isOutcome(err error) bool {
	return errors.Is(err, errFleetWaits) || errors.Is(err, errWouldChange)
}

// ExitStatus returns the process's exit status for a command's error, which may be nil.
func ExitStatus(err error) int {
	switch {
	case err == nil:
		return 0
	case isOutcome(err):
		return 2
	case errors.Is(err, errFleetHalted):
		return 3
	case errors.Is(err, ErrInterrupted):
		// This is the status with which shells report a SIGINT.
		return 130
	default:
		return 1
	}
}

// explain returns a command's error as the user should read it. Only the errors of calls change.
func (s *session) explain(err error) error {
	if err == nil {
		return nil
	}
	if s.ctx.Err() != nil {
		return ErrInterrupted
	}
	if _, ok := errors.AsType[*client.NoAnswerError](err); ok {
		advice := "check that `kdumgr serve` runs there, or give another address with --server or KDUMGR_SERVER"
		// gRPC tells this case only in its error's text.
		if strings.Contains(err.Error(), "looked like an HTTP/1.1 header") {
			advice = "that port serves HTTP, so give the address of the server's --listen, and not that of --http-listen"
		}
		return newFailure(codes.Unavailable, "SERVER_UNREACHABLE", fmt.Errorf("%w; %s", err, advice))
	}
	if _, isStatus := status.FromError(err); !isStatus {
		return err
	}
	if id := client.ErrorInfo(err).GetMetadata()["operation_id"]; id != "" {
		s.translator.target.operation = id
	}
	return s.explainFailure(detailsOfCall(err))
}

// detailsOfCall returns the error of a call in the form that an operation's error has.
func detailsOfCall(err error) *kdumgrv1.OperationError {
	grpcStatus := status.Convert(err)
	return &kdumgrv1.OperationError{
		Code:    int32(grpcStatus.Code()),
		Reason:  cmp.Or(client.ErrorInfo(err).GetReason(), grpcStatus.Code().String()),
		Message: grpcStatus.Message(),
		Field:   client.BlamedField(grpcStatus),
	}
}

// explainFailure returns the error "message (REASON)", with a second line if there is a hint.
func (s *session) explainFailure(failure *kdumgrv1.OperationError) error {
	message := s.translator.errorText(failure)
	if s.isClusterMissing(failure) {
		message = "this command needs a cluster: name the cluster with -c, or in KDUMGR_CLUSTER"
	}
	message = fmt.Sprintf("%s (%s)", message, failure.GetReason())
	if hint := s.hint(failure.GetReason()); hint != "" {
		message += "\n" + hint
	}
	return &failureError{error: errors.New(message), details: failure}
}

func (s *session) isClusterMissing(failure *kdumgrv1.OperationError) bool {
	return failure.GetReason() == "INVALID_ARGUMENT" && failure.GetField() == "cluster_id" &&
		s.cmd.Flags().Lookup("cluster") != nil && s.translator.target.cluster == ""
}

// hint returns the advice that the server cannot give, because it depends on what the user typed. Most errors have none.
func (s *session) hint(reason string) string {
	t := s.translator
	kubeconfig := s.cmd.Flags().Lookup("kubeconfig")
	switch {
	case reason == "UNAUTHENTICATED" && !s.connection.HasIdentity():
		return "No credentials were given: set KDUMGR_TOKEN, or use --token-file, or use --client-cert and --client-key."
	case reason == "KUBECONFIG_NOT_FOUND" && kubeconfig != nil && kubeconfig.Value.String() == "":
		return "--kubeconfig was not given, so the server looked for the kubeconfig in its file store."
	case reason == "INSTANCE_NOT_FOUND" && t.target.namespace == "":
		return "To give a namespace, use -n."
	case reason == "NOT_SCALABLE" && !s.cmd.Flags().Changed("replicas") && isNumber(s.cmd.Flags().Arg(1)):
		return "To set the count, use --replicas " + s.cmd.Flags().Arg(1) + "."
	case reason == "BUSY" && t.target.operation != "":
		return "To follow that operation: " + t.command("WatchOperation")
	default:
		return ""
	}
}

func isNumber(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }
