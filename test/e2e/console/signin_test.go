package console

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/network"
	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/auth"
	. "github.com/kdumgr/kdumgr/test/harness"
)

const nightShiftToken = "NIGHTSHIFTTOKEN0123456789"

var nightShiftPolicy = fmt.Sprintf(`callers: [{name: night-shift, token_sha256: %q, grants: [{role: viewer, clusters: ["*"]}]}]`,
	auth.HashToken(nightShiftToken))

// startBehindSignIn starts a server that has the console and a policy. It returns a fixture on that server, and the policy's path.
func startBehindSignIn(f *Fixture, policy string, args ...string) (*Fixture, string) {
	f.Helper()
	path := f.WriteFile("policy.yaml", []byte(policy))
	return f.OnServer(f.StartServer(append(args, "--http-listen=127.0.0.1:0", "--auth-file="+path)...)), path
}

// signInAtIssuer goes from the sign-in page through the issuer, and returns the status of the page at the end.
func signInAtIssuer(b *Browser) int {
	b.Follow(Control("Sign in with Example SSO"))
	return b.Follow(Control("Continue as alice"))
}

func TestSignInWithATokenAndOut(t *testing.T) {
	f, policy := startBehindSignIn(NewFixture(t), nightShiftPolicy)
	b := f.NewBrowser()
	b.Open("/?from=alert")
	require.Equal(t, "/signin?next=%2F%3Ffrom%3Dalert", b.URL())
	b.Screenshot("signin-token")
	submit := func(token string) int {
		b.Type("#token", token)
		return b.Follow(Control("Sign in with the token"))
	}
	require.Equal(t, http.StatusUnauthorized, submit("WRONG-TOKEN"))
	require.Contains(t, b.Text("[role=alert]"), "the token is not known")
	require.NotContains(t, Evaluate[string](b, "document.documentElement.outerHTML"), "WRONG-TOKEN")
	b.PreferColorScheme("dark")
	b.Resize(360, 640)
	b.Screenshot("signin-refused")
	b.Resize(1280, 800)

	require.Equal(t, http.StatusOK, submit(" "+nightShiftToken+" "))
	require.Equal(t, "/?from=alert", b.URL())
	b.AwaitText("body", "night-shift")
	require.Empty(t, Evaluate[string](b, "document.cookie"))
	require.NotContains(t, Evaluate[string](b, "document.documentElement.outerHTML"), nightShiftToken)
	cookies := b.Cookies()
	require.Len(t, cookies, 1)
	require.Equal(t, network.CookieSameSiteLax, cookies[0].SameSite)

	// The open page may ask for an update just after its session has ended.
	b.ExpectError("401")
	b.Follow(Control("Sign out"))
	b.Open("/")
	require.Equal(t, "/signin", b.URL())
	require.NotContains(t, b.Text("main"), "has ended")

	b.SignIn(nightShiftToken)
	require.NoError(t, os.WriteFile(policy, []byte("callers: []"), 0o600))
	f.Eventually("the session ends with the caller's entry", func() bool {
		b.Open("/")
		return b.URL() == "/signin"
	})
	require.Contains(t, b.Text("[role=status]"), "Your session has ended")
	require.NotContains(t, f.Server.Log(), nightShiftToken)
	require.NotContains(t, f.Server.Log(), "WRONG-TOKEN")
}

func TestSignInThroughTheIssuerOnAnyReplica(t *testing.T) {
	f := NewFixture(t)
	groups := []string{"noc"}
	for i := range 150 {
		groups = append(groups, fmt.Sprintf("00000000-0000-0000-0000-%012d", i))
	}
	issuer := startOIDCIssuer(f, issuerBehaviour{claims: map[string]any{"groups": groups}})
	first, _ := startBehindSignIn(f, issuer.policy())
	second, _ := startBehindSignIn(f, issuer.policy())

	// The balancer sends the start of the sign-in to one replica, and all else to the other.
	balancer := startTLSProxy(f, func(r *http.Request) string {
		if r.URL.Path == "/signin/oidc" {
			return first.Server.HTTPURL
		}
		return second.Server.HTTPURL
	})
	b := first.NewBrowser()
	b.BaseURL = strings.Replace(balancer, "127.0.0.1", "localhost", 1)
	b.AllowOrigin(b.BaseURL)
	b.AllowOrigin(issuer.URL)
	b.Open("/?from=alert")
	b.Screenshot("signin-oidc")
	require.Equal(t, http.StatusOK, signInAtIssuer(b), b.Text("body"))
	require.Equal(t, "/?from=alert", b.URL())
	b.AwaitText("body", "noc/alice")

	cookies := b.Cookies()
	require.Len(t, cookies, 3, "an ID token of 8 KB takes three cookies")
	for _, cookie := range cookies {
		require.True(t, cookie.Secure && cookie.HTTPOnly && strings.HasPrefix(cookie.Name, "__Host-kdumgr_session"), "%+v", cookie)
	}
	// The open page may ask for an update just after its session has ended.
	b.ExpectError("401")
	b.Follow(Control("Sign out"))
	require.Len(t, b.Cookies(), 1, "only the CSRF token of the sign-in page is left")
	requireNoSecretLogged(first, issuer)
	requireNoSecretLogged(second, issuer)
}

func requireNoSecretLogged(f *Fixture, issuer *oidcIssuer) {
	f.Helper()
	secrets, _ := issuer.given()
	require.NotEmpty(f, secrets)
	for _, secret := range append(secrets, oidcClientSecret) {
		require.NotContains(f, f.Server.Log(), secret)
	}
}

