package e2e

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/sandbox"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// patience is how long a test waits for what should happen at once, on a machine that may be busy.
const patience = time.Minute

// site is one test's instance: a name, in a namespace that does not exist yet, through one server.
type site struct {
	*testing.T
	ctx             context.Context
	server          *sandbox.Server
	cluster         string
	namespace, name string
}

var (
	serial  atomic.Int32
	notName = regexp.MustCompile(`[^a-z0-9]+`)
)

// newSite makes the test parallel, and returns its site on the shared server.
func newSite(t *testing.T) *site {
	t.Helper()
	t.Parallel()
	return newSerialSite(t)
}

func newSerialSite(t *testing.T) *site {
	t.Helper()
	sandbox.Require(t, startLab())
	stem := notName.ReplaceAllString(strings.ToLower(strings.TrimPrefix(t.Name(), "Test")), "-")
	namespace := fmt.Sprintf("%.40s-%d", stem, serial.Add(1))
	return &site{T: t, ctx: t.Context(), server: lab.server, cluster: sharedCluster, namespace: namespace, name: "nf"}
}

// named returns the site of another instance in the same namespace.
func (s *site) named(name string) *site {
	other := *s
	other.name = name
	return &other
}

// in returns the site of the same name in another namespace, or with none given.
func (s *site) in(namespace string) *site {
	other := *s
	other.namespace = namespace
	return &other
}

// on returns the same instance as seen through another server.
func (s *site) on(server *sandbox.Server) *site {
	other := *s
	other.server = server
	return &other
}

// startServer starts a server for this test alone.
func (s *site) startServer(args ...string) *sandbox.Server {
	s.Helper()
	return s.startServerWith(nil, args...)
}

func (s *site) startServerWith(env []string, args ...string) *sandbox.Server {
	s.Helper()
	server, err := lab.box.StartKdumgrWith(s.ctx, lab.binary, env, append([]string{slowRenders}, args...)...)
	require.NoError(s, err)
	s.Cleanup(func() { require.NoError(s, stop(server)) })
	return server
}

// register returns the same instance under a cluster id of its own, with the kubeconfig.
func (s *site) register(kubeconfig string) *site {
	s.Helper()
	other := *s
	other.cluster = fmt.Sprintf("cluster-%d", serial.Add(1))
	_, err := s.server.InitCluster(s.ctx, &kdumgrv1.InitClusterRequest{ClusterId: other.cluster, Kubeconfig: kubeconfig})
	require.NoError(s, err)
	return &other
}

// An arg adds to a change's request. Upgrade's has the fields of all three.
type arg func(*kdumgrv1.UpgradeRequest)

func layer(l *kdumgrv1.ValuesLayer) arg {
	return func(r *kdumgrv1.UpgradeRequest) { r.Values = append(r.Values, l) }
}

func set(text string) arg {
	return layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_Set{Set: text}})
}

func values(text string) arg {
	return layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_Yaml{Yaml: text}})
}

func chart(archive []byte) arg {
	return func(r *kdumgrv1.UpgradeRequest) {
		r.Chart = &kdumgrv1.Chart{Source: &kdumgrv1.Chart_Archive{Archive: archive}}
	}
}

func policy(p kdumgrv1.ValuesPolicy) arg {
	return func(r *kdumgrv1.UpgradeRequest) { r.ValuesPolicy = p }
}

func timeout(d time.Duration) arg {
	return func(r *kdumgrv1.UpgradeRequest) { r.Options.Timeout = durationpb.New(d) }
}

func stuckAfter(d time.Duration) arg {
	return func(r *kdumgrv1.UpgradeRequest) { r.Options.StuckAfter = durationpb.New(d) }
}

func requestID(id string) arg { return func(r *kdumgrv1.UpgradeRequest) { r.RequestId = id } }

func async(r *kdumgrv1.UpgradeRequest)         { r.Async = true }
func forceUnlock(r *kdumgrv1.UpgradeRequest)   { r.Options.ForceUnlock = true }
func skipWait(r *kdumgrv1.UpgradeRequest)      { r.Options.SkipWait = true }
func skipHooks(r *kdumgrv1.UpgradeRequest)     { r.Options.SkipHooks = true }
func keepOnFailure(r *kdumgrv1.UpgradeRequest) { r.Options.KeepOnFailure = true }
func strict(r *kdumgrv1.UpgradeRequest)        { r.Options.Strict = true }

func (s *site) request(args []arg) *kdumgrv1.UpgradeRequest {
	r := &kdumgrv1.UpgradeRequest{
		ClusterId: s.cluster, Namespace: s.namespace, Name: s.name, Options: &kdumgrv1.Options{Timeout: durationpb.New(2 * patience)},
	}
	for _, add := range args {
		add(r)
	}
	return r
}

func (s *site) tryInstall(archive []byte, args ...arg) (*kdumgrv1.InstallResponse, error) {
	r := s.request(append([]arg{chart(archive)}, args...))
	return s.server.Install(s.ctx, &kdumgrv1.InstallRequest{
		ClusterId: r.ClusterId, Namespace: r.Namespace, Name: r.Name, Chart: r.Chart, Values: r.Values, Options: r.Options,
		Labels: r.Labels, NamespaceLabels: r.NamespaceLabels, RequestId: r.RequestId, Async: r.Async,
		PostRender: r.PostRender, RegistryCredentials: r.RegistryCredentials, ValidateOnly: r.ValidateOnly,
	})
}

