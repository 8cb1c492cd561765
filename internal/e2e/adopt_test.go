package e2e

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *site) tryAdopt(args ...arg) (*kdumgrv1.AdoptResponse, error) {
	r := s.request(args)
	return s.server.Adopt(s.ctx, &kdumgrv1.AdoptRequest{ClusterId: r.ClusterId, Namespace: r.Namespace, Name: r.Name, Chart: r.Chart, PostRender: r.PostRender})
}

// releases reads ListReleases two at a time.
func (s *site) releases() (lines []string) {
	s.Helper()
	for req := (&kdumgrv1.ListReleasesRequest{ClusterId: s.cluster, Namespace: s.namespace, PageSize: 2}); ; {
		resp, err := s.server.ListReleases(s.ctx, req)
		require.NoError(s, err)
		for _, r := range resp.GetReleases() {
			lines = append(lines, fmt.Sprintf("%s %d %s foreign=%t", r.GetName(), r.GetRevision(), r.GetChartName(), r.GetForeign()))
		}
		if req.PageToken = resp.GetNextPageToken(); req.GetPageToken() == "" {
			return lines
		}
	}
}

func TestHelmsReleaseIsListedAdoptedAndScaled(t *testing.T) {
	t.Parallel()
	for name, tool := range helms {
		t.Run(name, func(t *testing.T) {
			s := newSite(t).named("adopted-" + name)
			recorder := s.newRecorder()
			s = s.register(recorder.kubeconfig)
			content := files{
				"values.yaml": "replicaCount: 1", "templates/main.yaml": scaled("main", "{{ .Values.replicaCount }}"),
				"charts/db/Chart.yaml": "{apiVersion: v2, name: db, version: 1.0.0}", "charts/db/templates/config.yaml": configMap,
			}
			archive := s.pack(content)
			with := func(name, text string) arg {
				other := maps.Clone(content)
				other[name] = text
				return chart(s.pack(other))
			}
			s.helm(tool).install(archive, "--set=db.value=theirs")
			s.eventually("its pod is ready", func() bool { return s.status().GetReady() })
			pod := s.pods()[0]
			require.Equal(t, []string{s.name + " 1 test foreign=true"}, s.releases())
			s.refused(errOf(s.tryScale("", 2)), codes.FailedPrecondition, kdu.ChartNotKept, "send test 1.0.0")

			const precondition = codes.FailedPrecondition
			s.refused(errOf(s.tryAdopt(with("Chart.yaml", "{apiVersion: v2, name: test, version: 1.0.1}"))), precondition, kdu.ChartMismatch, "that is test 1.0.0")
			s.refused(errOf(s.tryAdopt(with("templates/main.yaml", scaled("main", "1")))), precondition, kdu.ChartMismatch, "templates/main.yaml")
			s.refused(errOf(s.tryAdopt(with("charts/db/templates/config.yaml", ""))), precondition, kdu.ChartMismatch, "ConfigMap")
			s.refused(errOf(s.tryAdopt(chart(archive), postRender(&kdumgrv1.PostRender{IncludeSelectors: true, Labels: map[string]string{"site": "a"}}))),
				precondition, kdu.ChartMismatch, "selector of Deployment main")
			require.Empty(t, s.instances())
			adopted, err := s.in("").tryAdopt()
			require.NoError(t, err)
			require.Contains(t, adopted.GetOperation().GetWarnings()[0], "send it with Adopt")
			adopted, err = s.tryAdopt(chart(archive))
			require.NoError(t, err)
			require.Empty(t, adopted.GetOperation().GetWarnings())
			require.Equal(t, string(kdu.DigestOf(archive)), adopted.GetInstance().GetChartDigest())
			require.Empty(t, recorder.take())
			require.Equal(t, []string{s.name + " 1 test foreign=false"}, s.releases())

			s.in("").scale("", 2)
			require.Equal(t, []string{"PATCH deployments/main"}, recorder.takeObjectWrites())
			require.Len(t, s.pods(), 2)
			require.Equal(t, pod.UID, s.get("Pod", pod.Name).GetUID())
			require.Equal(t, "theirs", s.config("config")["value"])
		})
	}
}

func TestReleasesAreListedAsFarAsTheCredentialsSee(t *testing.T) {
	s := newSite(t)
	limited := s.register(s.limitedKubeconfig())
	limited.named("a").install(s.pack(nil))
	limited.named("a").upgrade()
	s.named("b").helm3().install(s.pack(nil))
	s.create(`{apiVersion: v1, kind: Secret, metadata: {name: sh.helm.release.v1.c.v7, labels: {owner: helm, name: c, version: "7", status: deployed}}}`)
	want := []string{"a 2 test foreign=false", "b 1 test foreign=true", "c 7  foreign=true"}
	require.Equal(t, want, limited.in("").releases())
	all, err := s.server.ListReleases(s.ctx, &kdumgrv1.ListReleasesRequest{ClusterId: s.cluster, PageSize: 1000})
	require.NoError(t, err)
	require.Len(t, slices.DeleteFunc(all.GetReleases(), func(r *kdumgrv1.Instance) bool { return r.GetNamespace() != s.namespace }), 3)
}
