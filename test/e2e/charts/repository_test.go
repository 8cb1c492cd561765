package charts

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestInstallFromAPrivateRepository(t *testing.T) {
	f := NewFixture(t).WithOwnClusterID()
	server := f.NewIdentity()
	repo := f.NewWebServer(f.TLSConfig(server)).RequireAuth(BasicAuth)
	archive := repo.Publish("amf", "1.2.0", "1.2.3")
	f.AddRepository("vendor", repo.URL, &kdumgrv1.Credentials{Username: Username, Password: Password, Ca: server.Cert})

	instance := f.Named("").Install(nil, ChartFrom(Ref("vendor/amf:1.2.3"))).GetInstance()
	require.Regexp(t, `^vendor-amf-1-2-3-\d{10}$`, instance.GetName())
	require.Equal(t, string(kdu.DigestOf(archive)), instance.GetChartDigest())
	f.Named(instance.GetName()).Upgrade(ChartFrom(Ref("vendor/amf", Version("<1.2.3"))))
	require.Equal(t, "1.2.0", f.ConfigMap("amf")["version"])
	require.NotContains(t, f.Server.Log(), Password)
}

func TestRepositoryAuthentication(t *testing.T) {
	f := NewFixture(t).WithoutCluster()
	server, client := f.NewIdentity(), f.NewIdentity()
	try := func(repo *WebServer, credentials *kdumgrv1.Credentials) error {
		return ErrOf(f.TryInspect(Ref("amf", RepositoryURL(repo.URL), Credentials(credentials))))
	}
	const denied = codes.PermissionDenied

	basic := f.NewWebServer(nil).RequireAuth(BasicAuth)
	basic.Publish("amf", "1.0.0")
	require.NoError(t, try(basic, Login()))
	f.RequireError(try(basic, nil), denied, kdu.SourceDenied, basic.URL, "needs credentials")
	wrong := f.RequireError(try(basic, &kdumgrv1.Credentials{Username: Username, Password: "hunter2"}), denied, kdu.SourceDenied,
		"401", "does not accept")
	require.NotContains(t, wrong.Message, "hunter2")
	f.Inspect(Ref("amf", RepositoryURL(strings.Replace(basic.URL, "//", "//"+url.UserPassword(Username, Password).String()+"@", 1))))

	bearer := f.NewWebServer(nil).RequireAuth("Bearer t0ken")
	bearer.Publish("amf", "1.0.0")
	require.NoError(t, try(bearer, &kdumgrv1.Credentials{Token: "t0ken\n"}))
	f.RequireError(try(bearer, &kdumgrv1.Credentials{Token: "t0ken\r\nX-Admin: yes"}),
		codes.InvalidArgument, kdu.InvalidArgument, "chart.credentials.token")

	mutual := f.NewWebServer(f.TLSConfig(server, client))
	mutual.Publish("amf", "1.0.0")
	saved := func(pem string) string { return "\uFEFF" + strings.ReplaceAll(pem, "\n", "\r\n") }
	require.NoError(t, try(mutual, &kdumgrv1.Credentials{Ca: saved(server.Cert), Cert: saved(client.Cert), Key: saved(client.Key)}))
	require.NoError(t, try(mutual, &kdumgrv1.Credentials{InsecureSkipTlsVerify: true, Cert: client.Cert, Key: client.Key}))
	f.RequireError(try(mutual, nil), codes.Unavailable, kdu.SourceUnreachable, "credentials.ca")
	f.RequireError(try(mutual, &kdumgrv1.Credentials{Ca: server.Cert}), denied, kdu.SourceDenied, "client certificate")
	f.RequireError(try(mutual, &kdumgrv1.Credentials{Ca: "/etc/ssl/ca.pem"}),
		codes.InvalidArgument, kdu.InvalidArgument, "chart.credentials.ca", "not its path")
	f.RequireError(try(mutual, &kdumgrv1.Credentials{Cert: client.Cert, Key: server.Key}),
		codes.InvalidArgument, kdu.InvalidArgument, "chart.credentials.cert")
}

