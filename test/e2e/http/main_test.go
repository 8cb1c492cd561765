// Package http tests the API as JSON over HTTP: that it has every method and every check of gRPC, its errors and streams, and its
// protection against other sites.
package http

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestMain(m *testing.M) { Main(m, 3) }

const httpFlag = "--http-listen=127.0.0.1:0"

// start returns a fixture on a new server that serves HTTP and has the shared cluster. With a policy, its token is root's.
func start(f *Fixture, args ...string) *Fixture {
	f.Helper()
	f = f.OnServer(f.StartServer(append(args, httpFlag)...)).WithToken("root")
	f.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: SharedCluster, Kubeconfig: string(Env.Cluster.Kubeconfig)})
	return f
}

// policyFlag returns the flag for a policy in which each caller's token is its name. The tests' certificates are named admin.
func policyFlag(f *Fixture) string {
	policy := []byte("callers:\n- {name: holder, certificate: admin, grants: [{role: viewer, clusters: ['*']}]}\n")
	for name, grant := range map[string]string{
		"root": "role: admin, clusters: ['*']", "viewer": "role: viewer, clusters: [edge1]",
		"operator": "role: operator, clusters: [edge1]", "neighbour": "role: admin, clusters: [other]",
	} {
		policy = fmt.Appendf(policy, "- {name: %s, token_sha256: %q, grants: [{%s}]}\n", name, auth.HashToken(name), grant)
	}
	return "--auth-file=" + f.WriteFile("policy.yaml", policy)
}

// open posts JSON to a method, and returns the response once its header has arrived. Each of the headers is "Name: value".
func open(f *Fixture, path string, body io.Reader, headers ...string) *http.Response {
	f.Helper()
	req, err := http.NewRequestWithContext(f.Ctx, http.MethodPost, f.Server.HTTPURL+path, body)
	require.NoError(f, err)
	req.Header.Set("Content-Type", "application/json")
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Set(name, value)
	}
	req.Host = req.Header.Get("Host")
	resp, err := http.DefaultClient.Do(req)
	require.NoError(f, err)
	return resp
}

// answer is a response that has been read.
type answer struct {
	status int
	header http.Header
	body   string
}

func post(f *Fixture, path, body string, headers ...string) answer {
	f.Helper()
	resp := open(f, path, strings.NewReader(body), headers...)
	defer func() { require.NoError(f, resp.Body.Close()) }()
	text, err := io.ReadAll(resp.Body)
	require.NoError(f, err)
	return answer{resp.StatusCode, resp.Header, string(text)}
}

func as(caller string) string { return "Authorization: Bearer " + caller }

// failure is the body of a failed call.
type failure struct {
	Code, Message string
	Details       []struct{ Debug struct{ Reason kdu.Reason } }
}

func (e failure) reason() kdu.Reason {
	if len(e.Details) == 0 {
		return ""
	}
	return e.Details[0].Debug.Reason
}

// requireError checks an answer's status, its reason, and that its message has the parts.
func (a answer) requireError(f *Fixture, status int, reason kdu.Reason, parts ...string) {
	f.Helper()
	require.Equal(f, status, a.status, a.body)
	require.Equal(f, "application/json", a.header.Get("Content-Type"))
	var failed failure
	require.NoError(f, json.Unmarshal([]byte(a.body), &failed), a.body)
	require.Equal(f, reason, failed.reason(), a.body)
	for _, part := range parts {
		require.Contains(f, failed.Message, part)
	}
}

// about returns a request for the fixture's release, with more fields.
func about(f *Fixture, fields ...string) string {
	own := fmt.Sprintf(`"cluster_id": %q, "namespace": %q, "name": %q`, f.ClusterID, f.Namespace, f.Release)
	return "{" + strings.Join(append([]string{own}, fields...), ", ") + "}"
}
