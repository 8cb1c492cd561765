package e2e

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/mongodb"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *site) tryUpload(archive []byte) (*kdumgrv1.UploadChartResponse, error) {
	s.Helper()
	stream, err := s.server.UploadChart(s.ctx)
	require.NoError(s, err)
	for chunk := range slices.Chunk(archive, 1<<20) {
		// Why the stream has ended comes with its reply.
		if stream.Send(&kdumgrv1.UploadChartRequest{Chunk: chunk}) != nil {
			break
		}
	}
	return stream.CloseAndRecv()
}

func noise(size int) string {
	bytes := make([]byte, size)
	_, _ = rand.Read(bytes)
	return string(bytes)
}

func TestUploadTakesMoreThanAMessage(t *testing.T) {
	s := newSite(t)
	content := files{"templates/config.yaml": configMap}
	for i := range 3 {
		content[fmt.Sprint("charts/_unused/", i)] = noise(11 << 20)
	}
	archive := s.pack(content)
	require.Greater(t, len(archive), kdumgrv1.MaxMessageSize)
	uploaded, err := s.tryUpload(archive)
	require.NoError(t, err)
	require.Equal(t, string(kdu.DigestOf(archive)), uploaded.GetDigest())
	require.Equal(t, "test", uploaded.GetMetadata().GetName())
	s.install(nil, from(byDigest(uploaded.GetDigest())), set("value=uploaded"))
	require.Equal(t, "uploaded", s.config("config")["value"])

	s.refused(errOf(s.tryUpload(archive[:1<<20])), codes.InvalidArgument, kdu.InvalidChart)
	s.refused(errOf(s.tryUpload(nil)), codes.InvalidArgument, kdu.InvalidChart, ".tgz")
}

// osmStore returns the site on a server of its own, and a way to write to that one's file store as OSM does.
func (s *site) osmStore(kind string) (_ *site, write func(name, content string)) {
	s.Helper()
	place := s.TempDir()
	write = func(name, content string) {
		require.NoError(s, os.MkdirAll(filepath.Dir(filepath.Join(place, name)), 0o755))
		require.NoError(s, os.WriteFile(filepath.Join(place, name), []byte(content), 0o644))
	}
	if kind == "gridfs" {
		place = lab.mongo + s.namespace
		write = func(name, content string) {
			db, err := mongodb.Connect(s.ctx, place, "")
			require.NoError(s, err)
			_, err = db.GridFSBucket().UploadFromStream(s.ctx, name, strings.NewReader(content), options.GridFSUpload().SetMetadata(bson.M{"type": "file"}))
			require.NoError(s, err)
			require.NoError(s, db.Client().Disconnect(s.ctx))
		}
	}
	return s.on(s.startServer("--files=" + place)).ownCluster(), write
}