func TestVersionsAreChosenAsInHelm(t *testing.T) {
	f := NewFixture(t).WithOwnClusterID()
	repo := f.NewWebServer(nil)
	repo.Publish("amf", "1.10.0", "0.9.0", "2.0.0-rc.1", "1.2.0", "v1.9.0", "1.2.7+b2", "1.2.7+b1", "0.1.0", "0.2.0")
	repo.Publish("upf", "1.0.0-beta")
	repo.AddToIndex(IndexEntry{Name: "amf", Version: "nightly", URLs: []string{"nightly.tgz"}}, IndexEntry{Name: "amf", Version: "3.0.0"})
	f.AddRepository("vendor", repo.URL+"/", nil)
	for wish, want := range map[string]string{
		"": "1.10.0", "1.2.0": "1.2.0", "1.9.0": "v1.9.0", "~1.2": "1.2.7+b2", "1.2.7+b1": "1.2.7+b1", "^0.9": "0.9.0",
		">=1.2, <1.10": "v1.9.0",
		"1.x":          "1.10.0", "2.0.0-rc.1": "2.0.0-rc.1",
	} {
		require.Equal(t, want, f.ResolveVersion(Ref("vendor/amf", Version(wish))), wish)
	}
	require.Equal(t, "2.0.0-rc.1", f.ResolveVersion(Ref("vendor/amf", allowPrereleases)))

	repo.Put("/json/index.yaml",
		[]byte(`{"apiVersion": "v1", "entries": {"amf": [{"version": "1.2.0", "description": "\ud83d\udce1", `+
			`"urls": ["..\/packages\/amf-1.2.0.tgz"]}]}}`))
	require.Equal(t, "1.2.0", f.ResolveVersion(Ref("amf", RepositoryURL(repo.URL+"/json"))))

	const absent, invalid = codes.NotFound, codes.InvalidArgument
	f.RequireError(ErrOf(f.TryInspect(Ref("vendor/amf:1.2.1"))), absent, kdu.VersionNotFound, "chart.ref", `"1.2.1"`,
		"1.2.7+b2, 1.2.7+b1, 1.2.0, 0.9.0, 0.2.0")
	f.RequireError(ErrOf(f.TryInspect(Ref("vendor/amf:^4"))), absent, kdu.VersionNotFound, "2.0.0-rc.1, 1.10.0")
	f.RequireError(ErrOf(f.TryInspect(Ref("vendor/upf"))), absent, kdu.VersionNotFound, "devel", "1.0.0-beta")
	f.RequireError(ErrOf(f.TryInspect(Ref("vendor/AMF2"))), absent, kdu.ChartNotFound, `"AMF2"`, "it has amf")
	f.RequireError(ErrOf(f.TryInspect(Ref("other/amf"))), absent, kdu.RepositoryNotFound, `"other"`, "vendor")
	f.RequireError(ErrOf(f.TryInspect(Ref("vendor/amf", Version("newest")))), invalid, kdu.InvalidArgument, "chart.version")
	f.RequireError(ErrOf(f.TryInspect(Ref("vendor/amf:1.2.0", Version("0.9.0")))), invalid, kdu.InvalidArgument,
		"chart.version", "only one")
	for _, malformed := range []string{"", "amf", "vendor/", "vendor/..", "/etc/passwd", "./amf", "a/b/c:1",
		"vendor/amf:1:2", "file:///etc/passwd"} {
		f.RequireError(ErrOf(f.TryInspect(Ref(malformed))), invalid, kdu.InvalidArgument, "chart.ref")
	}
}