func TestSignInRefusesAWrongAnswerOfTheIssuer(t *testing.T) {
	f := NewFixture(t)
	issuer := startOIDCIssuer(f, issuerBehaviour{})
	f, _ = startBehindSignIn(f, issuer.policy())
	claim := func(name string, value any) issuerBehaviour {
		return issuerBehaviour{claims: map[string]any{name: value}}
	}
	answer := func(name, value string) issuerBehaviour { return issuerBehaviour{answer: url.Values{name: {value}}} }
	for shown, behaviour := range map[string]issuerBehaviour{
		"was not started in this browser":       answer("state", "another"),
		"from another issuer":                   answer("iss", "https://127.0.0.1:1"),
		"&lt;b&gt;denied":                       answer("error", "<b>denied"),
		"status 400 and error &#34;invalid_gra": answer("code", "another"),
		"nonce is not that of this sign-in":     claim("nonce", "another"),
		"no ID token from":                      claim("aud", "another"),
		"token is expired":                      claim("exp", time.Now().Add(-time.Hour).Unix()),
		"the policy has no caller":              claim("groups", []string{"sales"}),
		"fewer groups":                          claim("groups", []string{"noc", strings.Repeat("x", 9000)}),
		"failed to verify signature":            {signsWithUnknownKey: true},
	} {
		issuer.behave(behaviour)
		v := newVisitor(f, issuer.CA)
		require.Contains(t, v.signInAt(issuer).body, shown)
		require.Equal(t, http.StatusUnauthorized, v.get("/").StatusCode, shown)
	}
	require.Contains(t, newVisitor(f).get("/signin/callback?code=any&state=").body, "was not started in this browser")
	require.Contains(t, newVisitor(f).get("/signin/oidc?issuer=https://127.0.0.1:1").body, "no such issuer")
	requireNoSecretLogged(f, issuer)
}

func TestSignInTrustsOnlyThePolicysCAForTheIssuer(t *testing.T) {
	f := NewFixture(t)
	issuer := startOIDCIssuer(f, issuerBehaviour{})
	issuer.CA = f.NewIdentity().Cert
	f, _ = startBehindSignIn(f, issuer.policy())
	page := newVisitor(f).get("/signin/oidc?issuer=" + issuer.URL)
	require.Contains(t, page.body, "cannot discover where to sign in")
	require.NotContains(t, page.body, "x509")
	require.Contains(t, f.Server.Log(), "x509")
}

func TestSessionIsRenewedBeforeItsTokenExpires(t *testing.T) {
	f := NewFixture(t)
	issuer := startOIDCIssuer(f, issuerBehaviour{isPublic: true})
	f, _ = startBehindSignIn(f, issuer.policy())
	// Each token is near the end of a long life.
	issuer.behave(issuerBehaviour{isPublic: true, givesRefreshTokens: true, claims: map[string]any{
		"iat": time.Now().Add(-time.Hour).Unix(), "exp": time.Now().Add(55 * time.Second).Unix(),
	}})
	v := newVisitor(f, issuer.CA)
	csrf := v.signInAt(issuer).csrf()
	require.Equal(t, http.StatusOK, v.get("/").StatusCode)
	_, renewals := issuer.given()
	require.Equal(t, 2, renewals, "each page has renewed the session, with the refresh token of the page before")

	issuer.behave(issuerBehaviour{isPublic: true, givesRefreshTokens: true})
	console, err := url.Parse(f.Server.HTTPURL)
	require.NoError(t, err)
	beforeRenewal := v.client.Jar.Cookies(console)
	v.get("/")
	require.Equal(t, csrf, v.get("/").csrf(), "an open form outlasts a renewal")
	v.client.Jar.SetCookies(console, beforeRenewal)
	require.Equal(t, http.StatusOK, v.get("/").StatusCode)
	require.NotContains(t, f.Server.Log(), "invalid_grant", "a browser that has missed its new cookie does not spend a refresh token twice")
	_, renewals = issuer.given()
	require.Equal(t, 3, renewals, "a fresh token is not renewed")
	requireNoSecretLogged(f, issuer)
}

func TestSessionEndsWithItsTokenOnceTheIssuerRefusesARenewal(t *testing.T) {
	f := NewFixture(t)
	issuer := startOIDCIssuer(f, issuerBehaviour{})
	f, _ = startBehindSignIn(f, issuer.policy())
	// signInBriefly tries again with a longer life if a busy machine has let the token expire during the sign-in.
	signInBriefly := func(renewable bool) *visitor {
		v, lifetime := newVisitor(f, issuer.CA), time.Second
		f.Eventually("a sign-in with a short-lived token succeeds", func() bool {
			lifetime += 2 * time.Second
			issuer.behave(issuerBehaviour{givesRefreshTokens: renewable, claims: map[string]any{"exp": time.Now().Add(lifetime).Unix()}})
			return v.signInAt(issuer).StatusCode == http.StatusOK
		})
		return v
	}
	plain, lasting, revoked := signInBriefly(false), signInBriefly(true), signInBriefly(true)

	issuer.behave(issuerBehaviour{isDown: true})
	for _, v := range []*visitor{plain, lasting, revoked} {
		f.Eventually("the token expires", func() bool { return v.get("/").StatusCode == http.StatusUnauthorized })
	}
	require.Contains(t, plain.get("/signin").body, "Your session has ended")

	issuer.behave(issuerBehaviour{})
	for range 3 {
		require.Equal(t, http.StatusUnauthorized, revoked.get("/").StatusCode)
	}
	require.Equal(t, 1, strings.Count(f.Server.Log(), "invalid_grant"), "the issuer is not asked again")

	issuer.behave(issuerBehaviour{givesRefreshTokens: true})
	require.Equal(t, http.StatusOK, lasting.get("/").StatusCode, "the session has outlasted the issuer's outage")
	require.Contains(t, revoked.get("/signin").body, "Your session has ended")
	requireNoSecretLogged(f, issuer)
}
