package charts

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/store/mongodb"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/harness/registry"
)

func allowPrereleases(c *kdumgrv1.Chart) { c.Devel = true }
func withDependencies(c *kdumgrv1.Chart) { c.DependencyUpdate = true }

func TestUploadTakesMoreThanAMessage(t *testing.T) {
	f := NewFixture(t)
	content := Files{"templates/config.yaml": ConfigMap}
	for i := range 3 {
		content[fmt.Sprint("charts/_unused/", i)] = RandomBytes(11 << 20)
	}
	archive := f.Pack(content)
	require.Greater(t, len(archive), kdumgrv1.MaxMessageSize)
	uploaded, err := f.TryUpload(archive)
	require.NoError(t, err)
	require.Equal(t, string(kdu.DigestOf(archive)), uploaded.GetDigest())
	require.Equal(t, "test", uploaded.GetMetadata().GetName())
	f.Install(nil, ChartFrom(ByDigest(uploaded.GetDigest())), Set("value=uploaded"))
	require.Equal(t, "uploaded", f.ConfigMap("config")["value"])

	f.RequireError(ErrOf(f.TryUpload(archive[:1<<20])), codes.InvalidArgument, kdu.InvalidChart)
	f.RequireError(ErrOf(f.TryUpload(nil)), codes.InvalidArgument, kdu.InvalidChart, ".tgz")
}

// startOnOSMStore starts a server on a new file store of that kind.
// It returns a fixture on the server, and a function that writes to the store as OSM does.
func startOnOSMStore(f *Fixture, kind string) (_ *Fixture, write func(name, content string)) {
	f.Helper()
	place := f.TempDir()
	write = func(name, content string) {
		require.NoError(f, os.MkdirAll(filepath.Dir(filepath.Join(place, name)), 0o755))
		require.NoError(f, os.WriteFile(filepath.Join(place, name), []byte(content), 0o644))
	}
	if kind == "gridfs" {
		place = Env.MongoURI + f.Namespace
		write = func(name, content string) {
			db, err := mongodb.Connect(f.Ctx, place, "")
			require.NoError(f, err)
			_, err = db.GridFSBucket().UploadFromStream(f.Ctx, name, strings.NewReader(content),
				options.GridFSUpload().SetMetadata(bson.M{"type": "file"}))
			require.NoError(f, err)
			require.NoError(f, db.Client().Disconnect(f.Ctx))
		}
	}
	return f.OnServer(f.StartServer("--files=" + place)).WithOwnClusterID(), write
}

func TestOSMsPackagesAndRepositories(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"directory", "gridfs"} {
		t.Run(kind, func(t *testing.T) {
			f, write := startOnOSMStore(NewFixture(t), kind)
			const charts = "4f1c:2/amf_knf/helm-chart-v3s/"
			for name, text := range (Files{
				"amf/Chart.yaml": "{apiVersion: v2, name: amf, version: 1.0.0, dependencies: [{name: db, version: ^2, " +
					"repository: 'file://../db'}]}",
				"amf/templates/config.yaml": ConfigMap, "amf/templates/config.yaml.bak": "{{ broken", "amf/.helmignore": "*.bak\r\n",
				"db/Chart.yaml":        "{apiVersion: v2, name: db, version: 2.1.0}",
				"db/templates/db.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: db}}",
				"upf-1.0.0.tgz":        string(f.UniqueChart("upf", "1.0.0")),
			}) {
				write(charts+name, text)
			}
			f.RequireError(ErrOf(f.TryInstall(nil, ChartFrom(StorePath(charts+"amf")))),
				codes.InvalidArgument, kdu.InvalidChart, "chart.store_path", "dependency_update")
			instance := f.Named("").Install(nil, ChartFrom(StorePath(charts+"amf/", withDependencies))).GetInstance()
			require.Regexp(t, `^amf-\d{10}$`, instance.GetName())
			require.NotNil(t, f.Get("ConfigMap", "db"))
			require.Equal(t, instance.GetChartDigest(), f.Inspect(StorePath(charts+"amf", withDependencies)).GetDigest())
			f.Install(nil, ChartFrom(StorePath(charts+"upf-1.0.0.tgz")))
			require.Equal(t, "1.0.0", f.ConfigMap("upf")["version"])
			f.RequireError(ErrOf(f.TryInspect(StorePath(charts+"smf"))), codes.NotFound, kdu.ChartNotFound, charts+"smf")
			f.RequireError(ErrOf(f.TryInspect(StorePath(charts))), codes.InvalidArgument, kdu.InvalidChart, "no Chart.yaml")
			f.RequireError(ErrOf(f.TryInspect(StorePath(f.ClusterID))), codes.PermissionDenied, kdu.SourceDenied)

			server := f.NewIdentity()
			repo := f.NewWebServer(f.TLSConfig(server)).RequireAuth(BasicAuth)
			repo.Publish("smf", "1.0.0")
			write(f.ClusterID+"/helmcerts/vendor/ca.crt", server.Cert)
			write(f.ClusterID+"/.config/helm/repositories.yaml", fmt.Sprintf(`apiVersion: ""
generated: "0001-01-01T00:00:00Z"
repositories:
- {name: vendor, url: %q, username: %s, password: %q, caFile: /app/storage/%s/helmcerts/vendor/ca.crt, certFile: "", keyFile: ""}
- {name: elsewhere, url: %[1]q, caFile: %[5]q}
`, repo.URL, Username, Password, f.ClusterID, f.WriteFile("ca.crt", []byte(server.Cert))))
			require.Equal(t, "1.0.0", f.ResolveVersion(Ref("vendor/smf")))
			require.Contains(t, f.Repositories(), f.ClusterID+"/vendor OSM")
			f.RequireError(ErrOf(f.TryInspect(Ref("elsewhere/smf"))),
				codes.FailedPrecondition, kdu.InvalidRepository, "not in the cluster's directory")
			f.RequireError(ErrOf(f.WithOwnClusterID().TryInspect(Ref("vendor/smf"))), codes.NotFound, kdu.RepositoryNotFound)

			write(f.ClusterID+"/.config/helm/repositories.yaml", "repositories: [")
			f.AddRepository("own", repo.URL, &kdumgrv1.Credentials{Username: Username, Password: Password, Ca: server.Cert})
			require.Contains(t, f.Inspect(Ref("own/smf")).GetWarnings()[0], "repositories.yaml")
			f.RequireError(ErrOf(f.TryInspect(Ref("vendor/smf"))), codes.FailedPrecondition, kdu.InvalidRepository, "repositories.yaml")
		})
	}
}

