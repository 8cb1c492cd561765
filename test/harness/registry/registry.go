// Package registry runs an OCI registry for the end-to-end tests. It is apart from the harness, because it is slow to link.
package registry

import (
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/distribution/distribution/v3/configuration"
	_ "github.com/distribution/distribution/v3/registry/auth/htpasswd" // registers the login
	"github.com/distribution/distribution/v3/registry/handlers"
	_ "github.com/distribution/distribution/v3/registry/storage/driver/inmemory" // registers the storage
	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	"github.com/kdumgr/kdumgr/test/harness"
)

// Registry is an OCI registry (CNCF's distribution) that uses TLS and requires a login.
type Registry struct {
	*harness.Fixture
	App      http.Handler
	Host     string
	Identity harness.Identity
}

// New starts an empty registry.
func New(f *harness.Fixture) *Registry {
	f.Helper()
	logrus.SetOutput(io.Discard)
	hash, err := bcrypt.GenerateFromPassword([]byte(harness.Password), bcrypt.MinCost)
	require.NoError(f, err)
	r := &Registry{Fixture: f, Identity: f.NewIdentity(), App: handlers.NewApp(f.Ctx, &configuration.Configuration{
		Storage: configuration.Storage{"inmemory": {}},
		Auth: configuration.Auth{"htpasswd": {"realm": "charts",
			"path": f.WriteFile("htpasswd", fmt.Appendf(nil, "%s:%s\n", harness.Username, hash))}},
		Tags: configuration.Tags{MaxTags: 2},
	})}
	r.Host = strings.TrimPrefix(f.StartHTTPServer(f.TLSConfig(r.Identity), r.App), "https://")
	return r
}

// Credentials returns the login and the CA.
func (r *Registry) Credentials() *kdumgrv1.Credentials {
	return &kdumgrv1.Credentials{Username: harness.Username, Password: harness.Password, Ca: r.Identity.Cert}
}

// Push runs `helm push` into the path `5g`, and returns the digest of the OCI manifest.
func (r *Registry) Push(file string) string {
	r.Helper()
	out := r.HelmOffline("push", file, "oci://"+r.Host+"/5g", "--username", harness.Username, "--password", harness.Password, "--ca-file",
		r.WriteFile("ca", []byte(r.Identity.Cert)))
	_, digest, _ := strings.Cut(out, "Digest: ")
	return strings.Fields(digest)[0]
}

// Publish pushes a UniqueChart.
func (r *Registry) Publish(name, version string) string {
	r.Helper()
	return r.Push(r.WriteFile("chart.tgz", r.UniqueChart(name, version)))
}
