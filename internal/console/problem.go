package console

import (
	"net/http"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kdumgr/kdumgr/internal/client"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// problem is an error as a page shows it.
type problem struct {
	status                 int
	Title, Reason, Message string
	// Back is where to go next. It may be nil.
	Back *link
}

var problemKinds = map[codes.Code]problem{
	codes.InvalidArgument:    {status: http.StatusBadRequest, Title: "The request is not valid"},
	codes.Unauthenticated:    {status: http.StatusUnauthorized, Title: "Your session has ended"},
	codes.PermissionDenied:   {status: http.StatusForbidden, Title: "Your role does not allow this"},
	codes.NotFound:           {status: http.StatusNotFound, Title: "Not found"},
	codes.AlreadyExists:      {status: http.StatusConflict, Title: "The request was refused"},
	codes.Aborted:            {status: http.StatusConflict, Title: "The request was refused"},
	codes.FailedPrecondition: {status: http.StatusConflict, Title: "The request was refused"},
	codes.ResourceExhausted:  {status: http.StatusTooManyRequests, Title: "A limit was reached"},
	codes.Unavailable:        {status: http.StatusServiceUnavailable, Title: "Not available at present"},
	codes.DeadlineExceeded:   {status: http.StatusGatewayTimeout, Title: "No answer in time"},
}

// problemOf returns nil for a nil error.
func problemOf(err error) *problem {
	if err == nil {
		return nil
	}
	failure := status.Convert(err)
	p, known := problemKinds[failure.Code()]
	if !known {
		p = problem{status: http.StatusInternalServerError, Title: "The request has failed"}
	}
	p.Reason, p.Message = client.ErrorInfo(err).GetReason(), failure.Message()
	return &p
}

func (p *problem) page() page {
	return page{template: "error", status: p.status, Title: p.Title, Content: p}
}

func (c *Console) showUnknownPage(w http.ResponseWriter, r *request) {
	c.render(w, r, problemOf(status.Errorf(codes.NotFound, "The console has no page %s.", r.URL.Path)).page())
}

// checkPath refuses names that the API's messages cannot carry.
func (r *request) checkPath() error {
	if !utf8.ValidString(r.URL.Path) {
		return status.Error(codes.InvalidArgument, "The address is not UTF-8 text.")
	}
	return nil
}

// requireRole refuses to plan what the API would refuse to do.
func (r *request) requireRole(role kdumgrv1.Role, clusters ...string) error {
	if r.Rights.May(role, clusters...) {
		return nil
	}
	return status.Errorf(codes.PermissionDenied, "This action needs the role %s on %s, which %s does not have.", wordOf(role), enumerate(clusters), r.Caller)
}
