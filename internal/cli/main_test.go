package cli

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/fatih/color"
	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

func TestMain(m *testing.M) {
	color.NoColor = true
	goleak.VerifyTestMain(m)
}

// reply is the fake server's answer to one call: its responses in protobuf's text format, and then its error.
type reply struct {
	responses []string
	err       error
}

func respond(responses ...string) reply { return reply{responses: responses} }

// refuse returns an error with the details that kdumgr's server attaches.
func refuse(code codes.Code, reason, field, message string) reply {
	refusal, _ := status.New(code, message).WithDetails(&errdetails.ErrorInfo{Domain: "kdumgr", Reason: reason})
	if field != "" {
		refusal, _ = refusal.WithDetails(&errdetails.BadRequest{FieldViolations: []*errdetails.BadRequest_FieldViolation{{Field: field}}})
	}
	return reply{err: refusal.Err()}
}

// fixture runs commands in an empty directory, against a fake server that records their requests.
type fixture struct {
	*testing.T
	address string
	stdin   string

	mu            sync.Mutex
	replies       map[string][]reply
	requests      map[string][]proto.Message
	authorization []string
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	f := &fixture{T: t, address: listener.Addr().String(), replies: map[string][]reply{}, requests: map[string][]proto.Message{}}
	server := grpc.NewServer(grpc.UnknownServiceHandler(f.serve), grpc.WaitForHandlers(true))
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	t.Cleanup(func() {
		server.Stop()
		serving.Wait()
	})
	for _, name := range []string{"CLUSTER", "TOKEN", "TOKEN_FILE", "SERVER_CA", "CLIENT_CERT", "CLIENT_KEY"} {
		t.Setenv("KDUMGR_"+name, "")
	}
	t.Setenv("KDUMGR_SERVER", f.address)
	t.Chdir(t.TempDir())
	return f
}

// on sets the replies to a method's next calls. The last reply repeats. Without any, a call gets an empty response.
func (f *fixture) on(method string, replies ...reply) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.replies[method] = replies
}

func newMessage(descriptor protoreflect.MessageDescriptor) proto.Message {
	messageType, _ := protoregistry.GlobalTypes.FindMessageByName(descriptor.FullName())
	return messageType.New().Interface()
}

func (f *fixture) serve(_ any, stream grpc.ServerStream) error {
	path, _ := grpc.MethodFromServerStream(stream)
	descriptor, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.ReplaceAll(path[1:], "/", ".")))
	if err != nil {
		return err
	}
	method := descriptor.(protoreflect.MethodDescriptor)
	name := string(method.Name())
	f.mu.Lock()
	defer f.mu.Unlock()
	f.authorization = metadata.ValueFromIncomingContext(stream.Context(), "authorization")
	for {
		req := newMessage(method.Input())
		err := stream.RecvMsg(req)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		f.requests[name] = append(f.requests[name], req)
	}
	next := respond("")
	if queue := f.replies[name]; len(queue) > 0 {
		next = queue[0]
		f.replies[name] = queue[min(1, len(queue)-1):]
	}
	for _, text := range next.responses {
		resp := newMessage(method.Output())
		if err := prototext.Unmarshal([]byte(text), resp); err != nil {
			return err
		}
		if err := stream.SendMsg(resp); err != nil {
			return err
		}
	}
	return next.err
}

// sent returns the requests that a method has received.
func (f *fixture) sent(method string) []proto.Message {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.requests[method]
}

// firstSent returns a copy of a method's first request, without the named fields.
func (f *fixture) firstSent(method string, without ...protoreflect.Name) proto.Message {
	f.Helper()
	require.NotEmpty(f, f.sent(method), "%s was not called", method)
	req := proto.Clone(f.sent(method)[0]).ProtoReflect()
	for _, name := range without {
		if field := req.Descriptor().Fields().ByName(name); field != nil {
			req.Clear(field)
		}
	}
	return req.Interface()
}

// requireMessage compares a message with one in protobuf's text format.
func requireMessage(t testing.TB, want string, got proto.Message) {
	t.Helper()
	wanted := got.ProtoReflect().New().Interface()
	require.NoError(t, prototext.Unmarshal([]byte(want), wanted))
	require.Equal(t, prototext.Format(wanted), prototext.Format(got))
}

func (f *fixture) write(files map[string]string) {
	f.Helper()
	for name, text := range files {
		require.NoError(f, os.MkdirAll(filepath.Dir(name), 0o755))
		require.NoError(f, os.WriteFile(name, []byte(text), 0o600))
	}
}

// newRoot returns the commands, with a packer that names what it packs and takes .helmignore for a list of files.
func newRoot() *cobra.Command {
	root := &cobra.Command{Use: "kdumgr", SilenceUsage: true, SilenceErrors: true}
	root.AddCommand(Commands(Packer{
		Pack: func(directory string) ([]byte, error) { return []byte("packed " + directory), nil },
		DropIgnored: func(files map[string][]byte) error {
			for name := range strings.FieldsSeq(string(files[".helmignore"])) {
				delete(files, name)
			}
			return nil
		},
	})...)
	return root
}

// run runs a command line, which is split at spaces.
func (f *fixture) run(line string) (stdout, stderr string, err error) {
	var out, log bytes.Buffer
	root := newRoot()
	root.SetContext(f.Context())
	root.SetIn(strings.NewReader(f.stdin))
	root.SetOut(&out)
	root.SetErr(&log)
	err = Execute(root, strings.Fields(line))
	return out.String(), log.String(), err
}

// succeeds returns the standard output of a command that must succeed.
func (f *fixture) succeeds(line string) string {
	f.Helper()
	stdout, _, err := f.run(line)
	require.NoError(f, err)
	return stdout
}

// fails returns the error's text of a command that must fail.
func (f *fixture) fails(line string) string {
	f.Helper()
	_, _, err := f.run(line)
	require.Error(f, err)
	return err.Error()
}
