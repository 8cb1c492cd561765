package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/distribution/distribution/v3/configuration"
	_ "github.com/distribution/distribution/v3/registry/auth/htpasswd"
	"github.com/distribution/distribution/v3/registry/handlers"
	_ "github.com/distribution/distribution/v3/registry/storage/driver/inmemory"
	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/sandbox"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// registry is CNCF's distribution, over TLS and with a login.
type registry struct {
	*site
	app    http.Handler
	host   string
	server identity
}

func (s *site) newRegistry() *registry {
	s.Helper()
	logrus.SetOutput(io.Discard)
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	require.NoError(s, err)
	r := &registry{site: s, server: s.newIdentity(), app: handlers.NewApp(s.ctx, &configuration.Configuration{
		Storage: configuration.Storage{"inmemory": {}},
		Auth:    configuration.Auth{"htpasswd": {"realm": "charts", "path": s.file("htpasswd", fmt.Appendf(nil, "%s:%s\n", username, hash))}},
		Tags:    configuration.Tags{MaxTags: 2},
	})}
	r.host = strings.TrimPrefix(s.serve(s.serving(r.server), r.app), "https://")
	return r
}

func (r *registry) credentials() *kdumgrv1.Credentials {
	return &kdumgrv1.Credentials{Username: username, Password: password, Ca: r.server.cert}
}

// helmTool runs a command of Helm 3 that needs no cluster.
func (s *site) helmTool(args ...string) string {
	s.Helper()
	path, err := sandbox.Helm3.Path(s.ctx)
	require.NoError(s, err)
	cmd := exec.CommandContext(s.ctx, path, args...)
	cmd.Env = []string{"HOME=" + s.TempDir()}
	out, err := cmd.CombinedOutput()
	require.NoError(s, err, string(out))
	return string(out)
}

// push has Helm push an archive below `5g`, and returns its manifest's digest.
func (r *registry) push(file string) string {
	r.Helper()
	out := r.helmTool("push", file, "oci://"+r.host+"/5g", "--username", username, "--password", password, "--ca-file", r.file("ca", []byte(r.server.cert)))
	_, digest, _ := strings.Cut(out, "Digest: ")
	return strings.Fields(digest)[0]
}

func (r *registry) publish(name, version string) string {
	r.Helper()
	return r.push(r.file("chart.tgz", r.versioned(name, version)))
}

func TestChartsInARegistry(t *testing.T) {
	s := newSite(t).ownCluster()
	r := s.newRegistry()
	first := r.publish("amf", "1.0.0")
	for _, version := range []string{"1.2.0+b1", "1.10.0", "2.0.0-rc.1"} {
		r.publish("amf", version)
	}
	amf, with := "oci://"+r.host+"/5g/amf", using(r.credentials())

	require.Regexp(t, `^amf-1-0-0-\d{10}$`, s.named("").install(nil, from(ref(amf+":1.0.0", with))).GetInstance().GetName())
	require.Equal(t, "1.0.0", s.config("amf")["version"])
	require.Equal(t, "1.0.0", s.resolve(ref(amf+"@"+first, with)))
	require.Equal(t, "1.10.0", s.resolve(ref(amf, with)))
	require.Equal(t, "2.0.0-rc.1", s.resolve(ref(amf, with, devel)))
	require.Equal(t, "1.2.0+b1", s.resolve(ref(amf+":1.2.0+b1", with)))
	require.Equal(t, "1.2.0+b1", s.resolve(ref(amf, with, version("1.2.0"))))
	require.Equal(t, "1.2.0+b1", s.resolve(ref("amf", with, version("~1.2"), repositoryURL("oci://"+r.host+"/5g"))))

	wrong := r.credentials()
	wrong.Password = "hunter2"
	s.refused(errOf(s.tryInspect(ref(amf+":1.0.0", using(wrong)))), codes.PermissionDenied, kdu.SourceDenied, "does not accept")
	s.refused(s.tryAdd("vendor", "oci://"+r.host+"/5g", wrong), codes.PermissionDenied, kdu.SourceDenied)
	s.refused(errOf(s.tryInspect(ref(amf, using(&kdumgrv1.Credentials{Ca: r.server.cert})))), codes.PermissionDenied, kdu.SourceDenied, "needs credentials")
	s.refused(errOf(s.tryInspect(ref(amf+"x:1.0.0", with))), codes.NotFound, kdu.ChartNotFound, "5g/amfx")
	s.refused(errOf(s.tryInspect(ref(amf+":1.3.0", with))), codes.NotFound, kdu.VersionNotFound, "1.10.0, 1.2.0+b1")
	s.refused(errOf(s.tryInspect(ref(amf, with, version("^3")))), codes.NotFound, kdu.VersionNotFound, "2.0.0-rc.1")
	s.refused(errOf(s.tryInspect(ref(amf+"@"+first, with, version("1.10.0")))), codes.NotFound, kdu.VersionNotFound, "amf 1.0.0")

	s.add("vendor", "oci://"+r.host+"/5g/", r.credentials())
	require.Equal(t, "1.0.0", s.resolve(ref("vendor/amf:1.0.0")))
	require.Equal(t, "1.10.0", s.resolve(ref(amf)))
	repo := s.newWeb(nil)
	repo.list(indexEntry{"amf", "1.0.0", []string{amf + ":1.0.0"}, first})
	require.Equal(t, "1.0.0", s.resolve(ref("amf", repositoryURL(repo.url))))

	plain := "oci" + strings.TrimPrefix(s.serve(nil, r.app), "http") + "/5g/amf"
	s.refused(errOf(s.tryInspect(ref(plain, with))), codes.Unavailable, kdu.SourceUnreachable, "plain_http")
	require.Equal(t, "1.10.0", s.resolve(ref(plain, using(&kdumgrv1.Credentials{Username: username, Password: password, PlainHttp: true}))))
}