func (s *site) tryUpgrade(args ...arg) (*kdumgrv1.UpgradeResponse, error) {
	return s.server.Upgrade(s.ctx, s.request(args))
}

func (s *site) tryUninstall(args ...arg) (*kdumgrv1.UninstallResponse, error) {
	r := s.request(args)
	return s.server.Uninstall(s.ctx, &kdumgrv1.UninstallRequest{
		ClusterId: r.ClusterId, Namespace: r.Namespace, Name: r.Name, Options: r.Options,
		RequestId: r.RequestId, Async: r.Async, ExpectedRevision: r.ExpectedRevision,
	})
}

func (s *site) tryStatus() (*kdumgrv1.StatusResponse, error) {
	return s.server.Status(s.ctx, &kdumgrv1.StatusRequest{ClusterId: s.cluster, Namespace: s.namespace, Name: s.name})
}

func (s *site) install(archive []byte, args ...arg) *kdumgrv1.InstallResponse {
	s.Helper()
	resp, err := s.tryInstall(archive, args...)
	require.NoError(s, err)
	return resp
}

func (s *site) upgrade(args ...arg) *kdumgrv1.UpgradeResponse {
	s.Helper()
	resp, err := s.tryUpgrade(args...)
	require.NoError(s, err)
	return resp
}

func (s *site) uninstall(args ...arg) *kdumgrv1.UninstallResponse {
	s.Helper()
	resp, err := s.tryUninstall(args...)
	require.NoError(s, err)
	return resp
}

func (s *site) status() *kdumgrv1.StatusResponse {
	s.Helper()
	resp, err := s.tryStatus()
	require.NoError(s, err)
	return resp
}

// instances returns what the store has recorded in the namespace.
func (s *site) instances() []*kdumgrv1.Instance {
	s.Helper()
	resp, err := s.server.ListInstances(s.ctx, &kdumgrv1.ListInstancesRequest{ClusterId: s.cluster, Namespace: s.namespace})
	require.NoError(s, err)
	return resp.GetInstances()
}

func (s *site) operation(id string) *kdumgrv1.Operation {
	s.Helper()
	resp, err := s.server.GetOperation(s.ctx, &kdumgrv1.GetOperationRequest{OperationId: id})
	require.NoError(s, err)
	return resp.GetOperation()
}

// ended waits for an operation to end.
func (s *site) ended(id string) (op *kdumgrv1.Operation) {
	s.Helper()
	s.eventually("the operation has ended", func() bool {
		op = s.operation(id)
		return op.GetEndTime() != nil
	})
	return op
}

// succeeds waits for an operation to succeed.
func (s *site) succeeds(id string) {
	s.Helper()
	op := s.ended(id)
	require.Equal(s, kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED, op.GetState(), op.GetError())
}

// eventually waits for a condition, on the test's own goroutine.
func (s *site) eventually(what string, holds func() bool) {
	s.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(25 * time.Millisecond) {
		require.True(s, time.Now().Before(deadline), "waited in vain until %s", what)
	}
}

// refusal is what a failed call told its caller.
type refusal struct {
	message, field, operationID string
}

// errOf drops a call's response.
func errOf[T any](_ T, err error) error { return err }

// refused checks a call's code and reason, and that its message has all the parts.
func (s *site) refused(err error, code codes.Code, reason kdu.Reason, parts ...string) refusal {
	s.Helper()
	require.Error(s, err)
	told := status.Convert(err)
	require.Equal(s, code, told.Code(), told.Message())
	out := refusal{message: told.Message()}
	var info *errdetails.ErrorInfo
	for _, detail := range told.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			info, out.operationID = detail, detail.GetMetadata()["operation_id"]
		case *errdetails.BadRequest:
			out.field = detail.GetFieldViolations()[0].GetField()
		}
	}
	require.Equal(s, "kdumgr", info.GetDomain())
	require.Equal(s, string(reason), info.GetReason(), told.Message())
	for _, part := range parts {
		require.Contains(s, told.Message(), part)
	}
	s.Log(told.Message())
	return out
}

// inBackground starts a call, and returns the function that waits for its error.
func inBackground(call func() error) func() error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return func() error { return <-done }
}

// apiFiles returns the files of the API's protos.
func apiFiles() (all []protoreflect.FileDescriptor) {
	protoregistry.GlobalFiles.RangeFilesByPackage("kdumgr.v1", func(file protoreflect.FileDescriptor) bool {
		all = append(all, file)
		return true
	})
	return all
}

func methodsOf(files ...protoreflect.FileDescriptor) (methods []protoreflect.MethodDescriptor) {
	for _, file := range files {
		for i := range file.Services().Len() {
			for j, own := 0, file.Services().Get(i).Methods(); j < own.Len(); j++ {
				methods = append(methods, own.Get(j))
			}
		}
	}
	return methods
}

func pathOf(method protoreflect.MethodDescriptor) string {
	return fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name())
}

// tool returns the command of one of the sandbox's programs.
func (s *site) tool(tool sandbox.Tool, args ...string) *exec.Cmd {
	s.Helper()
	path, err := tool.Path(s.ctx)
	require.NoError(s, err)
	return exec.CommandContext(s.ctx, path, args...)
}

// output runs a command that must succeed.
func (s *site) output(cmd *exec.Cmd) string {
	s.Helper()
	out, err := cmd.CombinedOutput()
	require.NoError(s, err, string(out))
	return string(out)
}