func TestIndexIsReadAgainOnAMiss(t *testing.T) {
	f := NewFixture(t).WithOwnClusterID()
	repo := f.NewWebServer(nil)
	repo.Publish("amf", "1.0.0")
	f.AddRepository("vendor", repo.URL, nil)
	f.Inspect(Ref("vendor/amf:1.0.0"))
	f.Inspect(Ref("vendor/amf:1.0.0"))
	require.Equal(t, []string{"/index.yaml", "/packages/amf-1.0.0.tgz"}, repo.TakeRequests())

	repo.Publish("amf", "1.1.0")
	f.Install(nil, ChartFrom(Ref("vendor/amf:1.1.0")))
	repo.Publish("upf", "1.0.0")
	f.Inspect(Ref("vendor/upf:1.0.0"))
	repo.Publish("amf", "1.2.0", "1.3.0")
	require.Equal(t, "1.3.0", f.ResolveVersion(Ref("vendor/amf")))

	// A version is published again, with other content.
	repo.Entries["amf"] = nil
	again := f.InNamespace("other").UniqueChart("amf", "1.2.0")
	repo.AddToIndex(IndexEntry{Name: "amf", Version: "1.2.0", URLs: []string{repo.Put("/packages/amf-1.2.0.tgz", again)},
		Digest: string(kdu.DigestOf(again))})
	require.Equal(t, string(kdu.DigestOf(again)), f.Inspect(Ref("vendor/amf:1.2.0")).GetDigest())

	repo.Publish("smf", "1.0.0")
	repo.Put("/packages/smf-1.0.0.tgz", again)
	f.RequireError(ErrOf(f.TryInspect(Ref("vendor/smf"))), codes.FailedPrecondition, kdu.DigestMismatch, string(kdu.DigestOf(again)))
}

func TestKeptChartOutlivesItsRepository(t *testing.T) {
	f := NewFixture(t).WithOwnClusterID()
	repo := f.NewWebServer(nil)
	repo.Publish("amf", "1.0.0")
	f.AddRepository("vendor", repo.URL, nil)
	digest := f.Install(nil, ChartFrom(Ref("vendor/amf"))).GetInstance().GetChartDigest()
	f.Uninstall()
	repo.GoDown()

	f.Install(nil, ChartFrom(ByDigest(digest)))
	f.Upgrade()
	require.Contains(t, f.Upgrade(ChartFrom(Ref("vendor/amf"))).GetOperation().GetWarnings()[0], `the index that repository "vendor"`)
	f.RequireError(ErrOf(f.TryUpgrade(ChartFrom(Ref("vendor/amf:2.0.0")))), codes.Unavailable, kdu.SourceUnreachable, repo.URL)

	// The chart came from a repository that only this cluster has.
	for _, stranger := range []*Fixture{f.WithOwnClusterID(), f.WithoutCluster()} {
		f.RequireError(ErrOf(stranger.TryInspect(ByDigest(digest))), codes.NotFound, kdu.ChartNotFound, digest)
		f.RequireError(ErrOf(stranger.TryInspect(Ref("vendor/amf"))), codes.NotFound, kdu.RepositoryNotFound)
	}
	f.RequireError(ErrOf(f.TryInspect(ByDigest("sha256:../../edge1/.kube/config"))),
		codes.InvalidArgument, kdu.InvalidArgument, "chart.digest")
}

