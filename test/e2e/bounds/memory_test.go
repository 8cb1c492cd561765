package bounds

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/status"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// largestHeap is the most address space that the server's heap has had.
const largestHeap = "go_memstats_heap_sys_bytes"

func TestUploadsAndDownloadsAreNotKeptInMemory(t *testing.T) {
	f := NewFixture(t)
	f = f.OnServer(f.StartServerOf(BinaryForLargeInput(), MetricsFlag)).WithOwnClusterID()
	const calls = 8
	archive := f.Pack(Files{"files/a": RandomBytes(12 << 20)})
	url := f.NewWebServer(nil).Put("/large.tgz", archive)
	before := f.Metric(largestHeap)
	digests, errs := Concurrently(calls, func(i int) (string, error) {
		if i%2 == 0 {
			resp, err := f.TryUpload(archive)
			return resp.GetDigest(), err
		}
		resp, err := f.TryInspect(Ref(url))
		return resp.GetDigest(), err
	})
	require.NoError(t, errors.Join(errs...))
	for _, digest := range digests {
		require.EqualValues(t, kdu.DigestOf(archive), digest)
	}
	require.Less(t, f.Metric(largestHeap)-before, calls*len(archive), "the archives were all in memory at once")
}

func TestMoreUploadsThanTemporaryFilesTakeTurns(t *testing.T) {
	f := ownServer(NewFixture(t), "--memory-budget=32MiB")
	// The server must receive each upload whole, and then finds at once that it is no chart.
	archive := make([]byte, 400<<10)
	const temporaryFiles = 128
	_, errs := Concurrently(temporaryFiles+16, func(int) (*kdumgrv1.UploadChartResponse, error) { return f.TryUpload(archive) })
	// On a busy machine, an upload that waits for a file may be told to retry. An upload that has its file must get through.
	received := slices.DeleteFunc(errs, func(err error) bool { return strings.Contains(fmt.Sprint(err), "128 other uploads") })
	require.GreaterOrEqual(t, len(received), temporaryFiles)
	for _, err := range received {
		require.Equal(t, codes.InvalidArgument, status.Code(err), err)
	}
}

func TestArchivesInsideRequestsTakeTurns(t *testing.T) {
	f := NewFixture(t)
	// By default the heap also has as much garbage as live data, and more if a busy machine delays the collector.
	promptCollector := []string{"GOGC=25", "GODEBUG=gcstoptheworld=1"}
	f = f.OnServer(f.StartServerWith(promptCollector, MetricsFlag, "--memory-budget=32MiB")).WithOwnClusterID()
	const calls = 24
	// The server must receive each message whole, but need not unpack it.
	archive := make([]byte, 8<<20)
	before := f.Metric(largestHeap)
	_, errs := Concurrently(calls, func(int) (*kdumgrv1.InstallResponse, error) { return f.Named("No name").TryInstall(archive) })
	for _, err := range errs {
		f.RequireError(err, codes.InvalidArgument, kdu.InvalidArgument, "name")
	}
	require.Less(t, f.Metric(largestHeap)-before, calls*len(archive)/2)
}

func TestCompressedAndOversizedMessages(t *testing.T) {
	f := NewFixture(t)
	inspect := func(archive []byte, options ...grpc.CallOption) error {
		return ErrOf(f.Server.InspectChart(f.Ctx, &kdumgrv1.InspectChartRequest{Chart: Archive(archive)}, options...))
	}
	require.NoError(t, inspect(f.ChartOf(ConfigMap), grpc.UseCompressor(gzip.Name)))
	for _, options := range [][]grpc.CallOption{nil, {grpc.UseCompressor(gzip.Name)}} {
		err := inspect(make([]byte, kdumgrv1.MaxMessageSize), options...)
		require.Equal(t, codes.ResourceExhausted, status.Code(err), err)
		require.ErrorContains(t, err, "UploadChart")
	}
}

func TestCallPastTheBudgetIsToldWhenToRetryAndTheCommandLineRetries(t *testing.T) {
	f := ownServer(NewFixture(t), MetricsFlag, "--memory-budget=32MiB")
	large := "value: large\n" + strings.Repeat("# a comment\n", 100_000)
	f.Install(f.ChartOf(LoadBalancer), Values(large), Async)
	chart := f.ChartOf(ConfigMap)
	command := f.CLICommand("install second", f.WriteFile("chart.tgz", chart), "-n", f.Namespace, "-f", f.WriteFile("values.yaml", []byte(large)))
	commandErr := InBackground(command.Run)

	_, err := f.Named("refused").TryInstall(chart, Values(large))
	f.RequireError(err, codes.ResourceExhausted, kdu.MemoryFull, "--memory-budget")
	retryInfo, ok := status.Convert(err).Details()[1].(*errdetails.RetryInfo)
	require.True(t, ok)
	require.Positive(t, retryInfo.GetRetryDelay().AsDuration())
	f.Named("small").Install(f.Pack(nil))

	f.Eventually("the command has been refused too", func() bool {
		return f.Metric(`kdumgr_calls_total{code="ResourceExhausted",method="kdumgr.v1.KDUService/Install",reason="MEMORY_FULL"}`) > 1
	})
	f.ReadyLoadBalancer()
	require.NoError(t, commandErr())
	require.Equal(t, "large", f.ConfigMap("config")["value"])
}

func TestLookupReadsInPagesUpToItsLimit(t *testing.T) {
	f := NewFixture(t)
	var pages atomic.Int32
	f = f.OnServer(f.StartServer("--max-lookup-size=2MiB")).RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if strings.HasSuffix(req.URL.Path, "/secrets") && req.URL.Query().Has("continue") {
				pages.Add(1)
			}
			forward.ServeHTTP(w, req)
		})
	}))
	secret := func(name string, size int) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: %s}, stringData: {key: "hunter2%s"}}`, name, strings.Repeat("x", size))
	}
	secrets := []string{secret("large", 900_000)}
	for i := range 110 {
		secrets = append(secrets, secret(fmt.Sprint("a", i), 0))
	}
	f.Create(secrets...)
	f.Install(f.Pack(Files{"templates/NOTES.txt": `{{ $all := (lookup "v1" "Secret" .Release.Namespace "").items }}` +
		`{{ len $all }}{{ if .Values.leak }}{{ (first $all).data.key | b64dec | print "found " | fail }}{{ end }}`}))
	require.Equal(t, "111", f.Status().GetNotes())
	require.Positive(t, pages.Load())
	f.RequireError(ErrOf(f.TryUpgrade(Set("leak=true"))), codes.InvalidArgument, kdu.TemplateError, "found "+kdu.Mask)

	f.Create(secret("larger", 900_000))
	for _, option := range []Option{ValidateOnly, SkipWait} {
		f.RequireError(ErrOf(f.TryUpgrade(option)), codes.InvalidArgument, kdu.LimitExceeded, "secrets", "2MiB", "--max-lookup-size")
	}
	require.Equal(t, "1 deployed", f.History())
}
