package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

func openLogs(f *Fixture, req *kdumgrv1.GetLogsRequest) kdumgrv1.KDUService_GetLogsClient {
	f.Helper()
	ctx, cancel := context.WithTimeout(f.Ctx, 2*WaitTimeout)
	f.Cleanup(cancel)
	req.ClusterId, req.Namespace, req.Name = f.ClusterID, f.Namespace, f.Release
	stream, err := f.Server.GetLogs(ctx, req)
	require.NoError(f, err)
	return stream
}

func logLine(resp *kdumgrv1.GetLogsResponse) string {
	return resp.GetContainer() + ": " + resp.GetLine() + resp.GetUnavailable()
}

func tryLogs(f *Fixture, req *kdumgrv1.GetLogsRequest) (lines []string, err error) {
	for stream := openLogs(f, req); ; {
		resp, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return lines, nil
		}
		if err != nil {
			return nil, err
		}
		lines = append(lines, logLine(resp))
	}
}

func readLogs(f *Fixture, req *kdumgrv1.GetLogsRequest) []string {
	f.Helper()
	lines, err := tryLogs(f, req)
	require.NoError(f, err)
	return lines
}

const passwordSecret = `{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: hunter2}}`

func TestLogsOfAnInstance(t *testing.T) {
	f := NewFixture(t)
	stuck := strings.NewReplacer("main", "stuck", `default "1"`, `default "missing"`).Replace(Deployment)
	f.Install(f.ChartOf(LoggingDeployment(`one\npassword hunter2\n{{ repeat 70000 "x" }}\nfour`), passwordSecret, stuck), SkipWait)
	f.Named("other").Install(f.ChartOf(strings.ReplaceAll(LoggingDeployment("not ours"), "main", "other")))
	var pod string
	f.Eventually("the pods have their states", func() bool {
		pods := f.Status().GetPods()
		if len(pods) == 2 && pods[0].GetReady() && pods[1].GetContainers()[0].GetReason() != "" {
			pod = pods[0].GetName()
		}
		return pod != ""
	})
	all := readLogs(f, &kdumgrv1.GetLogsRequest{})
	require.Len(t, all, 5)
	require.InDelta(t, 64<<10, len(all[2]), 100)
	require.Equal(t, []string{"main: one", "main: password " + kdu.Mask, "main: four", "stuck: it has not started: ImagePullBackOff"},
		slices.Delete(all, 2, 3))
	require.Equal(t, "main: password hunter2", readLogs(f, &kdumgrv1.GetLogsRequest{RevealSecrets: true})[1])
	require.Equal(t, []string{"main: four"}, readLogs(f, &kdumgrv1.GetLogsRequest{Container: "main", Tail: new(int32(1))}))
	first, err := openLogs(f, &kdumgrv1.GetLogsRequest{Container: "main"}).Recv()
	require.NoError(t, err)
	require.Len(t, readLogs(f, &kdumgrv1.GetLogsRequest{Container: "main", AfterTime: first.GetTime()}), 3)
	resumeAfter := map[string]*timestamppb.Timestamp{f.Namespace + "/" + pod + "/main": first.GetTime()}
	require.Len(t, readLogs(f, &kdumgrv1.GetLogsRequest{Container: "main", Tail: new(int32(1)), ResumeAfter: resumeAfter}), 3)
	f.RequireError(ErrOf(tryLogs(f, &kdumgrv1.GetLogsRequest{AfterTime: &timestamppb.Timestamp{Nanos: -1}})),
		codes.InvalidArgument, kdu.InvalidArgument, "after_time")
	require.Equal(t, []string{"main: it has not been restarted"}, readLogs(f, &kdumgrv1.GetLogsRequest{Pod: pod, Previous: true}))
	f.RequireError(ErrOf(tryLogs(f, &kdumgrv1.GetLogsRequest{Container: "other"})), codes.NotFound, kdu.ContainerNotFound, pod+"/main")
	f.RequireError(ErrOf(tryLogs(f.RegisterCluster(f.NamespacedKubeconfig()), &kdumgrv1.GetLogsRequest{})),
		codes.PermissionDenied, kdu.ClusterForbidden, "pods/log")

	f.Patch("Pod", pod, `metadata: {annotations: {`+sandbox.PreviousLogAnnotation+`main: "panic: no NRF"}}`)
	f.Patch("Pod", pod, `status: {containerStatuses: [{name: main, image: nf, imageID: "", ready: true, restartCount: 1, `+
		`state: {running: {}}, lastState: {terminated: {exitCode: 2}}}]}`, "status")
	require.Equal(t, []string{"main: panic: no NRF"}, readLogs(f, &kdumgrv1.GetLogsRequest{Pod: pod, Previous: true}))

	f.Upgrade(Chart(f.ChartOf(LoggingDeployment(`one\npassword hunter2\n{{ repeat 70000 "x" }}\nfour`))))
	require.Equal(t, "main: password "+kdu.Mask, readLogs(f, &kdumgrv1.GetLogsRequest{Pod: pod})[1])
}

