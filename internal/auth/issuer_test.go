package auth

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// fakeIssuer answers a policy's requests in memory, so that a test can use synctest's clock.
type fakeIssuer struct {
	*testing.T
	policy *Policy
	// published is the only key in the issuer's set.
	published ed25519.PrivateKey
	down      bool
	requests  int
}

// newFakeIssuer returns the issuer of a policy that knows the group noc. fields are more fields for the issuer's entry.
func newFakeIssuer(t *testing.T, fields string) *fakeIssuer {
	policy, err := ParsePolicy(fmt.Appendf(nil, `{issuers: [{url: "https://sso.invalid", audience: kdumgr, %s}],
  callers: [{name: noc, oidc: {issuer: "https://sso.invalid", group: noc}}]}`, fields), slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	f := &fakeIssuer{T: t, policy: policy}
	policy.Issuers[0].client.Transport = f
	f.rotateKey()
	return f
}

func (f *fakeIssuer) rotateKey() {
	var err error
	_, f.published, err = ed25519.GenerateKey(nil)
	require.NoError(f, err)
}

func (f *fakeIssuer) RoundTrip(req *http.Request) (*http.Response, error) {
	f.requests++
	out := httptest.NewRecorder()
	switch {
	case f.down:
		out.WriteHeader(http.StatusBadGateway)
	case req.URL.Path == "/keys":
		_ = json.NewEncoder(out).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: f.published.Public()}}})
	default:
		_, _ = out.WriteString(`{"issuer": "https://sso.invalid", "jwks_uri": "https://sso.invalid/keys",
			"id_token_signing_alg_values_supported": ["none", "EdDSA"]}`)
	}
	return out.Result(), nil
}

// identify presents a token that has some claims, and is valid for a day.
func (f *fakeIssuer) identify(key ed25519.PrivateKey, claims string) error {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: key}, nil)
	require.NoError(f, err)
	signed, err := signer.Sign(fmt.Appendf(nil,
		`{"iss": "https://sso.invalid", "aud": "kdumgr", "sub": "7", "exp": %d, %s}`, time.Now().Add(24*time.Hour).Unix(), claims))
	require.NoError(f, err)
	token, err := signed.CompactSerialize()
	require.NoError(f, err)
	_, err = f.policy.Identify(f.Context(), token, nil)
	return err
}

const inNOC = `"groups": ["noc"]`

func TestGroupsClaimCanBeNamedAndMayBeAString(t *testing.T) {
	const named = `groups_claim: "https://example.com/roles"`
	for _, test := range []struct {
		fields, claims string
		isMember       bool
	}{
		{"", inNOC, true},
		{"", `"groups": "noc"`, true},
		{"", `"Groups": [7, "noc"]`, true},
		{"", `"groups": "lab noc"`, false},
		{"", `"groups": {"noc": true}`, false},
		{"", `"roles": ["noc"]`, false},
		{named, `"https://example.com/roles": ["lab", "noc"]`, true},
		{named, `"https://example.com/roles": "noc"`, true},
		{named, inNOC, false},
	} {
		sso := newFakeIssuer(t, test.fields)
		err := sso.identify(sso.published, test.claims)
		if test.isMember {
			require.NoError(t, err, test)
		} else {
			require.ErrorContains(t, err, "any of the subject's groups", test)
		}
	}
}

func TestWithdrawnKeyExpires(t *testing.T) {
	for _, fields := range []string{"", `jwks_url: "https://sso.invalid/keys"`} {
		synctest.Test(t, func(t *testing.T) {
			sso := newFakeIssuer(t, fields)
			withdrawn := sso.published
			require.NoError(t, sso.identify(withdrawn, inNOC))
			time.Sleep(4 * time.Minute)
			sso.rotateKey()
			requests := sso.requests
			require.NoError(t, sso.identify(withdrawn, inNOC))
			require.Equal(t, requests, sso.requests)

			time.Sleep(time.Minute)
			err := sso.identify(withdrawn, inNOC)
			require.True(t, kdu.Is(err, kdu.Unauthenticated), err)

			// An outage does not bring the key back.
			time.Sleep(keyRefreshAge)
			sso.down = true
			require.Error(t, sso.identify(withdrawn, inNOC))
			require.NoError(t, sso.identify(sso.published, inNOC))
		})
	}
}

func TestKeysOutlastAnIssuersOutageForAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sso := newFakeIssuer(t, "")
		require.NoError(t, sso.identify(sso.published, inNOC))
		time.Sleep(59 * time.Minute)
		sso.down, sso.requests = true, 0
		for range 10 {
			require.NoError(t, sso.identify(sso.published, inNOC))
		}
		require.Equal(t, 1, sso.requests)

		time.Sleep(time.Minute)
		err := sso.identify(sso.published, inNOC)
		require.True(t, kdu.Is(err, kdu.IssuerUnreachable), err)
		time.Sleep(time.Second)
		sso.down = false
		require.NoError(t, sso.identify(sso.published, inNOC))
	})
}
