package cli

import (
	"cmp"
	"context"
	"crypto/rand"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// rpc is a unary method of the generated clients.
type rpc[Req, Resp proto.Message] func(context.Context, Req, ...grpc.CallOption) (Resp, error)

// call makes a call that starts no operation. It prints the response in the format of --output, or else with printText.
func call[Req, Resp proto.Message](s *session, req Req, send rpc[Req, Resp], printText func(Resp)) error {
	return callAndCompare(s, req, send, printText, func(Resp) error { return nil })
}

// callAndCompare is call for a command whose exit status depends on the response. exit returns the command's error.
func callAndCompare[Req, Resp proto.Message](s *session, req Req, send rpc[Req, Resp], printText func(Resp), exit func(Resp) error) error {
	s.translator.target = targetOf(req)
	resp, err := send(s.ctx, req)
	if err != nil {
		return err
	}
	if err := s.print(resp, func() { printText(resp) }); err != nil {
		return err
	}
	return exit(resp)
}

// callForYAML is call for a command whose text output is YAML, which can fail to encode.
func callForYAML[Req, Resp proto.Message](s *session, req Req, send rpc[Req, Resp], printYAML func(Resp) error) error {
	var printErr error
	if err := call(s, req, send, func(resp Resp) { printErr = printYAML(resp) }); err != nil {
		return err
	}
	return printErr
}

// operationResponse is the response of a call that starts an operation.
type operationResponse interface {
	proto.Message
	GetOperation() *kdumgrv1.Operation
}

// runOperation starts an operation and shows its progress until it ends.
// It then prints the response in the format of --output, or else with printText.
func runOperation[Req proto.Message, Resp operationResponse](s *session, req Req, send rpc[Req, Resp], printText func(Resp)) error {
	s.translator.target = targetOf(req)
	setField(req, "request_id", protoreflect.ValueOfString(cmp.Or(s.requestID, rand.Text())))
	setField(req, "async", protoreflect.ValueOfBool(true))
	accepted, err := send(s.ctx, req)
	if err != nil {
		if s.ctx.Err() != nil {
			s.logf("The server may already have accepted the request. To check: %s\n", s.translator.command("ListOperations"))
		}
		return err
	}
	if s.async {
		return s.print(accepted, func() { s.printf("%s\n", accepted.GetOperation().GetId()) })
	}

	ended, err := s.follow(accepted.GetOperation())
	if err != nil {
		return err
	}
	if ended.GetError() != nil {
		// A failed call has no response, so give scripts a response that holds only the operation.
		failed := accepted.ProtoReflect().New().Interface()
		setField(failed, "operation", protoreflect.ValueOfMessage(ended.ProtoReflect()))
		if err := s.print(failed, func() {}); err != nil {
			return err
		}
	}

	// The server knows the request id, so the same request now returns the operation's response or error.
	setField(req, "async", protoreflect.ValueOfBool(false))
	resp, err := send(s.ctx, req)
	if err != nil {
		return err
	}
	return s.print(resp, func() { printText(resp) })
}

// pagedResponse is the response of a call that lists.
type pagedResponse interface {
	proto.Message
	GetNextPageToken() string
}

// allPages returns a call that gets every page of a list, and merges them into one response.
// With an error, the response has the pages that came before the error.
func allPages[Req proto.Message, Resp pagedResponse](list rpc[Req, Resp]) rpc[Req, Resp] {
	return func(ctx context.Context, req Req, options ...grpc.CallOption) (Resp, error) {
		all, err := list(ctx, req, options...)
		if err != nil {
			return all, err
		}
		for all.GetNextPageToken() != "" {
			setField(req, "page_token", protoreflect.ValueOfString(all.GetNextPageToken()))
			setField(all, "next_page_token", protoreflect.ValueOfString(""))
			page, err := list(ctx, req, options...)
			if err != nil {
				return all, err
			}
			proto.Merge(all, page)
		}
		return all, nil
	}
}

func fieldNamed(message proto.Message, name protoreflect.Name) protoreflect.FieldDescriptor {
	return message.ProtoReflect().Descriptor().Fields().ByName(name)
}

func setField(message proto.Message, name protoreflect.Name, value protoreflect.Value) {
	message.ProtoReflect().Set(fieldNamed(message, name), value)
}