func TestFollowedLogsGoOnAcrossCutsAndNewPods(t *testing.T) {
	f := NewFixture(t)
	cut := make(chan struct{})
	f = f.RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithCancel(r.Context())
			defer cancel()
			if strings.HasSuffix(r.URL.Path, "/log") {
				go func() {
					select {
					case <-cut:
						cancel()
					case <-ctx.Done():
					}
				}()
			}
			forward.ServeHTTP(w, r.WithContext(ctx))
		})
	}))
	f.Install(f.ChartOf(LoggingDeployment(`old\nstarted {{ .Values.tag }}`)), Set("tag=1"))
	pod, stream := f.Pods()[0].Name, openLogs(f, &kdumgrv1.GetLogsRequest{Follow: true, Tail: new(int32(1))})
	expect := func(want string) {
		t.Helper()
		resp, err := stream.Recv()
		for resp.GetUnavailable() != "" {
			resp, err = stream.Recv()
		}
		require.NoError(t, err)
		require.Equal(t, want, resp.GetLine())
		require.NotNil(t, resp.GetTime())
	}
	write := func(text string) {
		f.Patch("Pod", pod, `metadata: {annotations: {`+sandbox.LogAnnotation+`main: "old\nstarted 1\n`+text+`"}}`)
	}
	expect("started 1")
	write("third")
	expect("third")
	cut <- struct{}{}
	write(`third\nfourth\nfifth`)
	expect("fourth")
	expect("fifth")
	f.Upgrade(Set("tag=2"))
	expect("old")
	expect("started 2")
	f.Uninstall()
	resp, err := stream.Recv()
	for resp.GetUnavailable() != "" {
		resp, err = stream.Recv()
	}
	require.ErrorIs(t, err, io.EOF)
}

func TestEachTestIsReturnedWithItsLog(t *testing.T) {
	f := NewFixture(t)
	pod := func(name, tag, log string) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: Pod,
  metadata: {name: %s, annotations: {helm.sh/hook: test, helm.sh/hook-delete-policy: 'hook-succeeded,hook-failed', %smain: %q}},
  spec: {restartPolicy: Never, containers: [{name: main, image: "registry.invalid/test:%s"}]}}`, name, sandbox.LogAnnotation, log, tag)
	}
	task := strings.Replace(Job("helm.sh/hook: test"), "    spec:",
		"    metadata: {annotations: {"+sandbox.LogAnnotation+"main: from a Job}}\n    spec:", 1)
	f.Install(f.ChartOf(passwordSecret, pod("a-attach", "{{ .Values.attach }}", "login with hunter2\nno answer from the AMF"),
		pod("b-ping", "1", "pong"), task,
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: a-a, annotations: {helm.sh/hook: test}}}`), Set("attach=fails"))
	results := func(results []*kdumgrv1.TestResult) (lines []string) {
		for _, result := range results {
			lines = append(lines, fmt.Sprintf("%s/%s %t %s", result.GetKind(), result.GetName(), result.GetPassed(), result.GetLog()))
		}
		return lines
	}

	failure := f.RequireError(ErrOf(f.TryTest()),
		codes.FailedPrecondition, kdu.TestFailed, "1 of 3 tests failed", "a-attach", "exited with code 3", "no answer from the AMF")
	require.Equal(t, []string{"Pod/a-attach false login with " + kdu.Mask + "\nno answer from the AMF\n", "Pod/b-ping true pong\n",
		"Job/task true from a Job\n"},
		results(f.Operation(failure.OperationID).GetTestResults()))
	require.Nil(t, f.Get("Pod", "a-attach"))
	require.Nil(t, f.Get("Pod", "b-ping"))
	require.Regexp(t, `(?s)TEST SUITE: +a-attach.*Phase: +Failed.*b-ping.*Succeeded`, f.Helm3().Run("status"))
	require.Equal(t, "1 deployed", f.History())
	require.Equal(t, []string{"main: from a Job"}, readLogs(f, &kdumgrv1.GetLogsRequest{}))

	passed, err := f.TryTest("b-ping")
	require.NoError(t, err)
	require.Equal(t, []string{"Pod/b-ping true pong\n"}, results(passed.GetResults()))
	f.RequireError(ErrOf(f.TryTest("c")), codes.InvalidArgument, kdu.InvalidArgument, "tests[0]", "a-attach, b-ping, task")
	foreign := f.Named("foreign")
	foreign.Helm3().Install(f.Pack(nil))
	none, err := foreign.TryTest()
	require.NoError(t, err)
	require.Len(t, f.Instances(), 1)
	require.Equal(t, []string{"the chart has no tests"}, none.GetOperation().GetWarnings())
}
