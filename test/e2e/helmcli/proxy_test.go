package helmcli

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// nginxTimeout is how long the tests' nginx lets a stream be silent.
const nginxTimeout = 6 * time.Second

// behindNginx returns a fixture whose calls go through nginx to an address, with the location block of docs/proxies.md.
// Only streams get the short timeout, because a busy machine may take that long for any unary call.
func behindNginx(f *Fixture, upstream string) (_ *Fixture, nginx *sandbox.Process) {
	f.Helper()
	manual, err := os.ReadFile(RepoPath("docs/proxies.md"))
	require.NoError(f, err)
	location := regexp.MustCompile(`(?s)location / \{.*?\}`).FindString(string(manual))
	location = regexp.MustCompile(`grpcs://[^;]+`).ReplaceAllString(location, "grpc://"+upstream)
	streams := strings.Replace(location, "location /", "location ~ /(Watch|GetLogs|ListCharts|DownloadChart)", 1)
	streams = regexp.MustCompile(`grpc_read_timeout [^;]+`).ReplaceAllString(streams, "grpc_read_timeout "+nginxTimeout.String())
	nginx, address, err := Env.Sandbox.StartNginx(f.Ctx, location+streams)
	require.NoError(f, err)
	proxied, err := (&sandbox.Server{Process: f.Server.Process, Address: address}).Connect()
	require.NoError(f, err)
	f.Cleanup(func() {
		require.NoError(f, errors.Join(proxied.Conn.Close(), nginx.Signal(syscall.SIGTERM), nginx.Wait()))
	})
	return f.OnServer(proxied), nginx
}

// outlastNginx reads a stream until it has had nothing but heartbeats, one a second, for longer than nginxTimeout.
func outlastNginx[Resp any](stream grpc.ServerStreamingClient[Resp], err error) error {
	for inARow := 0; err == nil && time.Duration(inARow)*time.Second <= nginxTimeout; inARow++ {
		var resp *Resp
		if resp, err = stream.Recv(); !any(resp).(interface{ GetHeartbeat() bool }).GetHeartbeat() {
			inARow = -1
		}
	}
	return err
}

func TestOnlyStreamsWithHeartbeatsOutlastNginxsTimeout(t *testing.T) {
	f := NewFixture(t)
	id := f.Install(f.ChartOf(LoadBalancer), Async).GetOperation().GetId()
	f.AwaitLoadBalancer()
	hanging := f.StartHTTPServer(nil, http.HandlerFunc(func(out http.ResponseWriter, req *http.Request) {
		_ = http.NewResponseController(out).Flush()
		<-req.Context().Done()
	}))
	proxied, _ := behindNginx(f, f.Server.Address)
	ctx, cancel := context.WithTimeout(f.Ctx, WaitTimeout)
	defer cancel()
	api, second := proxied.Server, durationpb.New(time.Second)
	reads := []func() error{
		func() error {
			return outlastNginx(api.WatchOperation(ctx, &kdumgrv1.WatchOperationRequest{OperationId: id}))
		},
		func() error {
			return outlastNginx(api.WatchOperation(ctx, &kdumgrv1.WatchOperationRequest{OperationId: id, HeartbeatInterval: second}))
		},
		func() error {
			return outlastNginx(api.WatchStatus(ctx,
				&kdumgrv1.WatchStatusRequest{ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release, HeartbeatInterval: second}))
		},
		func() error {
			return outlastNginx(api.GetLogs(ctx,
				&kdumgrv1.GetLogsRequest{ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release, Follow: true, HeartbeatInterval: second}))
		},
		func() error {
			return outlastNginx(api.ListCharts(ctx, &kdumgrv1.ListChartsRequest{RepositoryUrl: hanging, HeartbeatInterval: second}))
		},
		func() error {
			return outlastNginx(api.DownloadChart(ctx, &kdumgrv1.DownloadChartRequest{Chart: Ref(hanging + "/amf.tgz"), HeartbeatInterval: second}))
		},
	}
	_, errs := Concurrently(len(reads), func(i int) (any, error) { return nil, reads[i]() })
	require.ErrorContains(t, errs[0], "RST_STREAM", "the watch that has not asked for heartbeats")
	require.NoError(t, errors.Join(errs[1:]...))
	f.ReadyLoadBalancer()
	f.AwaitSuccess(id)
}

// startCommand starts a command, and returns a function that reads all that it has printed so far.
func startCommand(f *Fixture, cmd *exec.Cmd) (printed func() string) {
	f.Helper()
	path := f.WriteFile("output", nil)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	require.NoError(f, err)
	cmd.Stdout, cmd.Stderr = file, file
	require.NoError(f, errors.Join(cmd.Start(), file.Close()))
	return func() string { return f.ReadAll(path) }
}

