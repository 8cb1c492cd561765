package client

import (
	"context"
	"fmt"
	"net/http"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/status"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// ErrorInfo returns the details that kdumgr's server attaches to its errors, or nil for any other error.
func ErrorInfo(err error) *errdetails.ErrorInfo {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info
		}
	}
	return nil
}

// BlamedField returns the request field that the server's error blames, or "".
func BlamedField(grpcStatus *status.Status) string {
	for _, detail := range grpcStatus.Details() {
		if bad, ok := detail.(*errdetails.BadRequest); ok && len(bad.GetFieldViolations()) > 0 {
			return bad.GetFieldViolations()[0].GetField()
		}
	}
	return ""
}

// errorPages has the messages that replace a proxy's error pages, by their HTTP status.
var errorPages = map[int]string{
	http.StatusRequestEntityTooLarge: "a proxy refuses the request with 413 Request Entity Too Large: " +
		"raise the proxy's limit, which is client_max_body_size in nginx",
	http.StatusBadGateway: "a proxy reports 502 Bad Gateway",
	http.StatusGatewayTimeout: "a proxy reports 504 Gateway Timeout. " +
		"If the call is only slow, raise the proxy's timeout, which is grpc_read_timeout in nginx",
}

// withoutErrorPage replaces the message in which gRPC quotes the HTML of a proxy's error page. It returns any other error,
// and nil, as it is.
func withoutErrorPage(err error) error {
	failed := status.Convert(err)
	var httpStatus int
	_, _ = fmt.Sscanf(failed.Message(), "unexpected HTTP status code received from server: %d", &httpStatus)
	if message, found := errorPages[httpStatus]; found && ErrorInfo(err) == nil {
		return status.Error(failed.Code(), message)
	}
	return err
}

// withWholeMessage replaces a message that the server has shortened with that of the failed operation, if there is one.
// It returns any other error, and nil, as it is.
func (c *Client) withWholeMessage(ctx context.Context, err error) error {
	info := ErrorInfo(err)
	id := info.GetMetadata()["operation_id"]
	if id == "" || info.GetMetadata()["shortened"] == "" {
		return err
	}
	// If the operation cannot be read, the shortened message will do.
	resp, _ := c.GetOperation(ctx, &kdumgrv1.GetOperationRequest{OperationId: id})
	failure := resp.GetOperation().GetError()
	if failure.GetReason() != info.GetReason() {
		return err
	}
	whole := status.Convert(err).Proto()
	whole.Message = failure.GetMessage()
	return status.ErrorProto(whole)
}
