package charts

import (
	"fmt"
	"io"
	"net/http"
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
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// registry is an OCI registry (CNCF's distribution) that uses TLS and requires a login.
type registry struct {
	*Fixture
	app    http.Handler
	host   string
	server Identity
}

func newRegistry(f *Fixture) *registry {
	f.Helper()
	logrus.SetOutput(io.Discard)
	hash, err := bcrypt.GenerateFromPassword([]byte(Password), bcrypt.MinCost)
	require.NoError(f, err)
	r := &registry{Fixture: f, server: f.NewIdentity(), app: handlers.NewApp(f.Ctx, &configuration.Configuration{
		Storage: configuration.Storage{"inmemory": {}},
		Auth: configuration.Auth{"htpasswd": {"realm": "charts",
			"path": f.WriteFile("htpasswd", fmt.Appendf(nil, "%s:%s\n", Username, hash))}},
		Tags: configuration.Tags{MaxTags: 2},
	})}
	r.host = strings.TrimPrefix(f.StartHTTPServer(f.TLSConfig(r.server), r.app), "https://")
	return r
}

func (r *registry) credentials() *kdumgrv1.Credentials {
	return &kdumgrv1.Credentials{Username: Username, Password: Password, Ca: r.server.Cert}
}

// push runs `helm push` into the path `5g`, and returns the digest of the OCI manifest.
func (r *registry) push(file string) string {
	r.Helper()
	out := r.HelmOffline("push", file, "oci://"+r.host+"/5g", "--username", Username, "--password", Password, "--ca-file",
		r.WriteFile("ca", []byte(r.server.Cert)))
	_, digest, _ := strings.Cut(out, "Digest: ")
	return strings.Fields(digest)[0]
}

func (r *registry) publish(name, version string) string {
	r.Helper()
	return r.push(r.WriteFile("chart.tgz", r.UniqueChart(name, version)))
}

func TestChartsInARegistry(t *testing.T) {
	f := NewFixture(t).WithOwnClusterID()
	r := newRegistry(f)
	first := r.publish("amf", "1.0.0")
	for _, version := range []string{"1.2.0+b1", "1.10.0", "2.0.0-rc.1"} {
		r.publish("amf", version)
	}
	amf, with := "oci://"+r.host+"/5g/amf", Credentials(r.credentials())

	require.Regexp(t, `^amf-1-0-0-\d{10}$`, f.Named("").Install(nil, ChartFrom(Ref(amf+":1.0.0", with))).GetInstance().GetName())
	require.Equal(t, "1.0.0", f.ConfigMap("amf")["version"])
	require.Equal(t, "1.0.0", f.ResolveVersion(Ref(amf+"@"+first, with)))
	require.Equal(t, "1.10.0", f.ResolveVersion(Ref(amf, with)))
	require.Equal(t, "2.0.0-rc.1", f.ResolveVersion(Ref(amf, with, allowPrereleases)))
	require.Equal(t, "1.2.0+b1", f.ResolveVersion(Ref(amf+":1.2.0+b1", with)))
	require.Equal(t, "1.2.0+b1", f.ResolveVersion(Ref(amf, with, Version("1.2.0"))))
	require.Equal(t, "1.2.0+b1", f.ResolveVersion(Ref("amf", with, Version("~1.2"), RepositoryURL("oci://"+r.host+"/5g"))))

	wrong := r.credentials()
	wrong.Password = "hunter2"
	f.RequireError(ErrOf(f.TryInspect(Ref(amf+":1.0.0", Credentials(wrong)))), codes.PermissionDenied, kdu.SourceDenied, "does not accept")
	f.RequireError(f.TryAddRepository("vendor", "oci://"+r.host+"/5g", wrong), codes.PermissionDenied, kdu.SourceDenied)
	f.RequireError(ErrOf(f.TryInspect(Ref(amf, Credentials(&kdumgrv1.Credentials{Ca: r.server.Cert})))),
		codes.PermissionDenied, kdu.SourceDenied, "needs credentials")
	f.RequireError(ErrOf(f.TryInspect(Ref(amf+"x:1.0.0", with))), codes.NotFound, kdu.ChartNotFound, "5g/amfx")
	f.RequireError(ErrOf(f.TryInspect(Ref(amf+":1.3.0", with))), codes.NotFound, kdu.VersionNotFound, "1.10.0, 1.2.0+b1")
	f.RequireError(ErrOf(f.TryInspect(Ref(amf, with, Version("^3")))), codes.NotFound, kdu.VersionNotFound, "2.0.0-rc.1")
	f.RequireError(ErrOf(f.TryInspect(Ref(amf+"@"+first, with, Version("1.10.0")))), codes.NotFound, kdu.VersionNotFound, "amf 1.0.0")

	f.AddRepository("vendor", "oci://"+r.host+"/5g/", r.credentials())
	require.Equal(t, "1.0.0", f.ResolveVersion(Ref("vendor/amf:1.0.0")))
	require.Equal(t, "1.10.0", f.ResolveVersion(Ref(amf)))
	repo := f.NewWebServer(nil)
	repo.AddToIndex(IndexEntry{Name: "amf", Version: "1.0.0", URLs: []string{amf + ":1.0.0"}, Digest: first})
	require.Equal(t, "1.0.0", f.ResolveVersion(Ref("amf", RepositoryURL(repo.URL))))

	plain := "oci" + strings.TrimPrefix(f.StartHTTPServer(nil, r.app), "http") + "/5g/amf"
	f.RequireError(ErrOf(f.TryInspect(Ref(plain, with))), codes.Unavailable, kdu.SourceUnreachable, "plain_http")
	require.Equal(t, "1.10.0",
		f.ResolveVersion(Ref(plain, Credentials(&kdumgrv1.Credentials{Username: Username, Password: Password, PlainHttp: true}))))
}

// Hosted registries give tokens for a login, and redirect to an object store for their blobs.
func TestRegistryWithTokensAndRedirects(t *testing.T) {
	f := NewFixture(t).WithoutCluster()
	r, blobs := newRegistry(f), f.NewWebServer(nil)
	r.publish("amf", "1.0.0")
	tokens := f.NewWebServer(nil).RequireAuth(BasicAuth)
	tokens.Put("/token", []byte(`{"token": "granted"}`))
	var target atomic.Value
	front := f.StartHTTPServer(nil, http.HandlerFunc(func(out http.ResponseWriter, req *http.Request) {
		switch {
		case req.Header.Get("Authorization") != "Bearer granted":
			out.Header().Set("Www-Authenticate", `Bearer realm="`+tokens.URL+`/token",service="charts"`)
			out.WriteHeader(http.StatusUnauthorized)
		case strings.Contains(req.URL.Path, "/blobs/"):
			http.Redirect(out, req, fmt.Sprint(target.Load()), http.StatusTemporaryRedirect)
		default:
			req.Header.Set("Authorization", BasicAuth)
			r.app.ServeHTTP(out, req)
		}
	}))
	try := func(credentials *kdumgrv1.Credentials) error {
		credentials.PlainHttp = true
		return ErrOf(f.TryRender(Ref("oci"+strings.TrimPrefix(front, "http")+"/5g/amf", Credentials(credentials))))
	}
	archive := f.UniqueChart("amf", "1.0.0")
	target.Store(blobs.Put("/blob", archive))
	require.NoError(t, try(Login()))
	require.NoError(t, try(&kdumgrv1.Credentials{Token: "granted"}))
	f.RequireError(try(&kdumgrv1.Credentials{Username: Username, Password: "hunter2"}),
		codes.PermissionDenied, kdu.SourceDenied, "does not accept")

	target.Store(blobs.Put("/blob", make([]byte, len(archive))))
	f.RequireError(try(Login()), codes.FailedPrecondition, kdu.DigestMismatch)
	blobs.Intercept(func(out http.ResponseWriter, _ *http.Request) bool {
		out.Header().Set("Www-Authenticate", `Bearer realm="`+blobs.URL+`/token"`)
		out.WriteHeader(http.StatusUnauthorized)
		return true
	})
	f.RequireError(try(Login()), codes.PermissionDenied, kdu.SourceDenied, "do not follow a redirect")
	require.Equal(t, []string{"/blob", "/blob", "/blob", "/blob"}, blobs.TakeRequests())
}
