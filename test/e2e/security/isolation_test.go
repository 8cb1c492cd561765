package security

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestChartsReachNothingOfTheServers(t *testing.T) {
	f := NewFixture(t)
	secret := f.WriteFile("secret.json", []byte(`{"required": ["hunter2"]}`))
	web := f.NewWebServer(nil)
	const invalid = codes.InvalidArgument
	for _, function := range []string{"env", "expandenv"} {
		f.RequireError(ErrOf(f.TryRender(Archive(f.ChartOf(`{{ `+function+` "HOME" }}`)))), invalid, kdu.TemplateError, "not defined")
	}
	require.Equal(t, "[] [] [] 0", f.RenderText(`[{{ getHostByName "localhost" }}] [{{ .Files.Get "`+secret+
		`" }}] [{{ .Files.Get "../../../..`+secret+`" }}] {{ len (.Files.Glob "/**") }}`, Validate))
	for _, place := range []string{"file://" + secret, secret, web.Put("/schema.json", []byte("{}"))} {
		for _, keyword := range []string{"$ref", "$schema"} {
			failure := f.RequireError(ErrOf(f.TryRender(Archive(f.Pack(Files{"values.schema.json": fmt.Sprintf(`{%q: %q}`, keyword,
				place)})))), invalid, kdu.InvalidChart, "values.schema.json")
			require.NotContains(t, failure.Message, "hunter2")
		}
	}
	require.Empty(t, web.TakeRequests())

	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	writer := tar.NewWriter(zipped)
	for name, text := range (Files{"Chart.yaml": "{apiVersion: v2, name: test, version: 1.0.0}",
		"templates/NOTES.txt": `[{{ .Files.Get "link" }}]`}) {
		require.NoError(t, writer.WriteHeader(&tar.Header{Name: "chart/" + name, Size: int64(len(text))}))
		require.NoError(t, ErrOf(writer.Write([]byte(text))))
	}
	require.NoError(t, writer.WriteHeader(&tar.Header{Name: "chart/link", Typeflag: tar.TypeSymlink, Linkname: secret}))
	require.NoError(t, writer.Close())
	require.NoError(t, zipped.Close())
	require.Equal(t, "[]", f.Render(Archive(archive.Bytes())).GetNotes())
}

func TestEachLimitIsAFlag(t *testing.T) {
	f := NewFixture(t).WithoutCluster()
	f = f.OnServer(f.StartServer("--max-archive-size=64KiB", "--max-unpacked-size=1MiB",
		"--max-chart-file-size=512KiB", "--max-chart-files=20",
		"--max-values-size=4KiB", "--max-values-depth=5", "--max-index-size=8KiB", "--max-fetch-time=3s", "--max-render-output=1MiB",
		"--max-render-memory=200MiB"))
	web := f.NewWebServer(nil)
	web.Put("/index.yaml", bytes.Repeat([]byte("# index\n"), 2<<10))
	web.Intercept(func(out http.ResponseWriter, req *http.Request) bool {
		switch req.URL.Path {
		case "/endless":
			for ErrOf(out.Write(make([]byte, 1024))) == nil {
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
		content := Files{}
		for i := range count {
			content[fmt.Sprint("data/", i)] = strings.Repeat("x", size)
		}
		return Archive(f.Pack(content))
	}
	small, large := many(10, 50<<10), f.Pack(Files{"data": RandomBytes(65 << 10)})
	render := func(c *kdumgrv1.Chart, opts ...Option) error { return ErrOf(f.TryRender(c, RenderWith(opts...))) }
	require.NoError(t, render(small, Set("a.b.c.d.e="+strings.Repeat("x", 4000))))
	for flag, refusals := range map[string][]error{
		"archive-size": {render(Archive(large)), ErrOf(f.TryUpload(large)), render(Ref(web.Put("/large.tgz", large))),
			render(Ref(web.URL + "/endless"))},
		"unpacked-size": {render(many(3, 400<<10)),
			render(Archive(f.Pack(Files{"charts/a.tgz": string(many(2, 400<<10).GetArchive()),
				"charts/b.tgz": string(many(2, 400<<10).GetArchive())})))},
		"chart-file-size": {render(many(1, 600<<10))},
		"chart-files":     {render(many(21, 1))},
		"values-size": {render(small, Set("a="+strings.Repeat("x", 3000)), Set("b="+strings.Repeat("x", 3000))),
			render(small, ValuesAt(web.URL+"/endless", nil))},
		"values-depth":  {render(small, Set("a.b.c.d.e.f=1")), render(small, Values("a: [[[[[1]]]]]"))},
		"index-size":    {f.TryAddRepository("vendor", web.URL, nil)},
		"render-output": {render(Archive(f.ChartOf(`# {{ repeat 2000000 "x" }}`)))},
		"render-memory": {render(Archive(f.ChartOf(`{{ $text := repeat 1000000 "x" }}{{ range until 400 }}{{ $text }}{{ end }}`)))},
	} {
		for _, err := range refusals {
			f.RequireError(err, codes.InvalidArgument, kdu.LimitExceeded, "--max-"+flag)
		}
	}
	f.RequireError(render(Ref(web.URL+"/silent")), codes.Unavailable, kdu.SourceUnreachable, "--max-fetch-time")
	require.NoError(t, render(small))
	require.Contains(t, f.ServeFails(nil, "--listen=127.0.0.1:0", "--max-chart-files=0"), "--max-chart-files")
	require.Contains(t, f.ServeFails(nil, "--listen=127.0.0.1:0", "--stable-repo-url=stable"), "--stable-repo-url")
}