// Hosted registries give tokens for a login, and redirect to an object store for their blobs.
func TestRegistryWithTokensAndRedirects(t *testing.T) {
	s := newSite(t).noCluster()
	r, blobs := s.newRegistry(), s.newWeb(nil)
	r.publish("amf", "1.0.0")
	tokens := s.newWeb(nil).demand(basicLogin)
	tokens.put("/token", []byte(`{"token": "granted"}`))
	var target atomic.Value
	front := s.serve(nil, http.HandlerFunc(func(out http.ResponseWriter, req *http.Request) {
		switch {
		case req.Header.Get("Authorization") != "Bearer granted":
			out.Header().Set("Www-Authenticate", `Bearer realm="`+tokens.url+`/token",service="charts"`)
			out.WriteHeader(http.StatusUnauthorized)
		case strings.Contains(req.URL.Path, "/blobs/"):
			http.Redirect(out, req, fmt.Sprint(target.Load()), http.StatusTemporaryRedirect)
		default:
			req.Header.Set("Authorization", basicLogin)
			r.app.ServeHTTP(out, req)
		}
	}))
	try := func(credentials *kdumgrv1.Credentials) error {
		credentials.PlainHttp = true
		return errOf(s.tryRender(ref("oci"+strings.TrimPrefix(front, "http")+"/5g/amf", using(credentials))))
	}
	archive := s.versioned("amf", "1.0.0")
	target.Store(blobs.put("/blob", archive))
	require.NoError(t, try(login()))
	require.NoError(t, try(&kdumgrv1.Credentials{Token: "granted"}))
	s.refused(try(&kdumgrv1.Credentials{Username: username, Password: "hunter2"}), codes.PermissionDenied, kdu.SourceDenied, "does not accept")

	target.Store(blobs.put("/blob", make([]byte, len(archive))))
	s.refused(try(login()), codes.FailedPrecondition, kdu.DigestMismatch)
	blobs.intercept(func(out http.ResponseWriter, _ *http.Request) bool {
		out.Header().Set("Www-Authenticate", `Bearer realm="`+blobs.url+`/token"`)
		out.WriteHeader(http.StatusUnauthorized)
		return true
	})
	s.refused(try(login()), codes.PermissionDenied, kdu.SourceDenied, "do not follow a redirect")
	require.Equal(t, []string{"/blob", "/blob", "/blob", "/blob"}, blobs.take())
}
