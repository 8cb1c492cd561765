package auth

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

func TestInvalidPolicyIsRefused(t *testing.T) {
	const good = "callers:\n- name: osm\n  certificate: osm\n  grants: [{role: admin, clusters: [edge-*]}]\n"
	_, err := ParsePolicy([]byte("\uFEFF"+strings.ReplaceAll(good, "\n", "\r\n")), slog.Default())
	require.NoError(t, err)
	for _, edit := range []struct{ old, new, message string }{
		{good, "# none", "the policy is empty"},
		{"grants", "grant", "line 4: field grant not found"},
		{"admin", "root", `unknown role "root"`},
		{"role: admin, ", "", "needs a role"},
		{"edge-*", "kube-system:edge", "needs a role and clusters"},
		{"name: osm", "name: anonymous", `the name "anonymous" is reserved`},
		{"name: osm", "name: a/b", `invalid name "a/b"`},
		{"certificate: osm", "token_sha256: hunter2", "not the token"},
		{"certificate: osm", "oidc: {issuer: a, subject: b}", "one of `issuers`"},
		{"  certificate: osm\n", "", "no way to authenticate"},
		{"callers:", "callers:\n- {name: other, certificate: osm}", "callers[1]: an earlier caller has the same certificate"},
		{"callers:", "issuers: [{url: 'http://sso.invalid', audience: a}]\ncallers:", "https"},
		{"callers:", "issuers: [{url: 'https://sso.invalid'}]\ncallers:", "audience"},
		{"callers:", "callers: []\n---\ncallers:", "first document"},
	} {
		_, err := ParsePolicy([]byte(strings.Replace(good, edit.old, edit.new, 1)), slog.Default())
		require.ErrorContains(t, err, edit.message)
	}
}

func TestIssuerIsDiscoveredAndItsGroupsCount(t *testing.T) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	var up atomic.Bool
	sso := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !up.Load():
			w.WriteHeader(http.StatusBadGateway)
		case r.URL.Path == "/keys":
			_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: public}}})
		default:
			_, _ = fmt.Fprintf(w, `{"issuer": "http://%s", "jwks_uri": "http://%[1]s/keys",
				"id_token_signing_alg_values_supported": ["EdDSA"]}`, r.Host)
		}
	}))
	defer sso.Close()
	policy, err := ParsePolicy(fmt.Appendf(nil, `{issuers: [{url: %q, audience: kdumgr}], callers: [
  {name: noc, oidc: {issuer: %[1]q, group: noc}, grants: [{role: viewer, clusters: ["*"]}]},
  {name: lab, oidc: {issuer: %[1]q, group: lab}, grants: [{role: admin, clusters: [lab-*]}]}]}`, sso.URL), slog.Default())
	require.NoError(t, err)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: private}, nil)
	require.NoError(t, err)
	identify := func(life time.Duration) (Caller, error) {
		const claims = `{"iss": %q, "aud": "kdumgr", "sub": "7", "groups": ["noc", "lab"], "exp": %d}`
		signed, err := signer.Sign(fmt.Appendf(nil, claims, sso.URL, time.Now().Add(life).Unix()))
		require.NoError(t, err)
		token, err := signed.CompactSerialize()
		require.NoError(t, err)
		return policy.Identify(t.Context(), token, nil)
	}

	_, err = identify(time.Hour)
	require.True(t, kdu.Is(err, kdu.IssuerUnreachable), err)
	up.Store(true)
	// Moving the failure into the past stands for waiting until discovery is tried again.
	policy.Issuers[0].failedAt = time.Now().Add(-discoveryRetryDelay)
	caller, err := identify(time.Hour)
	require.NoError(t, err)
	require.Equal(t, "noc/7", caller.Name)
	require.True(t, caller.HasRole(Viewer, AllClusters))
	require.True(t, caller.HasRole(Admin, "lab-1"))
	require.False(t, caller.HasRole(Operator, "edge"))
	require.False(t, caller.HasRole(Admin, AllClusters))
	_, err = identify(-time.Hour)
	require.ErrorContains(t, err, "expired")
}
