package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// firstPatience is how long a server that has never answered is tried, and restartPatience one that has.
	firstPatience   = 5 * time.Second
	restartPatience = 2 * time.Minute
	retryPause      = 250 * time.Millisecond
)

var connectParams = grpc.ConnectParams{
	Backoff: backoff.Config{BaseDelay: retryPause, Multiplier: 1.5, Jitter: 0.2, MaxDelay: 2 * time.Second}, MinConnectTimeout: firstPatience,
}

// call is a method of the generated clients.
type call[Req, Resp any] func(context.Context, Req, ...grpc.CallOption) (Resp, error)

func infoOf(err error) *errdetails.ErrorInfo {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info
		}
	}
	return nil
}

// serverAway reports whether the server itself is gone for now, rather than a cluster or a repository.
func serverAway(err error) bool {
	info := infoOf(err)
	return status.Code(err) == codes.Unavailable &&
		(info == nil || info.GetReason() == "SHUTTING_DOWN" || info.GetReason() == "STORE_UNAVAILABLE" && info.GetMetadata()["operation_id"] == "")
}

// outlast repeats an attempt while the server is away. An attempt that has got an answer may call answered.
func (s *session) outlast(ctx context.Context, attempt func(answered func()) error) error {
	var since time.Time
	answered := func() {
		s.reached.Store(true)
		since = time.Time{}
	}
	for {
		err := attempt(answered)
		if !serverAway(err) {
			answered()
			return err
		}
		patience := firstPatience
		if s.reached.Load() {
			patience = restartPatience
		}
		if since = cmp.Or(since, time.Now()); time.Since(since) > patience {
			return fmt.Errorf("the server at %s does not answer: %s", s.server, status.Convert(err).Message())
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// repeatCall can repeat any call, as each change has a request id.
func (s *session) repeatCall(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	return s.outlast(ctx, func(func()) error { return invoke(ctx, method, req, reply, conn, options...) })
}

// receive passes on a stream's responses, and opens it again if the server goes away.
func receive[Resp any](ctx context.Context, s *session, open func() (grpc.ServerStreamingClient[Resp], error), see func(*Resp) error) error {
	return s.outlast(ctx, func(answered func()) error {
		stream, err := open()
		for err == nil {
			var resp *Resp
			if resp, err = stream.Recv(); err == nil {
				answered()
				err = see(resp)
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
}

// ErrInterrupted is the error of a command that a signal has ended.
var ErrInterrupted = errors.New("interrupted")

// explain returns a call's error as a person should read it.
func (s *session) explain(err error) error {
	told, isStatus := status.FromError(err)
	switch {
	case err != nil && s.ctx.Err() != nil:
		return ErrInterrupted
	case err == nil || !isStatus:
		return err
	}
	message := plain(told.Message())
	if field, rest, _ := strings.Cut(message, ": "); s.origins[field] != "" {
		message = s.origins[field] + ": " + rest
	}
	if rest, ok := strings.CutPrefix(message, "cluster_id: is required"); ok {
		message = "name the cluster with -c, or in KDUMGR_CLUSTER" + rest
	}
	return fmt.Errorf("%s (%s)", message, cmp.Or(infoOf(err).GetReason(), told.Code().String()))
}

func setField(message proto.Message, name protoreflect.Name, value protoreflect.Value) {
	message.ProtoReflect().Set(message.ProtoReflect().Descriptor().Fields().ByName(name), value)
}

// paged is a list's response.
type paged interface {
	proto.Message
	GetNextPageToken() string
}

// allPages returns one response with the items of all.
func allPages[Req proto.Message, Resp paged](s *session, req Req, list call[Req, Resp]) (Resp, error) {
	all, err := list(s.ctx, req)
	for err == nil && all.GetNextPageToken() != "" {
		setField(req, "page_token", protoreflect.ValueOfString(all.GetNextPageToken()))
		setField(all, "next_page_token", protoreflect.ValueOfString(""))
		var page Resp
		if page, err = list(s.ctx, req); err == nil {
			proto.Merge(all, page)
		}
	}
	return all, err
}

// operationFlags are those of every change.
type operationFlags struct {
	requestID string
	async     bool
}

// changing adds the flags of a command that starts an operation.
func (s *session) changing(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&s.operation.async, "async", false, "return once the operation is accepted")
	cmd.Flags().StringVar(&s.operation.requestID, "request-id", "", "join the operation that an earlier command with this `id` began")
	return cmd
}

// operated is a change's response.
type operated interface {
	proto.Message
	GetOperation() *kdumgrv1.Operation
}

// change runs an operation with its progress, and prints its response, or else what done says of it.
func change[Req proto.Message, Resp operated](s *session, req Req, send call[Req, Resp], done func(Resp)) error {
	setField(req, "request_id", protoreflect.ValueOfString(cmp.Or(s.operation.requestID, rand.Text())))
	setField(req, "async", protoreflect.ValueOfBool(true))
	resp, err := send(s.ctx, req)
	if err != nil {
		if s.ctx.Err() != nil {
			s.logf("It may have been accepted all the same: see `kdumgr operation list`.\n")
		}
		return err
	}
	if s.operation.async {
		return s.print(resp, func() { s.printf("%s\n", resp.GetOperation().GetId()) })
	}
	ended, err := s.follow(resp.GetOperation())
	if err == nil && ended.GetError() != nil {
		// A call that fails has no response, so a script gets one with the operation alone.
		failed := resp.ProtoReflect().New().Interface()
		setField(failed, "operation", protoreflect.ValueOfMessage(ended.ProtoReflect()))
		err = s.print(failed, func() {})
	}
	if err != nil {
		return err
	}
	// The same request now gets the outcome.
	setField(req, "async", protoreflect.ValueOfBool(false))
	if resp, err = send(s.ctx, req); err != nil {
		return err
	}
	return s.print(resp, func() { done(resp) })
}

// ask makes a call that changes nothing in a cluster, and prints its response, or else what show says of it.
func ask[Req any, Resp proto.Message](s *session, req Req, send call[Req, Resp], show func(Resp)) error {
	resp, err := send(s.ctx, req)
	if err != nil {
		return err
	}
	return s.print(resp, func() { show(resp) })
}

// askAll is ask for a list.
func askAll[Req proto.Message, Resp paged](s *session, req Req, list call[Req, Resp], show func(Resp)) error {
	return ask(s, req, func(context.Context, Req, ...grpc.CallOption) (Resp, error) { return allPages(s, req, list) }, show)
}
