package cli

import (
	"cmp"
	"errors"
	"fmt"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/status"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// ErrInterrupted is the error of a command that SIGINT or SIGTERM has ended.
var ErrInterrupted = errors.New("interrupted")

// errorInfo returns the details that kdumgr's server attaches to its errors, or nil for any other error.
func errorInfo(err error) *errdetails.ErrorInfo {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info
		}
	}
	return nil
}

// blamedField returns the request field that the server's error blames, or "".
func blamedField(grpcStatus *status.Status) string {
	for _, detail := range grpcStatus.Details() {
		if bad, ok := detail.(*errdetails.BadRequest); ok && len(bad.GetFieldViolations()) > 0 {
			return bad.GetFieldViolations()[0].GetField()
		}
	}
	return ""
}

// explain returns a command's error as the user should read it. Only the errors of calls change.
func (s *session) explain(err error) error {
	if err == nil {
		return nil
	}
	if s.ctx.Err() != nil {
		return ErrInterrupted
	}
	grpcStatus, isStatus := status.FromError(err)
	if !isStatus {
		return err
	}
	info := errorInfo(err)
	if id := info.GetMetadata()["operation_id"]; id != "" {
		s.translator.target.operation = id
	}
	return s.explainFailure(&kdumgrv1.OperationError{
		Reason:  cmp.Or(info.GetReason(), grpcStatus.Code().String()),
		Message: grpcStatus.Message(),
		Field:   blamedField(grpcStatus),
	})
}

// explainFailure returns the error "message (REASON)", with a second line if there is a hint.
func (s *session) explainFailure(failure *kdumgrv1.OperationError) error {
	message := s.translator.errorText(failure)
	if s.isClusterMissing(failure) {
		message = "this command needs a cluster: name the cluster with -c, or in KDUMGR_CLUSTER"
	}
	if hint := s.hint(failure.GetReason()); hint != "" {
		return fmt.Errorf("%s (%s)\n%s", message, failure.GetReason(), hint)
	}
	return fmt.Errorf("%s (%s)", message, failure.GetReason())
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
	case reason == "UNAUTHENTICATED" && !s.connection.hasToken() && !s.connection.hasClientCertificate():
		return "No credentials were given: set KDUMGR_TOKEN, or use --token-file, or use --client-cert and --client-key."
	case reason == "KUBECONFIG_NOT_FOUND" && kubeconfig != nil && kubeconfig.Value.String() == "":
		return "--kubeconfig was not given, so the server looked for the kubeconfig in its file store."
	case reason == "INSTANCE_NOT_FOUND" && t.target.namespace == "":
		return "To give a namespace, use -n."
	case reason == "BUSY" && t.target.operation != "":
		return "To follow that operation: " + t.command("WatchOperation")
	default:
		return ""
	}
}
