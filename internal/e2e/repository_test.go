package e2e

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestInstallFromAPrivateRepository(t *testing.T) {
	s := newSite(t).ownCluster()
	server := s.newIdentity()
	repo := s.newWeb(s.serving(server)).demand(basicLogin)
	archive := repo.publish("amf", "1.2.0", "1.2.3")
	s.add("vendor", repo.url, &kdumgrv1.Credentials{Username: username, Password: password, Ca: server.cert})

	instance := s.named("").install(nil, from(ref("vendor/amf:1.2.3"))).GetInstance()
	require.Regexp(t, `^vendor-amf-1-2-3-\d{10}$`, instance.GetName())
	require.Equal(t, string(kdu.DigestOf(archive)), instance.GetChartDigest())
	s.named(instance.GetName()).upgrade(from(ref("vendor/amf", version("<1.2.3"))))
	require.Equal(t, "1.2.0", s.config("amf")["version"])
	require.NotContains(t, s.server.Log(), password)
}

func TestRepositoryAuthentication(t *testing.T) {
	s := newSite(t).noCluster()
	server, client := s.newIdentity(), s.newIdentity()
	try := func(repo *web, credentials *kdumgrv1.Credentials) error {
		return errOf(s.tryInspect(ref("amf", repositoryURL(repo.url), using(credentials))))
	}
	const denied = codes.PermissionDenied

	basic := s.newWeb(nil).demand(basicLogin)
	basic.publish("amf", "1.0.0")
	require.NoError(t, try(basic, login()))
	s.refused(try(basic, nil), denied, kdu.SourceDenied, basic.url, "needs credentials")
	wrong := s.refused(try(basic, &kdumgrv1.Credentials{Username: username, Password: "hunter2"}), denied, kdu.SourceDenied, "401", "does not accept")
	require.NotContains(t, wrong.message, "hunter2")
	s.inspect(ref("amf", repositoryURL(strings.Replace(basic.url, "//", "//"+url.UserPassword(username, password).String()+"@", 1))))

	bearer := s.newWeb(nil).demand("Bearer t0ken")
	bearer.publish("amf", "1.0.0")
	require.NoError(t, try(bearer, &kdumgrv1.Credentials{Token: "t0ken\n"}))
	s.refused(try(bearer, &kdumgrv1.Credentials{Token: "t0ken\r\nX-Admin: yes"}), codes.InvalidArgument, kdu.InvalidArgument, "chart.credentials.token")

	mutual := s.newWeb(s.serving(server, client))
	mutual.publish("amf", "1.0.0")
	saved := func(pem string) string { return "\uFEFF" + strings.ReplaceAll(pem, "\n", "\r\n") }
	require.NoError(t, try(mutual, &kdumgrv1.Credentials{Ca: saved(server.cert), Cert: saved(client.cert), Key: saved(client.key)}))
	require.NoError(t, try(mutual, &kdumgrv1.Credentials{InsecureSkipTlsVerify: true, Cert: client.cert, Key: client.key}))
	s.refused(try(mutual, nil), codes.Unavailable, kdu.SourceUnreachable, "credentials.ca")
	s.refused(try(mutual, &kdumgrv1.Credentials{Ca: server.cert}), denied, kdu.SourceDenied, "client certificate")
	s.refused(try(mutual, &kdumgrv1.Credentials{Ca: "/etc/ssl/ca.pem"}), codes.InvalidArgument, kdu.InvalidArgument, "chart.credentials.ca", "not its path")
	s.refused(try(mutual, &kdumgrv1.Credentials{Cert: client.cert, Key: server.key}), codes.InvalidArgument, kdu.InvalidArgument, "chart.credentials.cert")
}

