package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// It is not parallel, as it keeps the processors busy.
func TestRunawayChartsAreRefused(t *testing.T) {
	s := newSerialSite(t)
	s = s.on(s.startServer(fmt.Sprint("--max-render-time=", kdu.DefaultLimits().RenderTime.Max))).ownCluster()
	good := s.named("good")
	good.install(s.chartOf(configMap))
	for name, runaway := range map[string]struct {
		archive []byte
		limit   string
	}{
		"self-referring tpl": {s.caseChart("self-referring-tpl"), "--max-render-(memory|time)"},
		"endless loop":       {s.chartOf(`{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}`), "--max-render-time"},
		"huge output":        {s.chartOf(`# {{ repeat 40000000 "x" }}`), "--max-render-output"},
		"endless output":     {s.chartOf(`{{ $line := repeat 1000000 "x" }}{{ range until 1000000 }}{{ $line }}{{ end }}`), "--max-render-(memory|time)"},
	} {
		began := time.Now()
		id := s.install(runaway.archive, async).GetOperation().GetId()
		good.upgrade(set("value=" + name))
		op := s.ended(id)
		require.Less(t, op.GetEndTime().AsTime().Sub(began), 15*time.Second, name)
		require.Equal(t, string(kdu.LimitExceeded), op.GetError().GetReason(), op.GetError())
		require.Regexp(t, runaway.limit, op.GetError().GetMessage())
		t.Logf("%s, after %s: %s", name, op.GetEndTime().AsTime().Sub(began), op.GetError().GetMessage())
		if name == "endless loop" {
			require.Less(t, good.status().GetInstance().GetUpdateTime().AsTime(), op.GetEndTime().AsTime())
		}
	}
	require.Empty(t, s.history())
}

func TestChartsReachNothingOfTheServers(t *testing.T) {
	s := newSite(t)
	secret := s.file("secret.json", []byte(`{"required": ["hunter2"]}`))
	site := s.newWeb(nil)
	const invalid = codes.InvalidArgument
	for _, function := range []string{"env", "expandenv"} {
		s.refused(errOf(s.tryRender(sent(s.chartOf(`{{ `+function+` "HOME" }}`)))), invalid, kdu.TemplateError, "not defined")
	}
	require.Equal(t, "[] [] [] 0", s.print(`[{{ getHostByName "localhost" }}] [{{ .Files.Get "`+secret+`" }}] [{{ .Files.Get "../../../..`+secret+`" }}] {{ len (.Files.Glob "/**") }}`, validate))
	for _, place := range []string{"file://" + secret, secret, site.put("/schema.json", []byte("{}"))} {
		for _, keyword := range []string{"$ref", "$schema"} {
			told := s.refused(errOf(s.tryRender(sent(s.pack(files{"values.schema.json": fmt.Sprintf(`{%q: %q}`, keyword, place)})))), invalid, kdu.InvalidChart, "values.schema.json")
			require.NotContains(t, told.message, "hunter2")
		}
	}
	require.Empty(t, site.take())

	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	writer := tar.NewWriter(zipped)
	for name, text := range (files{"Chart.yaml": "{apiVersion: v2, name: test, version: 1.0.0}", "templates/NOTES.txt": `[{{ .Files.Get "link" }}]`}) {
		require.NoError(t, writer.WriteHeader(&tar.Header{Name: "chart/" + name, Size: int64(len(text))}))
		require.NoError(t, errOf(writer.Write([]byte(text))))
	}
	require.NoError(t, writer.WriteHeader(&tar.Header{Name: "chart/link", Typeflag: tar.TypeSymlink, Linkname: secret}))
	require.NoError(t, writer.Close())
	require.NoError(t, zipped.Close())
	require.Equal(t, "[]", s.render(sent(archive.Bytes())).GetNotes())
}

func TestEachLimitIsAFlag(t *testing.T) {
	s := newSite(t).noCluster()
	s = s.on(s.startServer("--max-archive-size=64KiB", "--max-unpacked-size=1MiB", "--max-chart-file-size=512KiB", "--max-chart-files=20",
		"--max-values-size=4KiB", "--max-values-depth=5", "--max-index-size=8KiB", "--max-fetch-time=3s", "--max-render-output=1MiB", "--max-render-memory=200MiB"))
	site := s.newWeb(nil)
	site.put("/index.yaml", bytes.Repeat([]byte("# index\n"), 2<<10))
	site.intercept(func(out http.ResponseWriter, req *http.Request) bool {
		switch req.URL.Path {
		case "/endless":
			for errOf(out.Write(make([]byte, 1024))) == nil {
				continue
			}
		case "/silent":
			<-req.Context().Done()
		default:
			return false
		}
		return true
	})
	many := func(count, size int) *kdumgrv1.Chart {
		content := files{}
		for i := range count {
			content[fmt.Sprint("data/", i)] = strings.Repeat("x", size)
		}
		return sent(s.pack(content))
	}
	small, large := many(10, 50<<10), s.pack(files{"data": noise(65 << 10)})
	render := func(c *kdumgrv1.Chart, args ...arg) error { return errOf(s.tryRender(c, given(args...))) }
	require.NoError(t, render(small, set("a.b.c.d.e="+strings.Repeat("x", 4000))))
	for flag, refusals := range map[string][]error{
		"archive-size":    {render(sent(large)), errOf(s.tryUpload(large)), render(ref(site.put("/large.tgz", large))), render(ref(site.url + "/endless"))},
		"unpacked-size":   {render(many(3, 400<<10)), render(sent(s.pack(files{"charts/a.tgz": string(many(2, 400<<10).GetArchive()), "charts/b.tgz": string(many(2, 400<<10).GetArchive())})))},
		"chart-file-size": {render(many(1, 600<<10))},
		"chart-files":     {render(many(21, 1))},
		"values-size":     {render(small, set("a="+strings.Repeat("x", 3000)), set("b="+strings.Repeat("x", 3000))), render(small, valuesAt(site.url+"/endless", nil))},
		"values-depth":    {render(small, set("a.b.c.d.e.f=1")), render(small, values("a: [[[[[1]]]]]"))},
		"index-size":      {s.tryAdd("vendor", site.url, nil)},
		"render-output":   {render(sent(s.chartOf(`# {{ repeat 2000000 "x" }}`)))},
		"render-memory":   {render(sent(s.chartOf(`{{ $text := repeat 1000000 "x" }}{{ range until 400 }}{{ $text }}{{ end }}`)))},
	} {
		for _, err := range refusals {
			s.refused(err, codes.InvalidArgument, kdu.LimitExceeded, "--max-"+flag)
		}
	}
	s.refused(render(ref(site.url+"/silent")), codes.Unavailable, kdu.SourceUnreachable, "--max-fetch-time")
	require.NoError(t, render(small))
	require.Contains(t, s.refusesToStart(nil, "--listen=127.0.0.1:0", "--max-chart-files=0"), "--max-chart-files")
	require.Contains(t, s.refusesToStart(nil, "--listen=127.0.0.1:0", "--stable-repo-url=stable"), "--stable-repo-url")
}
