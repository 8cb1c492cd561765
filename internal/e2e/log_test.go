package e2e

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

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/sandbox"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *site) openLogs(req *kdumgrv1.GetLogsRequest) kdumgrv1.KDUService_GetLogsClient {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, 2*patience)
	s.Cleanup(cancel)
	req.ClusterId, req.Namespace, req.Name = s.cluster, s.namespace, s.name
	stream, err := s.server.GetLogs(ctx, req)
	require.NoError(s, err)
	return stream
}

func logLine(resp *kdumgrv1.GetLogsResponse) string {
	return resp.GetContainer() + ": " + resp.GetLine() + resp.GetUnavailable()
}

func (s *site) tryLogs(req *kdumgrv1.GetLogsRequest) (lines []string, err error) {
	for stream := s.openLogs(req); ; {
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

func (s *site) logs(req *kdumgrv1.GetLogsRequest) []string {
	s.Helper()
	lines, err := s.tryLogs(req)
	require.NoError(s, err)
	return lines
}

// logging returns a Deployment whose container `main` logs the text, in which templates work.
func logging(text string) string {
	return strings.Replace(deployment, "{labels: {app: main}}", `{labels: {app: main}, annotations: {`+sandbox.LogAnnotation+`main: "`+text+`"}}`, 1)
}

const passwordSecret = `{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: hunter2}}`

func TestLogsOfAnInstance(t *testing.T) {
	s := newSite(t)
	stuck := strings.NewReplacer("main", "stuck", `default "1"`, `default "missing"`).Replace(deployment)
	s.install(s.chartOf(logging(`one\npassword hunter2\n{{ repeat 70000 "x" }}\nfour`), passwordSecret, stuck), skipWait)
	s.named("other").install(s.chartOf(strings.ReplaceAll(logging("not ours"), "main", "other")))
	var pod string
	s.eventually("the pods have their states", func() bool {
		pods := s.status().GetPods()
		if len(pods) == 2 && pods[0].GetReady() && pods[1].GetContainers()[0].GetReason() != "" {
			pod = pods[0].GetName()
		}
		return pod != ""
	})
	all := s.logs(&kdumgrv1.GetLogsRequest{})
	require.Len(t, all, 5)
	require.InDelta(t, 64<<10, len(all[2]), 100)
	require.Equal(t, []string{"main: one", "main: password " + kdu.Mask, "main: four", "stuck: it has not started: ImagePullBackOff"}, slices.Delete(all, 2, 3))
	require.Equal(t, "main: password hunter2", s.logs(&kdumgrv1.GetLogsRequest{RevealSecrets: true})[1])
	require.Equal(t, []string{"main: four"}, s.logs(&kdumgrv1.GetLogsRequest{Container: "main", Tail: new(int32(1))}))
	require.Equal(t, []string{"main: it has not been restarted"}, s.logs(&kdumgrv1.GetLogsRequest{Pod: pod, Previous: true}))
	s.refused(errOf(s.tryLogs(&kdumgrv1.GetLogsRequest{Container: "other"})), codes.NotFound, kdu.ContainerNotFound, pod+"/main")
	s.refused(errOf(s.register(s.limitedKubeconfig()).tryLogs(&kdumgrv1.GetLogsRequest{})), codes.PermissionDenied, kdu.ClusterForbidden, "pods/log")

	s.patch("Pod", pod, `metadata: {annotations: {`+sandbox.PreviousLogAnnotation+`main: "panic: no NRF"}}`)
	s.patch("Pod", pod, `status: {containerStatuses: [{name: main, image: nf, imageID: "", ready: true, restartCount: 1, state: {running: {}}, lastState: {terminated: {exitCode: 2}}}]}`, "status")
	require.Equal(t, []string{"main: panic: no NRF"}, s.logs(&kdumgrv1.GetLogsRequest{Pod: pod, Previous: true}))

	s.upgrade(chart(s.chartOf(logging(`one\npassword hunter2\n{{ repeat 70000 "x" }}\nfour`))))
	require.Equal(t, "main: password "+kdu.Mask, s.logs(&kdumgrv1.GetLogsRequest{Pod: pod})[1])
}

func TestFollowedLogsGoOnAcrossCutsAndNewPods(t *testing.T) {
	s := newSite(t)
	cut := make(chan struct{})
	s = s.register(s.behind(func(forward http.Handler) http.Handler {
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
	s.install(s.chartOf(logging(`old\nstarted {{ .Values.tag }}`)), set("tag=1"))
	pod, stream := s.pods()[0].Name, s.openLogs(&kdumgrv1.GetLogsRequest{Follow: true, Tail: new(int32(1))})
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
		s.patch("Pod", pod, `metadata: {annotations: {`+sandbox.LogAnnotation+`main: "old\nstarted 1\n`+text+`"}}`)
	}
	expect("started 1")
	write("third")
	expect("third")
	cut <- struct{}{}
	write(`third\nfourth\nfifth`)
	expect("fourth")
	expect("fifth")
	s.upgrade(set("tag=2"))
	expect("old")
	expect("started 2")
	s.uninstall()
	resp, err := stream.Recv()
	for resp.GetUnavailable() != "" {
		resp, err = stream.Recv()
	}
	require.ErrorIs(t, err, io.EOF)
}

func (s *site) tryTest(names ...string) (*kdumgrv1.TestResponse, error) {
	return s.server.Test(s.ctx, &kdumgrv1.TestRequest{ClusterId: s.cluster, Namespace: s.namespace, Name: s.name, Tests: names})
}

func TestEachTestIsReturnedWithItsLog(t *testing.T) {
	s := newSite(t)
	pod := func(name, tag, log string) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, annotations: {helm.sh/hook: test, helm.sh/hook-delete-policy: 'hook-succeeded,hook-failed', %smain: %q}},
  spec: {restartPolicy: Never, containers: [{name: main, image: "registry.invalid/test:%s"}]}}`, name, sandbox.LogAnnotation, log, tag)
	}
	task := strings.Replace(job("helm.sh/hook: test"), "    spec:", "    metadata: {annotations: {"+sandbox.LogAnnotation+"main: from a Job}}\n    spec:", 1)
	s.install(s.chartOf(passwordSecret, pod("a-attach", "{{ .Values.attach }}", "login with hunter2\nno answer from the AMF"), pod("b-ping", "1", "pong"), task,
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: a-a, annotations: {helm.sh/hook: test}}}`), set("attach=fails"))
	results := func(results []*kdumgrv1.TestResult) (lines []string) {
		for _, result := range results {
			lines = append(lines, fmt.Sprintf("%s/%s %t %s", result.GetKind(), result.GetName(), result.GetPassed(), result.GetLog()))
		}
		return lines
	}

	told := s.refused(errOf(s.tryTest()), codes.FailedPrecondition, kdu.TestFailed, "1 of 3 tests failed", "a-attach", "exited with code 3", "no answer from the AMF")
	require.Equal(t, []string{"Pod/a-attach false login with " + kdu.Mask + "\nno answer from the AMF\n", "Pod/b-ping true pong\n", "Job/task true from a Job\n"},
		results(s.operation(told.operationID).GetTestResults()))
	require.Nil(t, s.get("Pod", "a-attach"))
	require.Nil(t, s.get("Pod", "b-ping"))
	require.Regexp(t, `(?s)TEST SUITE: +a-attach.*Phase: +Failed.*b-ping.*Succeeded`, s.helm3().run("status"))
	require.Equal(t, "1 deployed", s.history())
	require.Equal(t, []string{"main: from a Job"}, s.logs(&kdumgrv1.GetLogsRequest{}))

	passed, err := s.tryTest("b-ping")
	require.NoError(t, err)
	require.Equal(t, []string{"Pod/b-ping true pong\n"}, results(passed.GetResults()))
	s.refused(errOf(s.tryTest("c")), codes.InvalidArgument, kdu.InvalidArgument, "tests[0]", "a-attach, b-ping, task")
	foreign := s.named("foreign")
	foreign.helm3().install(s.pack(nil))
	none, err := foreign.tryTest()
	require.NoError(t, err)
	require.Len(t, s.instances(), 1)
	require.Equal(t, []string{"the chart has no tests"}, none.GetOperation().GetWarnings())
}