func TestVersionsAreChosenAsInHelm(t *testing.T) {
	s := newSite(t).ownCluster()
	repo := s.newWeb(nil)
	repo.publish("amf", "1.10.0", "0.9.0", "2.0.0-rc.1", "1.2.0", "v1.9.0", "1.2.7+b2", "1.2.7+b1", "0.1.0", "0.2.0")
	repo.publish("upf", "1.0.0-beta")
	repo.list(indexEntry{"amf", "nightly", []string{"nightly.tgz"}, ""}, indexEntry{"amf", "3.0.0", nil, ""})
	s.add("vendor", repo.url+"/", nil)
	for wish, want := range map[string]string{
		"": "1.10.0", "1.2.0": "1.2.0", "1.9.0": "v1.9.0", "~1.2": "1.2.7+b2", "1.2.7+b1": "1.2.7+b1", "^0.9": "0.9.0", ">=1.2, <1.10": "v1.9.0",
		"1.x": "1.10.0", "2.0.0-rc.1": "2.0.0-rc.1",
	} {
		require.Equal(t, want, s.resolve(ref("vendor/amf", version(wish))), wish)
	}
	require.Equal(t, "2.0.0-rc.1", s.resolve(ref("vendor/amf", devel)))

	repo.put("/json/index.yaml", []byte(`{"apiVersion": "v1", "entries": {"amf": [{"version": "1.2.0", "description": "\ud83d\udce1", "urls": ["..\/packages\/amf-1.2.0.tgz"]}]}}`))
	require.Equal(t, "1.2.0", s.resolve(ref("amf", repositoryURL(repo.url+"/json"))))

	const absent, invalid = codes.NotFound, codes.InvalidArgument
	s.refused(errOf(s.tryInspect(ref("vendor/amf:1.2.1"))), absent, kdu.VersionNotFound, "chart.ref", `"1.2.1"`, "1.2.7+b2, 1.2.7+b1, 1.2.0, 0.9.0, 0.2.0")
	s.refused(errOf(s.tryInspect(ref("vendor/amf:^4"))), absent, kdu.VersionNotFound, "2.0.0-rc.1, 1.10.0")
	s.refused(errOf(s.tryInspect(ref("vendor/upf"))), absent, kdu.VersionNotFound, "devel", "1.0.0-beta")
	s.refused(errOf(s.tryInspect(ref("vendor/AMF2"))), absent, kdu.ChartNotFound, `"AMF2"`, "it has amf")
	s.refused(errOf(s.tryInspect(ref("other/amf"))), absent, kdu.RepositoryNotFound, `"other"`, "vendor")
	s.refused(errOf(s.tryInspect(ref("vendor/amf", version("newest")))), invalid, kdu.InvalidArgument, "chart.version")
	s.refused(errOf(s.tryInspect(ref("vendor/amf:1.2.0", version("0.9.0")))), invalid, kdu.InvalidArgument, "chart.version", "only one")
	for _, malformed := range []string{"", "amf", "vendor/", "vendor/..", "/etc/passwd", "./amf", "a/b/c:1", "vendor/amf:1:2", "file:///etc/passwd"} {
		s.refused(errOf(s.tryInspect(ref(malformed))), invalid, kdu.InvalidArgument, "chart.ref")
	}
}

func TestIndexIsReadAgainOnAMiss(t *testing.T) {
	s := newSite(t).ownCluster()
	repo := s.newWeb(nil)
	repo.publish("amf", "1.0.0")
	s.add("vendor", repo.url, nil)
	s.inspect(ref("vendor/amf:1.0.0"))
	s.inspect(ref("vendor/amf:1.0.0"))
	require.Equal(t, []string{"/index.yaml", "/packages/amf-1.0.0.tgz"}, repo.take())

	repo.publish("amf", "1.1.0")
	s.install(nil, from(ref("vendor/amf:1.1.0")))
	repo.publish("upf", "1.0.0")
	s.inspect(ref("vendor/upf:1.0.0"))
	repo.publish("amf", "1.2.0", "1.3.0")
	require.Equal(t, "1.3.0", s.resolve(ref("vendor/amf")))

	// A version is published again, with other content.
	repo.entries["amf"] = nil
	again := s.in("other").versioned("amf", "1.2.0")
	repo.list(indexEntry{"amf", "1.2.0", []string{repo.put("/packages/amf-1.2.0.tgz", again)}, string(kdu.DigestOf(again))})
	require.Equal(t, string(kdu.DigestOf(again)), s.inspect(ref("vendor/amf:1.2.0")).GetDigest())

	repo.publish("smf", "1.0.0")
	repo.put("/packages/smf-1.0.0.tgz", again)
	s.refused(errOf(s.tryInspect(ref("vendor/smf"))), codes.FailedPrecondition, kdu.DigestMismatch, string(kdu.DigestOf(again)))
}

