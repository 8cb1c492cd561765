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

func TestPolicyWithAFaultIsRefused(t *testing.T) {
	const good = "callers:\n- name: osm\n  certificate: osm\n  grants: [{role: admin, clusters: [edge-*]}]\n"
	_, err := ParsePolicy([]byte("\uFEFF"+strings.ReplaceAll(good, "\n", "\r\n")), slog.Default())
	require.NoError(t, err)
	for _, fault := range [][3]string{
		{good, "# none", "it is empty"},
		{"grants", "grant", "line 4: field grant not found"},
		{"admin", "root", `"root" is no role`},
		{"role: admin, ", "", "needs a role"},
		{"edge-*", "kube-system:edge", "needs a role and clusters"},
		{"name: osm", "name: anonymous", "no caller's name"},
		{"certificate: osm", "token_sha256: hunter2", "not the token"},
		{"certificate: osm", "oidc: {issuer: a, subject: b}", "one of `issuers`"},
		{"  certificate: osm\n", "", "to be known by"},
		{"callers:", "callers:\n- {name: other, certificate: osm}", "callers[1]: an earlier caller has the same certificate"},
		{"callers:", "issuers: [{url: 'http://sso.invalid', audience: a}]\ncallers:", "https"},
		{"callers:", "issuers: [{url: 'https://sso.invalid'}]\ncallers:", "audience"},
		{"callers:", "callers: []\n---\ncallers:", "first document"},
	} {
		_, err := ParsePolicy([]byte(strings.Replace(good, fault[0], fault[1], 1)), slog.Default())
		require.ErrorContains(t, err, fault[2])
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
			_, _ = fmt.Fprintf(w, `{"issuer": "http://%s", "jwks_uri": "http://%[1]s/keys", "id_token_signing_alg_values_supported": ["EdDSA"]}`, r.Host)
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
		signed, err := signer.Sign(fmt.Appendf(nil, `{"iss": %q, "aud": "kdumgr", "sub": "7", "groups": ["noc", "lab"], "exp": %d}`, sso.URL, time.Now().Add(life).Unix()))
		require.NoError(t, err)
		token, err := signed.CompactSerialize()
		require.NoError(t, err)
		return policy.Identify(t.Context(), token, nil)
	}

	_, err = identify(time.Hour)
	require.True(t, kdu.Is(err, kdu.IssuerUnreachable), err)
	up.Store(true)
	var caller Caller
	require.Eventually(t, func() bool {
		caller, err = identify(time.Hour)
		return err == nil
	}, time.Minute, 100*time.Millisecond)
	require.Equal(t, "noc/7", caller.Name)
	require.Equal(t, []bool{true, true, false, false}, []bool{caller.Is(Viewer, ""), caller.Is(Admin, "lab-1"), caller.Is(Operator, "edge"), caller.Is(Admin, "")})
	_, err = identify(-time.Hour)
	require.ErrorContains(t, err, "expired")
}