func TestCredentialsReachNoSecondHost(t *testing.T) {
	f := NewFixture(t).WithOwnClusterID()
	server, client := f.NewIdentity(), f.NewIdentity()
	repo, second, plain := f.NewWebServer(f.TLSConfig(server, client)), f.NewWebServer(f.TLSConfig(server)), f.NewWebServer(nil)
	archive := f.UniqueChart("amf", "1.0.0")
	second.Put("/amf.tgz", archive)
	repo.Put("/amf.tgz", archive)
	for name, url := range map[string]string{"linked": second.URL + "/amf.tgz", "moved": "moved", "renamed": "renamed",
		"plain": plain.Put("/amf.tgz", archive)} {
		repo.AddToIndex(IndexEntry{Name: name, Version: "1.0.0", URLs: []string{url}})
	}
	repo.Intercept(func(out http.ResponseWriter, req *http.Request) bool {
		to, moved := map[string]string{"/moved": second.URL + "/amf.tgz", "/renamed": "/amf.tgz"}[req.URL.Path]
		if moved {
			http.Redirect(out, req, to, http.StatusTemporaryRedirect)
		}
		return moved
	})
	credentials := &kdumgrv1.Credentials{Username: Username, Password: Password, Ca: server.Cert, Cert: client.Cert, Key: client.Key}
	all := " " + BasicAuth + "+certificate"
	f.AddRepository("vendor", repo.URL+"?signature=s3cret", credentials)

	f.Inspect(Ref("vendor/linked"))
	f.Inspect(Ref("vendor/moved"))
	f.Inspect(Ref(repo.URL + "/moved?signature=s3cret"))
	require.Equal(t, []string{"/amf.tgz", "/amf.tgz", "/amf.tgz"}, second.TakeRequests())
	repo.TakeRequests()
	f.Inspect(Ref("vendor/renamed:1.0.0"))
	require.Equal(t, []string{"/renamed?signature=s3cret" + all, "/amf.tgz" + all}, repo.TakeRequests())

	second.RequireAuth(BasicAuth)
	f.RequireError(ErrOf(f.TryInspect(Ref("vendor/linked"))), codes.PermissionDenied, kdu.SourceDenied, "pass_credentials")
	credentials.PassCredentials = true
	f.AddRepository("vendor", repo.URL+"?signature=s3cret", credentials)
	f.Inspect(Ref("vendor/linked"))
	failure := f.RequireError(ErrOf(f.TryInspect(Ref("vendor/moved"))), codes.PermissionDenied, kdu.SourceDenied, "redirect")
	require.NotContains(t, failure.Message, "s3cret")
	require.Equal(t, []string{"/amf.tgz", "/amf.tgz" + all, "/amf.tgz"}, second.TakeRequests())
	f.Inspect(Ref("vendor/plain"))
	require.Equal(t, []string{"/amf.tgz"}, plain.TakeRequests())
}

func TestArchiveAtAURL(t *testing.T) {
	f := NewFixture(t)
	web := f.NewWebServer(nil)
	archive := f.UniqueChart("amf", "1.0.0")
	url := web.Put("/5g/amf-1.0.0.tgz", archive)
	failures := make(chan int, 2)
	failures <- http.StatusBadGateway
	failures <- http.StatusTooManyRequests
	web.Intercept(func(out http.ResponseWriter, _ *http.Request) bool {
		out.Header().Set("Content-Encoding", "gzip")
		select {
		case code := <-failures:
			out.WriteHeader(code)
			return true
		default:
			return false
		}
	})
	instance := f.Named("").Install(nil, ChartFrom(Ref(url+"?signature=s3cret"))).GetInstance()
	require.Regexp(t, `^amf-1-0-0-tgz-\d{10}$`, instance.GetName())
	require.Equal(t, string(kdu.DigestOf(archive)), instance.GetChartDigest())

	f.RequireError(ErrOf(f.TryInspect(Ref(url, Version("^2")))), codes.NotFound, kdu.VersionNotFound, "amf 1.0.0")
	failure := f.RequireError(ErrOf(f.TryInspect(Ref(web.URL+"/none.tgz?signature=s3cret"))),
		codes.NotFound, kdu.ChartNotFound, "/none.tgz", "404")
	require.NotContains(t, failure.Message, "s3cret")
	f.RequireError(ErrOf(f.TryInspect(Ref(web.Put("/login", []byte("<html>"))))), codes.NotFound, kdu.ChartNotFound, "is a web page")
	f.RequireError(ErrOf(f.TryInspect(Ref(web.Put("/text", []byte("text"))))), codes.InvalidArgument, kdu.InvalidChart, "chart.ref", ".tgz")
}