func TestPlainFilesBecomeAChart(t *testing.T) {
	f := NewFixture(t)
	f.Install(nil, ChartFrom(&kdumgrv1.Chart{Files: Files{
		"resources/config.yaml": ConfigMap, "values.yaml": "value: 999010000000123", "crds/widget.yaml": CRD(f.APIGroup()),
		"widget.json": `{"apiVersion": "` + f.APIGroup() + `/v1", "kind": "Widget", "metadata": {"name": "w"}}`,
	}}))
	require.Equal(t, "999010000000123", f.ConfigMap("config")["value"])
	require.NotNil(t, f.Get("Widget."+f.APIGroup(), "w"))
	f.Upgrade(Set("value=later"))
	require.Equal(t, "later", f.ConfigMap("config")["value"])
	f.Helm3().Run("uninstall")
	require.Nil(t, f.Get("ConfigMap", "config"))

	const invalid = codes.InvalidArgument
	for _, outside := range []string{"../a.yaml", "/etc/a.yaml", `..\a.yaml`, "", "values.yml", "amf/Chart.yaml"} {
		f.RequireError(ErrOf(f.TryRender(&kdumgrv1.Chart{Files: Files{outside: ConfigMap}})), invalid, kdu.InvalidChart, "chart.files")
	}
	f.RequireError(ErrOf(f.TryRender(&kdumgrv1.Chart{})), invalid, kdu.InvalidArgument, "exactly one")
	f.RequireError(ErrOf(f.TryRender(Ref("a/b", func(c *kdumgrv1.Chart) { c.Files = Files{"a.yaml": ""} }))),
		invalid, kdu.InvalidArgument, "exactly one")
}