func TestOSMsPackagesAndRepositories(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"directory", "gridfs"} {
		t.Run(kind, func(t *testing.T) {
			s, write := newSite(t).osmStore(kind)
			const charts = "4f1c:2/amf_knf/helm-chart-v3s/"
			for name, text := range (files{
				"amf/Chart.yaml":            "{apiVersion: v2, name: amf, version: 1.0.0, dependencies: [{name: db, version: ^2, repository: 'file://../db'}]}",
				"amf/templates/config.yaml": configMap, "amf/templates/config.yaml.bak": "{{ broken", "amf/.helmignore": "*.bak\r\n",
				"db/Chart.yaml": "{apiVersion: v2, name: db, version: 2.1.0}", "db/templates/db.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: db}}",
				"upf-1.0.0.tgz": string(s.versioned("upf", "1.0.0")),
			}) {
				write(charts+name, text)
			}
			s.refused(errOf(s.tryInstall(nil, from(storePath(charts+"amf")))), codes.InvalidArgument, kdu.InvalidChart, "chart.store_path", "dependency_update")
			instance := s.named("").install(nil, from(storePath(charts+"amf/", withDependencies))).GetInstance()
			require.Regexp(t, `^amf-\d{10}$`, instance.GetName())
			require.NotNil(t, s.get("ConfigMap", "db"))
			require.Equal(t, instance.GetChartDigest(), s.inspect(storePath(charts+"amf", withDependencies)).GetDigest())
			s.install(nil, from(storePath(charts+"upf-1.0.0.tgz")))
			require.Equal(t, "1.0.0", s.config("upf")["version"])
			s.refused(errOf(s.tryInspect(storePath(charts+"smf"))), codes.NotFound, kdu.ChartNotFound, charts+"smf")
			s.refused(errOf(s.tryInspect(storePath(charts))), codes.InvalidArgument, kdu.InvalidChart, "no Chart.yaml")
			s.refused(errOf(s.tryInspect(storePath(s.cluster))), codes.PermissionDenied, kdu.SourceDenied)

			server := s.newIdentity()
			repo := s.newWeb(s.serving(server)).demand(basicLogin)
			repo.publish("smf", "1.0.0")
			write(s.cluster+"/helmcerts/vendor/ca.crt", server.cert)
			write(s.cluster+"/.config/helm/repositories.yaml", fmt.Sprintf(`apiVersion: ""
generated: "0001-01-01T00:00:00Z"
repositories:
- {name: vendor, url: %q, username: %s, password: %q, caFile: /app/storage/%s/helmcerts/vendor/ca.crt, certFile: "", keyFile: ""}
- {name: elsewhere, url: %[1]q, caFile: %[5]q}
`, repo.url, username, password, s.cluster, s.file("ca.crt", []byte(server.cert))))
			require.Equal(t, "1.0.0", s.resolve(ref("vendor/smf")))
			require.Contains(t, s.repositories(), s.cluster+"/vendor OSM")
			s.refused(errOf(s.tryInspect(ref("elsewhere/smf"))), codes.FailedPrecondition, kdu.InvalidRepository, "not in the cluster's directory")
			s.refused(errOf(s.ownCluster().tryInspect(ref("vendor/smf"))), codes.NotFound, kdu.RepositoryNotFound)

			write(s.cluster+"/.config/helm/repositories.yaml", "repositories: [")
			s.add("own", repo.url, &kdumgrv1.Credentials{Username: username, Password: password, Ca: server.cert})
			require.Contains(t, s.inspect(ref("own/smf")).GetWarnings()[0], "repositories.yaml")
			s.refused(errOf(s.tryInspect(ref("vendor/smf"))), codes.FailedPrecondition, kdu.InvalidRepository, "repositories.yaml")
		})
	}
}

func TestPlainFilesBecomeAChart(t *testing.T) {
	s := newSite(t)
	s.install(nil, from(&kdumgrv1.Chart{Files: files{
		"resources/config.yaml": configMap, "values.yaml": "value: 999010000000123", "crds/widget.yaml": crd(s.group()),
		"widget.json": `{"apiVersion": "` + s.group() + `/v1", "kind": "Widget", "metadata": {"name": "w"}}`,
	}}))
	require.Equal(t, "999010000000123", s.config("config")["value"])
	require.NotNil(t, s.get("Widget."+s.group(), "w"))
	s.upgrade(set("value=later"))
	require.Equal(t, "later", s.config("config")["value"])
	s.helm3().run("uninstall")
	require.Nil(t, s.get("ConfigMap", "config"))

	const invalid = codes.InvalidArgument
	for _, outside := range []string{"../a.yaml", "/etc/a.yaml", `..\a.yaml`, "", "values.yml", "amf/Chart.yaml"} {
		s.refused(errOf(s.tryRender(&kdumgrv1.Chart{Files: files{outside: configMap}})), invalid, kdu.InvalidChart, "chart.files")
	}
	s.refused(errOf(s.tryRender(&kdumgrv1.Chart{})), invalid, kdu.InvalidArgument, "exactly one")
	s.refused(errOf(s.tryRender(ref("a/b", func(c *kdumgrv1.Chart) { c.Files = files{"a.yaml": ""} }))), invalid, kdu.InvalidArgument, "exactly one")
}