func TestKeptChartOutlivesItsRepository(t *testing.T) {
	s := newSite(t).ownCluster()
	repo := s.newWeb(nil)
	repo.publish("amf", "1.0.0")
	s.add("vendor", repo.url, nil)
	digest := s.install(nil, from(ref("vendor/amf"))).GetInstance().GetChartDigest()
	s.uninstall()
	repo.goDown()

	s.install(nil, from(byDigest(digest)))
	s.upgrade()
	require.Contains(t, s.upgrade(from(ref("vendor/amf"))).GetOperation().GetWarnings()[0], `the index that repository "vendor"`)
	s.refused(errOf(s.tryUpgrade(from(ref("vendor/amf:2.0.0")))), codes.Unavailable, kdu.SourceUnreachable, repo.url)

	// It came from a repository that only this cluster has.
	for _, stranger := range []*site{s.ownCluster(), s.noCluster()} {
		s.refused(errOf(stranger.tryInspect(byDigest(digest))), codes.NotFound, kdu.ChartNotFound, digest)
		s.refused(errOf(stranger.tryInspect(ref("vendor/amf"))), codes.NotFound, kdu.RepositoryNotFound)
	}
	s.refused(errOf(s.tryInspect(byDigest("sha256:../../edge1/.kube/config"))), codes.InvalidArgument, kdu.InvalidArgument, "chart.digest")
}

func TestCredentialsReachNoSecondHost(t *testing.T) {
	s := newSite(t).ownCluster()
	server, client := s.newIdentity(), s.newIdentity()
	repo, second, plain := s.newWeb(s.serving(server, client)), s.newWeb(s.serving(server)), s.newWeb(nil)
	archive := s.versioned("amf", "1.0.0")
	second.put("/amf.tgz", archive)
	repo.put("/amf.tgz", archive)
	for name, url := range map[string]string{"linked": second.url + "/amf.tgz", "moved": "moved", "renamed": "renamed", "plain": plain.put("/amf.tgz", archive)} {
		repo.list(indexEntry{name, "1.0.0", []string{url}, ""})
	}
	repo.intercept(func(out http.ResponseWriter, req *http.Request) bool {
		to, moved := map[string]string{"/moved": second.url + "/amf.tgz", "/renamed": "/amf.tgz"}[req.URL.Path]
		if moved {
			http.Redirect(out, req, to, http.StatusTemporaryRedirect)
		}
		return moved
	})
	credentials := &kdumgrv1.Credentials{Username: username, Password: password, Ca: server.cert, Cert: client.cert, Key: client.key}
	all := " " + basicLogin + "+certificate"
	s.add("vendor", repo.url+"?signature=s3cret", credentials)

	s.inspect(ref("vendor/linked"))
	s.inspect(ref("vendor/moved"))
	s.inspect(ref(repo.url + "/moved?signature=s3cret"))
	require.Equal(t, []string{"/amf.tgz", "/amf.tgz", "/amf.tgz"}, second.take())
	repo.take()
	s.inspect(ref("vendor/renamed:1.0.0"))
	require.Equal(t, []string{"/renamed?signature=s3cret" + all, "/amf.tgz" + all}, repo.take())

	second.demand(basicLogin)
	s.refused(errOf(s.tryInspect(ref("vendor/linked"))), codes.PermissionDenied, kdu.SourceDenied, "pass_credentials")
	credentials.PassCredentials = true
	s.add("vendor", repo.url+"?signature=s3cret", credentials)
	s.inspect(ref("vendor/linked"))
	told := s.refused(errOf(s.tryInspect(ref("vendor/moved"))), codes.PermissionDenied, kdu.SourceDenied, "redirect")
	require.NotContains(t, told.message, "s3cret")
	require.Equal(t, []string{"/amf.tgz", "/amf.tgz" + all, "/amf.tgz"}, second.take())
	s.inspect(ref("vendor/plain"))
	require.Equal(t, []string{"/amf.tgz"}, plain.take())
}

func TestArchiveAtAURL(t *testing.T) {
	s := newSite(t)
	site := s.newWeb(nil)
	archive := s.versioned("amf", "1.0.0")
	url := site.put("/5g/amf-1.0.0.tgz", archive)
	failures := make(chan int, 2)
	failures <- http.StatusBadGateway
	failures <- http.StatusTooManyRequests
	site.intercept(func(out http.ResponseWriter, _ *http.Request) bool {
		out.Header().Set("Content-Encoding", "gzip")
		select {
		case code := <-failures:
			out.WriteHeader(code)
			return true
		default:
			return false
		}
	})
	instance := s.named("").install(nil, from(ref(url+"?signature=s3cret"))).GetInstance()
	require.Regexp(t, `^amf-1-0-0-tgz-\d{10}$`, instance.GetName())
	require.Equal(t, string(kdu.DigestOf(archive)), instance.GetChartDigest())

	s.refused(errOf(s.tryInspect(ref(url, version("^2")))), codes.NotFound, kdu.VersionNotFound, "amf 1.0.0")
	told := s.refused(errOf(s.tryInspect(ref(site.url+"/none.tgz?signature=s3cret"))), codes.NotFound, kdu.ChartNotFound, "/none.tgz", "404")
	require.NotContains(t, told.message, "s3cret")
	s.refused(errOf(s.tryInspect(ref(site.put("/login", []byte("<html>"))))), codes.NotFound, kdu.ChartNotFound, "is a web page")
	s.refused(errOf(s.tryInspect(ref(site.put("/text", []byte("text"))))), codes.InvalidArgument, kdu.InvalidChart, "chart.ref", ".tgz")
}