func TestDependencyUpdateUsesEverySource(t *testing.T) {
	f := NewFixture(t).WithOwnClusterID()
	public, private, r := f.NewWebServer(nil), f.NewWebServer(nil).RequireAuth(BasicAuth), registry.New(f)
	public.Publish("db", "1.0.0", "1.1.0", "2.0.0")
	private.Publish("nrf", "1.0.0")
	private.Publish("udm", "1.0.0")
	r.Publish("upf", "1.0.0")
	f.AddRepository("vendor", private.URL, Login())
	f.AddRepository("images", "oci://"+r.Host, r.Credentials())
	core := func(dependencies string, more Files) *kdumgrv1.Chart {
		more["Chart.yaml"] = "{apiVersion: v2, name: core, version: 1.0.0, dependencies: [" + dependencies + "]}"
		return Archive(f.Pack(more), withDependencies)
	}
	db := "{name: db, version: ^1, repository: '" + public.URL + "'}"

	f.Install(nil, ChartFrom(core(db+`, {name: nrf, version: "*", repository: "@vendor"}, {name: udm, version: 1.0.0, repository: "`+
		private.URL+`/"},
		{name: upf, version: 1.x, repository: "oci://`+r.Host+
		`/5g"}, {name: common, version: 1.0.0, repository: "file://components/common"}`,
		Files{"components/common/Chart.yaml": "{apiVersion: v2, name: common, version: 1.0.0}",
			"components/common/templates/config.yaml": ConfigMap})))
	for _, name := range []string{"nrf", "udm", "upf", "config"} {
		require.NotNil(t, f.Get("ConfigMap", name), name)
	}
	require.Equal(t, "1.1.0", f.ConfigMap("db")["version"])
	lock := func(version string) Files {
		return Files{"Chart.lock": "dependencies: [{name: db, version: " + version + ", repository: '" + public.URL + "'}]"}
	}
	f.Upgrade(ChartFrom(core(db, lock("1.0.0"))))
	require.Equal(t, "1.0.0", f.ConfigMap("db")["version"])

	const invalid = codes.InvalidArgument
	f.RequireError(ErrOf(f.TryRender(core(db, lock("2.0.0")))), invalid, kdu.InvalidChart, `dependency "db"`, "helm dependency update")
	f.RequireError(ErrOf(f.TryRender(core(strings.Replace(db, "^1", "^3", 1), Files{}))),
		codes.NotFound, kdu.VersionNotFound, `dependency "db"`, "2.0.0")
	f.RequireError(ErrOf(f.TryRender(core("{name: db, version: 1.0.0}", Files{}))), invalid, kdu.InvalidChart, "names no repository")
	for _, outside := range []string{"../db", t.TempDir()} {
		f.RequireError(ErrOf(f.TryRender(core("{name: db, version: 1.0.0, repository: 'file://"+outside+"'}", Files{}))),
			invalid, kdu.InvalidChart, "outside the chart")
	}

	public.TakeRequests()
	parent := private.Put("/core.tgz", core(db, Files{}).GetArchive())
	f.WithoutCluster().Render(Ref(parent, Credentials(Login()), withDependencies))
	require.NotContains(t, fmt.Sprint(public.TakeRequests()), "Basic")
}

func TestInspectDescribesAChart(t *testing.T) {
	f := NewFixture(t).WithoutCluster()
	archive := f.Pack(Files{
		"Chart.yaml": "{apiVersion: v2, name: amf, version: 1.0.0, appVersion: '3.2', keywords: [5g], dependencies: [{name: db, " +
			"version: 1.0.0, condition: db.on}]}",
		"values.yaml": "# The image's tag.\ntag: '7'\ndb: {'on': false}\n", "values.schema.json": `{"type": "object"}`,
		"README.md":                   "# AMF",
		"crds/widget.yaml":            CRD(f.APIGroup()),
		"templates/main.yaml":         Deployment + "\n      initContainers: [{name: wait, image: 'registry.invalid/wait:1'}]",
		"templates/hook.yaml":         strings.Replace(Job("helm.sh/hook: pre-install"), "/nf:", "/hook:", 1),
		"charts/db/Chart.yaml":        "{apiVersion: v2, name: db, version: 1.0.0}",
		"charts/db/templates/db.yaml": strings.Replace(Workload("StatefulSet"), "/nf:", "/db:", 1),
	})
	RequireProtosEqual(t, &kdumgrv1.InspectChartResponse{
		Metadata: &kdumgrv1.ChartMetadata{
			ApiVersion: "v2", Name: "amf", Version: "1.0.0", AppVersion: "3.2", Keywords: []string{"5g"},
			Dependencies: []*kdumgrv1.Dependency{{Name: "db", Version: "1.0.0", Condition: "db.on"}},
		},
		Digest: string(kdu.DigestOf(archive)), Values: "# The image's tag.\ntag: '7'\ndb: {'on': false}\n",
		Schema: `{"type": "object"}`, Readme: "# AMF",
		Images: []string{"registry.invalid/hook:7", "registry.invalid/nf:7", "registry.invalid/wait:1"},
	}, f.Inspect(Archive(archive)))

	more, err := f.Server.InspectChart(f.Ctx, &kdumgrv1.InspectChartRequest{
		Chart: ByDigest(string(kdu.DigestOf(archive))), IncludeCrds: true, Values: Layers(Set("db.on=true")),
	})
	require.NoError(t, err)
	require.Equal(t, []string{CRD(f.APIGroup())}, more.GetCrds())
	require.Contains(t, more.GetImages(), "registry.invalid/db:1")

	more, err = f.Server.InspectChart(f.Ctx,
		&kdumgrv1.InspectChartRequest{Chart: Archive(archive), Values: Layers(Sensitive(Set("tag=hunter2")))})
	require.NoError(t, err)
	require.Contains(t, more.GetImages(), "registry.invalid/nf:"+kdu.Mask)

	needy := f.Inspect(Archive(f.ChartOf(`{{ required "give a DNN" .Values.dnn }}`)))
	require.Equal(t, "test", needy.GetMetadata().GetName())
	require.Contains(t, needy.GetWarnings()[0], "give a DNN")
}