func TestDependencyUpdateUsesEverySource(t *testing.T) {
	s := newSite(t).ownCluster()
	public, private, r := s.newWeb(nil), s.newWeb(nil).demand(basicLogin), s.newRegistry()
	public.publish("db", "1.0.0", "1.1.0", "2.0.0")
	private.publish("nrf", "1.0.0")
	private.publish("udm", "1.0.0")
	r.publish("upf", "1.0.0")
	s.add("vendor", private.url, login())
	s.add("images", "oci://"+r.host, r.credentials())
	core := func(dependencies string, more files) *kdumgrv1.Chart {
		more["Chart.yaml"] = "{apiVersion: v2, name: core, version: 1.0.0, dependencies: [" + dependencies + "]}"
		return sent(s.pack(more), withDependencies)
	}
	db := "{name: db, version: ^1, repository: '" + public.url + "'}"

	s.install(nil, from(core(db+`, {name: nrf, version: "*", repository: "@vendor"}, {name: udm, version: 1.0.0, repository: "`+private.url+`/"},
		{name: upf, version: 1.x, repository: "oci://`+r.host+`/5g"}, {name: common, version: 1.0.0, repository: "file://components/common"}`,
		files{"components/common/Chart.yaml": "{apiVersion: v2, name: common, version: 1.0.0}", "components/common/templates/config.yaml": configMap})))
	for _, name := range []string{"nrf", "udm", "upf", "config"} {
		require.NotNil(t, s.get("ConfigMap", name), name)
	}
	require.Equal(t, "1.1.0", s.config("db")["version"])
	lock := func(version string) files {
		return files{"Chart.lock": "dependencies: [{name: db, version: " + version + ", repository: '" + public.url + "'}]"}
	}
	s.upgrade(from(core(db, lock("1.0.0"))))
	require.Equal(t, "1.0.0", s.config("db")["version"])

	const invalid = codes.InvalidArgument
	s.refused(errOf(s.tryRender(core(db, lock("2.0.0")))), invalid, kdu.InvalidChart, `dependency "db"`, "helm dependency update")
	s.refused(errOf(s.tryRender(core(strings.Replace(db, "^1", "^3", 1), files{}))), codes.NotFound, kdu.VersionNotFound, `dependency "db"`, "2.0.0")
	s.refused(errOf(s.tryRender(core("{name: db, version: 1.0.0}", files{}))), invalid, kdu.InvalidChart, "names no repository")
	for _, outside := range []string{"../db", t.TempDir()} {
		s.refused(errOf(s.tryRender(core("{name: db, version: 1.0.0, repository: 'file://"+outside+"'}", files{}))), invalid, kdu.InvalidChart, "outside the chart")
	}

	public.take()
	parent := private.put("/core.tgz", core(db, files{}).GetArchive())
	s.noCluster().render(ref(parent, using(login()), withDependencies))
	require.NotContains(t, fmt.Sprint(public.take()), "Basic")
}

func TestInspectDescribesAChart(t *testing.T) {
	s := newSite(t).noCluster()
	archive := s.pack(files{
		"Chart.yaml":  "{apiVersion: v2, name: amf, version: 1.0.0, appVersion: '3.2', keywords: [5g], dependencies: [{name: db, version: 1.0.0, condition: db.on}]}",
		"values.yaml": "# The image's tag.\ntag: '7'\ndb: {'on': false}\n", "values.schema.json": `{"type": "object"}`, "README.md": "# AMF",
		"crds/widget.yaml": crd(s.group()), "templates/main.yaml": deployment + "\n      initContainers: [{name: wait, image: 'registry.invalid/wait:1'}]",
		"templates/hook.yaml":  strings.Replace(job("helm.sh/hook: pre-install"), "/nf:", "/hook:", 1),
		"charts/db/Chart.yaml": "{apiVersion: v2, name: db, version: 1.0.0}", "charts/db/templates/db.yaml": strings.Replace(workload("StatefulSet"), "/nf:", "/db:", 1),
	})
	requireProtosEqual(t, &kdumgrv1.InspectChartResponse{
		Metadata: &kdumgrv1.ChartMetadata{
			ApiVersion: "v2", Name: "amf", Version: "1.0.0", AppVersion: "3.2", Keywords: []string{"5g"},
			Dependencies: []*kdumgrv1.Dependency{{Name: "db", Version: "1.0.0", Condition: "db.on"}},
		},
		Digest: string(kdu.DigestOf(archive)), Values: "# The image's tag.\ntag: '7'\ndb: {'on': false}\n", Schema: `{"type": "object"}`, Readme: "# AMF",
		Images: []string{"registry.invalid/hook:7", "registry.invalid/nf:7", "registry.invalid/wait:1"},
	}, s.inspect(sent(archive)))

	more, err := s.server.InspectChart(s.ctx, &kdumgrv1.InspectChartRequest{
		Chart: byDigest(string(kdu.DigestOf(archive))), IncludeCrds: true, Values: layers(set("db.on=true")),
	})
	require.NoError(t, err)
	require.Equal(t, []string{crd(s.group())}, more.GetCrds())
	require.Contains(t, more.GetImages(), "registry.invalid/db:1")

	more, err = s.server.InspectChart(s.ctx, &kdumgrv1.InspectChartRequest{Chart: sent(archive), Values: layers(sensitive(set("tag=hunter2")))})
	require.NoError(t, err)
	require.Contains(t, more.GetImages(), "registry.invalid/nf:"+kdu.Mask)

	needy := s.inspect(sent(s.chartOf(`{{ required "give a DNN" .Values.dnn }}`)))
	require.Equal(t, "test", needy.GetMetadata().GetName())
	require.Contains(t, needy.GetWarnings()[0], "give a DNN")
}
