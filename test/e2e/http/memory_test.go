package http

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestLargeBodiesTakeTurnsInTheMemoryBudget(t *testing.T) {
	f := NewFixture(t)
	// By default the heap also has as much garbage as live data, and more if a busy machine delays the collector.
	promptCollector := []string{"GOGC=25", "GODEBUG=gcstoptheworld=1"}
	server, err := Env.Sandbox.StartKdumgrWith(f.Ctx, BinaryForLargeInput(), promptCollector, httpFlag, MetricsFlag, "--memory-budget=32MiB")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, StopServer(server)) })
	f = f.OnServer(server).WithOwnClusterID()
	const calls, largestHeap = 48, "go_memstats_heap_sys_bytes"
	// The server must decode each request whole before it finds that the name is invalid.
	request := about(f.Named("No name"), archive(make([]byte, 3<<20)))
	before := f.Metric(largestHeap)
	answers, _ := Concurrently(calls, func(int) (answer, error) { return post(f, kdumgrv1.KDUService_Install_FullMethodName, request), nil })
	for _, got := range answers {
		got.requireError(f, http.StatusBadRequest, kdu.InvalidArgument, "name")
	}
	growth := f.Metric(largestHeap) - before
	t.Logf("the heap grew by %d MiB for %d MiB of requests", growth>>20, calls*len(request)>>20)
	require.Less(t, growth, calls*len(request)/2)
}

func TestCallsThatWaitForMemoryDoNotBlockTheirHTTP2Connection(t *testing.T) {
	f := NewFixture(t)
	identity := f.NewIdentity()
	dir := f.WriteDir(Files{"cert": identity.Cert, "key": identity.Key})
	server := f.StartServerOf(BinaryForLargeInput(), httpFlag, "--memory-budget=32MiB", "--tls-cert="+dir+"/cert", "--tls-key="+dir+"/key")
	body := f.WriteFile("request.json", []byte(about(f.Named("No name"), archive(make([]byte, 3<<20)))))
	const calls = 8
	args := []string{"--http2", "--parallel", "--cacert", dir + "/cert", "--json", "@" + body, "-w", "%{http_code} %{num_connects}\n"}
	for range calls {
		args = append(args, "-o", os.DevNull, server.HTTPURL+kdumgrv1.KDUService_Install_FullMethodName)
	}
	out := f.MustRun(curlCommand(f, args...))
	require.Equal(t, calls, strings.Count(out, "400 "), out)
	require.Equal(t, calls-1, strings.Count(out, " 0\n"), "the calls share one connection")
}