// breakableLink returns an address that leads to the fixture's server. Each send on cut breaks one open connection.
func breakableLink(f *Fixture) (address string, cut chan<- struct{}) {
	cuts := make(chan struct{})
	return f.ListenTCP(func(client net.Conn) {
		server, err := net.Dial("tcp", f.Server.Address)
		if err != nil {
			return
		}
		defer func() { _ = server.Close() }()
		closed := make(chan struct{}, 2)
		for _, ends := range [][2]net.Conn{{client, server}, {server, client}} {
			go func() {
				_, _ = io.Copy(ends[0], ends[1])
				closed <- struct{}{}
			}()
		}
		select {
		case <-cuts:
		case <-closed:
		}
	}), cuts
}

func TestCommandsWaitBehindNginxAndResumeAfterItResetsTheirStreams(t *testing.T) {
	f := NewFixture(t)
	link, cut := breakableLink(f)
	proxied, nginx := behindNginx(f, link)
	chart := f.WriteFile("nf.tgz", f.ChartOf(LoadBalancer, LoggingDeployment(`one\ntwo`)))
	helm := kdumgrShell(proxied).command("exec helm install nf " + chart + " -n $NS --create-namespace --wait")
	helmPrinted := startCommand(f, helm)
	f.AwaitLoadBalancer()
	f.Eventually("the pod is ready", func() bool { pods := f.Status().GetPods(); return len(pods) == 1 && pods[0].GetReady() })

	progress := proxied.CLICommand("operation watch", f.Status().GetOperation().GetId())
	logs, status := proxied.CLICommand("logs nf -f --tail 1 -n", f.Namespace), proxied.CLICommand("status nf --watch -n", f.Namespace)
	progressPrinted, logsPrinted, statusPrinted := startCommand(f, progress), startCommand(f, logs), startCommand(f, status)
	f.Eventually("the commands have their streams", func() bool {
		return strings.Contains(progressPrinted(), "gate") && strings.Contains(logsPrinted(), "two") && strings.Contains(statusPrinted(), "gate")
	})
	time.Sleep(nginxTimeout + time.Second)
	require.NotContains(t, nginx.Log(), "timed out")

	// nginx has a connection for each stream, and resets the stream when that breaks. The longest waiting is cut first.
	for range 4 {
		cut <- struct{}{}
	}
	// With more new lines than the tail has, a command that only repeated its request would miss some.
	pod := f.Pods()[0].Name
	f.Patch("Pod", pod, `metadata: {annotations: {`+sandbox.LogAnnotation+`main: "one\ntwo\nthree\nfour"}}`)
	f.ReadyLoadBalancer()
	require.NoError(t, helm.Wait(), helmPrinted())
	require.Contains(t, helmPrinted(), "STATUS: deployed")
	require.NoError(t, progress.Wait(), progressPrinted())
	require.Equal(t, 1, strings.Count(progressPrinted(), " accepted\n"), progressPrinted())
	f.Eventually("the commands show what came after the reset", func() bool {
		return strings.Contains(logsPrinted(), "four") && strings.Contains(statusPrinted(), "deployed")
	})
	require.Equal(t, pod+"/main two\n"+pod+"/main three\n"+pod+"/main four\n", logsPrinted())
	for method, streams := range map[string]int{"WatchOperation": 2, "WatchStatus": 1, "GetLogs": 1} {
		require.Equal(t, streams, strings.Count(nginx.Log(), method), nginx.Log())
	}
	for _, cmd := range []*exec.Cmd{logs, status} {
		require.NoError(t, cmd.Process.Signal(os.Interrupt))
		require.EqualError(t, cmd.Wait(), "exit status 130")
	}
}

func TestLongErrorsAndLargeRequestsPassNginx(t *testing.T) {
	f := NewFixture(t)
	f, nginx := behindNginx(f, f.Server.Address)
	failing := func(filler string) []byte {
		return f.ChartOf(`{{ fail (print (repeat 2000 "` + filler + `") " the cause") }}`)
	}
	for _, filler := range []string{"x", "界"} {
		f.RequireError(ErrOf(f.TryRender(Archive(failing(filler)))), codes.InvalidArgument, kdu.TemplateError, "objects.yaml", "the cause")
	}
	// The status has only a part of this message, so the commands take it from the operation.
	chart, whole := f.WriteFile("nf.tgz", failing("x")), strings.Repeat("x", 2000)+" the cause"
	require.Contains(t, f.CLIFails("install nf", chart, "-n", f.Namespace), whole)
	kdumgrShell(f).fails("helm install nf "+chart+" -n $NS --create-namespace", whole)

	_, err := f.TryRender(Archive([]byte(strings.Repeat("x", 2<<20))))
	f.RequireError(err, codes.InvalidArgument, kdu.InvalidChart)
	require.Empty(t, nginx.Log())
}