// repositories returns a line for each, and reads one page of two at a time.
func (s *site) repositories() (lines []string) {
	s.Helper()
	for req := (&kdumgrv1.ListRepositoriesRequest{ClusterId: s.cluster, PageSize: 2}); ; {
		resp, err := s.server.ListRepositories(s.ctx, req)
		require.NoError(s, err)
		require.NotContains(s, resp.String(), "sesame")
		for _, r := range resp.GetRepositories() {
			lines = append(lines, r.GetClusterId()+"/"+r.GetName()+" "+strings.TrimPrefix(r.GetOrigin().String(), "REPOSITORY_ORIGIN_"))
		}
		if req.PageToken = resp.GetNextPageToken(); req.GetPageToken() == "" {
			return lines
		}
	}
}

func TestReplicasShareRepositories(t *testing.T) {
	s := newSite(t)
	stable, global, own := s.newWeb(nil), s.newWeb(nil).demand(basicLogin), s.newWeb(nil)
	stable.publish("amf", "1.0.0")
	global.publish("amf", "2.0.0")
	own.publish("amf", "3.0.0")
	flags := []string{"--mongo-uri=" + lab.mongo + s.namespace, "--stable-repo-url=" + stable.url}
	s = s.on(s.startServer(flags...)).ownCluster()
	other := s.on(s.startServer(flags...))

	s.noCluster().add("vendor", global.url, login())
	s.noCluster().add("mirror", global.url, login())
	s.add("vendor", own.url, nil)
	require.Equal(t, []string{"/mirror ADDED", "/stable BUILT_IN", "/vendor ADDED", s.cluster + "/vendor ADDED"}, other.noCluster().repositories())
	require.Equal(t, []string{"/mirror ADDED", "/stable BUILT_IN", s.cluster + "/vendor ADDED"}, other.repositories())
	require.Equal(t, "3.0.0", other.resolve(ref("vendor/amf")))
	require.Equal(t, "2.0.0", other.noCluster().resolve(ref("vendor/amf")))

	own.take()
	updated, err := s.server.UpdateRepository(s.ctx, &kdumgrv1.UpdateRepositoryRequest{ClusterId: s.cluster})
	require.NoError(t, err)
	require.Len(t, updated.GetRepositories(), 2)
	other.inspect(ref("vendor/amf:3.0.0"))
	require.Equal(t, []string{"/index.yaml", "/index.yaml"}, own.take())
	require.Empty(t, stable.take())
	require.Equal(t, "1.0.0", other.resolve(ref("stable/amf")))

	s.refused(s.tryAdd("vendor", global.url, nil), codes.PermissionDenied, kdu.SourceDenied, "url: ")
	s.refused(s.tryAdd("vendor", own.url+"/none", nil), codes.FailedPrecondition, kdu.InvalidRepository, "/none/index.yaml", "404")
	own.put("/portal/index.yaml", []byte("title: portal"))
	s.refused(s.tryAdd("vendor", own.url+"/portal", nil), codes.FailedPrecondition, kdu.InvalidRepository, "not a Helm repository")
	s.refused(s.tryAdd("a/b", own.url, nil), codes.InvalidArgument, kdu.InvalidArgument, "name: ")
	s.refused(s.tryAdd("vendor", "charts.invalid", nil), codes.InvalidArgument, kdu.InvalidArgument, "url: ", "https://")
	require.Equal(t, "3.0.0", other.resolve(ref("vendor/amf")))

	remove := &kdumgrv1.RemoveRepositoryRequest{ClusterId: s.cluster, Name: "vendor"}
	require.NoError(t, errOf(s.server.RemoveRepository(s.ctx, remove)))
	s.refused(errOf(s.server.RemoveRepository(s.ctx, remove)), codes.NotFound, kdu.RepositoryNotFound, "global")
	require.Equal(t, "2.0.0", other.resolve(ref("vendor/amf")))
	global.goDown()
	s.refused(errOf(s.server.UpdateRepository(s.ctx, &kdumgrv1.UpdateRepositoryRequest{})), codes.Unavailable, kdu.SourceUnreachable, `"mirror"`, `"vendor"`)
}
