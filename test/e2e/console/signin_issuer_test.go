package console

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"html/template"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"

	. "github.com/kdumgr/kdumgr/test/harness"
)

const (
	oidcClientID     = "kdumgr"
	oidcClientSecret = "s3cret-of-the-console"
)

// oidcIssuer is an OIDC issuer with a CA of its own. It requires PKCE, and accepts each code and refresh token once.
// Its one user is "alice" of the group "noc".
type oidcIssuer struct {
	f       *Fixture
	URL, CA string
	key     ed25519.PrivateKey

	mu sync.Mutex
	issuerBehaviour
	// codes has the query of the authorization request behind each code.
	codes         map[string]url.Values
	refreshTokens map[string]bool
	// secrets has each code and token that the issuer has given out.
	secrets  []string
	renewals int
}

// issuerBehaviour is what a test can change.
type issuerBehaviour struct {
	// claims replace those of an ordinary ID token.
	claims map[string]any
	// answer replaces parameters of the address to which the browser is sent back.
	answer url.Values
	// isPublic is whether the client has no secret.
	isPublic, givesRefreshTokens, signsWithUnknownKey, isDown bool
}

func startOIDCIssuer(f *Fixture, behaviour issuerBehaviour) *oidcIssuer {
	_, key, err := ed25519.GenerateKey(nil)
	require.NoError(f, err)
	identity := f.NewIdentity()
	i := &oidcIssuer{f: f, CA: identity.Cert, key: key, issuerBehaviour: behaviour, codes: map[string]url.Values{}, refreshTokens: map[string]bool{}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /.well-known/openid-configuration", i.discovery)
	mux.HandleFunc("GET /keys", func(w http.ResponseWriter, _ *http.Request) {
		answerJSON(w, http.StatusOK, jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: key.Public()}}})
	})
	mux.HandleFunc("GET /authorize", i.authorize)
	mux.HandleFunc("POST /token", i.token)
	mux.HandleFunc("GET /favicon.ico", func(http.ResponseWriter, *http.Request) {})
	config := f.TLSConfig(identity)
	config.ClientAuth = tls.NoClientCert
	i.URL = f.StartHTTPServer(config, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		i.mu.Lock()
		defer i.mu.Unlock()
		mux.ServeHTTP(w, r)
	}))
	return i
}

// policy returns a policy in which the group noc signs in through the issuer.
func (i *oidcIssuer) policy() string {
	secretFile := ""
	if !i.isPublic {
		secretFile = i.f.WriteFile("client-secret", []byte(oidcClientSecret+"\n"))
	}
	return fmt.Sprintf(`
issuers:
- {url: %[1]q, audience: %[2]s, ca: %[3]q, sign_in: {name: Example SSO, scopes: [groups], client_secret_file: %[4]q}}
callers:
- {name: noc, oidc: {issuer: %[1]q, group: noc}, grants: [{role: viewer, clusters: ["*"]}]}
`, i.URL, oidcClientID, i.CA, secretFile)
}

func (i *oidcIssuer) behave(behaviour issuerBehaviour) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.issuerBehaviour = behaviour
}

func (i *oidcIssuer) given() (secrets []string, renewals int) {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Clone(i.secrets), i.renewals
}

func answerJSON[T any](w http.ResponseWriter, code int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body)
}

func (i *oidcIssuer) discovery(w http.ResponseWriter, r *http.Request) {
	own := "https://" + r.Host
	answerJSON(w, http.StatusOK, map[string]any{
		"issuer": own, "authorization_endpoint": own + "/authorize", "token_endpoint": own + "/token", "jwks_uri": own + "/keys",
		"id_token_signing_alg_values_supported": []string{"EdDSA"},
	})
}

// consentPage makes the way back a navigation that another site has started, as it is after a real issuer's form.
var consentPage = template.Must(template.New("").Parse(`<!doctype html><title>SSO</title><a href="{{.}}">Continue as alice</a>`))

func (i *oidcIssuer) authorize(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	for name, want := range map[string]string{
		"response_type": "code", "client_id": oidcClientID, "scope": "openid groups", "code_challenge_method": "S256",
	} {
		assert.Equal(i.f, want, query.Get(name))
	}
	code := i.newSecret()
	i.codes[code] = query
	answer := url.Values{"code": {code}, "state": {query.Get("state")}, "iss": {"https://" + r.Host}}
	maps.Copy(answer, i.answer)
	_ = consentPage.Execute(w, query.Get("redirect_uri")+"?"+answer.Encode())
}

func (i *oidcIssuer) newSecret() string {
	i.secrets = append(i.secrets, rand.Text())
	return i.secrets[len(i.secrets)-1]
}

func (i *oidcIssuer) token(w http.ResponseWriter, r *http.Request) {
	// The description repeats the request's secrets, as some issuers' do.
	refuse := func(reason string) {
		answerJSON(w, http.StatusBadRequest, map[string]string{"error": reason, "error_description": r.PostForm.Encode()})
	}
	if i.isDown {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	code, refreshToken := r.PostFormValue("code"), r.PostFormValue("refresh_token")
	id, secret, _ := r.BasicAuth()
	if i.isPublic && r.PostFormValue("client_id") != oidcClientID || !i.isPublic && (id != oidcClientID || secret != oidcClientSecret) {
		refuse("invalid_client")
		return
	}
	asked := i.codes[code]
	switch {
	case i.refreshTokens[refreshToken] && i.givesRefreshTokens:
		delete(i.refreshTokens, refreshToken)
		i.renewals++
	case asked.Get("code_challenge") == oauth2.S256ChallengeFromVerifier(r.PostFormValue("code_verifier")) &&
		asked.Get("redirect_uri") == r.PostFormValue("redirect_uri"):
		delete(i.codes, code)
	default:
		refuse("invalid_grant")
		return
	}
	tokens := map[string]string{"token_type": "Bearer", "access_token": i.newSecret(), "id_token": i.idToken("https://"+r.Host, asked.Get("nonce"))}
	if i.givesRefreshTokens {
		tokens["refresh_token"] = i.newSecret()
		i.refreshTokens[tokens["refresh_token"]] = true
	}
	answerJSON(w, http.StatusOK, tokens)
}

func (i *oidcIssuer) idToken(issuer, nonce string) string {
	claims := map[string]any{
		"iss": issuer, "sub": "alice", "aud": oidcClientID, "groups": []string{"noc"}, "nonce": nonce,
		"iat": time.Now().Unix(), "exp": time.Now().Add(time.Hour).Unix(),
	}
	maps.Copy(claims, i.claims)
	key := i.key
	if i.signsWithUnknownKey {
		_, key, _ = ed25519.GenerateKey(nil)
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: key}, nil)
	var token string
	if err == nil {
		token, err = jwt.Signed(signer).Claims(claims).Serialize()
	}
	if err != nil {
		i.f.Errorf("sign an ID token: %v", err)
	}
	i.secrets = append(i.secrets, token)
	return token
}
