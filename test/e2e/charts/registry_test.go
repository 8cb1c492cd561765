package charts

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/harness/registry"
)

func TestChartsInARegistry(t *testing.T) {
	f := NewFixture(t).WithOwnClusterID()
	r := registry.New(f)
	first := r.Publish("amf", "1.0.0")
	for _, version := range []string{"1.2.0+b1", "1.10.0", "2.0.0-rc.1"} {
		r.Publish("amf", version)
	}
	amf, with := "oci://"+r.Host+"/5g/amf", Credentials(r.Credentials())

	require.Regexp(t, `^amf-1-0-0-\d{10}$`, f.Named("").Install(nil, ChartFrom(Ref(amf+":1.0.0", with))).GetInstance().GetName())
	require.Equal(t, "1.0.0", f.ConfigMap("amf")["version"])
	require.Equal(t, "1.0.0", f.ResolveVersion(Ref(amf+"@"+first, with)))
	require.Equal(t, "1.10.0", f.ResolveVersion(Ref(amf, with)))
	require.Equal(t, "2.0.0-rc.1", f.ResolveVersion(Ref(amf, with, allowPrereleases)))
	require.Equal(t, "1.2.0+b1", f.ResolveVersion(Ref(amf+":1.2.0+b1", with)))
	require.Equal(t, "1.2.0+b1", f.ResolveVersion(Ref(amf, with, Version("1.2.0"))))
	require.Equal(t, "1.2.0+b1", f.ResolveVersion(Ref("amf", with, Version("~1.2"), RepositoryURL("oci://"+r.Host+"/5g"))))

	wrong := r.Credentials()
	wrong.Password = "hunter2"
	f.RequireError(ErrOf(f.TryInspect(Ref(amf+":1.0.0", Credentials(wrong)))), codes.PermissionDenied, kdu.SourceDenied, "does not accept")
	f.RequireError(f.TryAddRepository("vendor", "oci://"+r.Host+"/5g", wrong), codes.PermissionDenied, kdu.SourceDenied)
	f.RequireError(ErrOf(f.TryInspect(Ref(amf, Credentials(&kdumgrv1.Credentials{Ca: r.Identity.Cert})))),
		codes.PermissionDenied, kdu.SourceDenied, "needs credentials")
	f.RequireError(ErrOf(f.TryInspect(Ref(amf+"x:1.0.0", with))), codes.NotFound, kdu.ChartNotFound, "5g/amfx")
	f.RequireError(ErrOf(f.TryInspect(Ref(amf+":1.3.0", with))), codes.NotFound, kdu.VersionNotFound, "1.10.0, 1.2.0+b1")
	f.RequireError(ErrOf(f.TryInspect(Ref(amf, with, Version("^3")))), codes.NotFound, kdu.VersionNotFound, "2.0.0-rc.1")
	f.RequireError(ErrOf(f.TryInspect(Ref(amf+"@"+first, with, Version("1.10.0")))), codes.NotFound, kdu.VersionNotFound, "amf 1.0.0")

	f.AddRepository("vendor", "oci://"+r.Host+"/5g/", r.Credentials())
	require.Equal(t, "1.0.0", f.ResolveVersion(Ref("vendor/amf:1.0.0")))
	require.Equal(t, "1.10.0", f.ResolveVersion(Ref(amf)))
	repo := f.NewWebServer(nil)
	repo.AddToIndex(IndexEntry{Name: "amf", Version: "1.0.0", URLs: []string{amf + ":1.0.0"}, Digest: first})
	require.Equal(t, "1.0.0", f.ResolveVersion(Ref("amf", RepositoryURL(repo.URL))))

	plain := "oci" + strings.TrimPrefix(f.StartHTTPServer(nil, r.App), "http") + "/5g/amf"
	f.RequireError(ErrOf(f.TryInspect(Ref(plain, with))), codes.Unavailable, kdu.SourceUnreachable, "plain_http")
	require.Equal(t, "1.10.0",
		f.ResolveVersion(Ref(plain, Credentials(&kdumgrv1.Credentials{Username: Username, Password: Password, PlainHttp: true}))))
}

// Hosted registries give tokens for a login, and redirect to an object store for their blobs.
func TestRegistryWithTokensAndRedirects(t *testing.T) {
	f := NewFixture(t).WithoutCluster()
	r, blobs := registry.New(f), f.NewWebServer(nil)
	r.Publish("amf", "1.0.0")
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
			r.App.ServeHTTP(out, req)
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