func TestReplicasShareRepositories(t *testing.T) {
	f := NewFixture(t)
	stable, global, own := f.NewWebServer(nil), f.NewWebServer(nil).RequireAuth(BasicAuth), f.NewWebServer(nil)
	stable.Publish("amf", "1.0.0")
	global.Publish("amf", "2.0.0")
	own.Publish("amf", "3.0.0")
	flags := []string{"--mongo-uri=" + Env.MongoURI + f.Namespace, "--stable-repo-url=" + stable.URL}
	f = f.OnServer(f.StartServer(flags...)).WithOwnClusterID()
	other := f.OnServer(f.StartServer(flags...))

	f.WithoutCluster().AddRepository("vendor", global.URL, Login())
	f.WithoutCluster().AddRepository("mirror", global.URL, Login())
	f.AddRepository("vendor", own.URL, nil)
	require.Equal(t, []string{"/mirror ADDED", "/stable BUILT_IN", "/vendor ADDED", f.ClusterID + "/vendor ADDED"},
		other.WithoutCluster().Repositories())
	require.Equal(t, []string{"/mirror ADDED", "/stable BUILT_IN", f.ClusterID + "/vendor ADDED"}, other.Repositories())
	require.Equal(t, "3.0.0", other.ResolveVersion(Ref("vendor/amf")))
	require.Equal(t, "2.0.0", other.WithoutCluster().ResolveVersion(Ref("vendor/amf")))

	own.TakeRequests()
	updated, err := f.Server.UpdateRepository(f.Ctx, &kdumgrv1.UpdateRepositoryRequest{ClusterId: f.ClusterID})
	require.NoError(t, err)
	require.Len(t, updated.GetRepositories(), 2)
	other.Inspect(Ref("vendor/amf:3.0.0"))
	require.Equal(t, []string{"/index.yaml", "/index.yaml"}, own.TakeRequests())
	require.Empty(t, stable.TakeRequests())
	require.Equal(t, "1.0.0", other.ResolveVersion(Ref("stable/amf")))

	f.RequireError(f.TryAddRepository("vendor", global.URL, nil), codes.PermissionDenied, kdu.SourceDenied, "url: ")
	f.RequireError(f.TryAddRepository("vendor", own.URL+"/none", nil),
		codes.FailedPrecondition, kdu.InvalidRepository, "/none/index.yaml", "404")
	own.Put("/portal/index.yaml", []byte("title: portal"))
	f.RequireError(f.TryAddRepository("vendor", own.URL+"/portal", nil),
		codes.FailedPrecondition, kdu.InvalidRepository, "not a Helm repository")
	f.RequireError(f.TryAddRepository("a/b", own.URL, nil), codes.InvalidArgument, kdu.InvalidArgument, "name: ")
	f.RequireError(f.TryAddRepository("vendor", "charts.invalid", nil), codes.InvalidArgument, kdu.InvalidArgument, "url: ", "https://")
	require.Equal(t, "3.0.0", other.ResolveVersion(Ref("vendor/amf")))

	remove := &kdumgrv1.RemoveRepositoryRequest{ClusterId: f.ClusterID, Name: "vendor"}
	require.NoError(t, ErrOf(f.Server.RemoveRepository(f.Ctx, remove)))
	f.RequireError(ErrOf(f.Server.RemoveRepository(f.Ctx, remove)), codes.NotFound, kdu.RepositoryNotFound, "global")
	require.Equal(t, "2.0.0", other.ResolveVersion(Ref("vendor/amf")))
	global.GoDown()
	f.RequireError(ErrOf(f.Server.UpdateRepository(f.Ctx, &kdumgrv1.UpdateRepositoryRequest{})),
		codes.Unavailable, kdu.SourceUnreachable, `"mirror"`, `"vendor"`)
}
