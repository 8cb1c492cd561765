package console

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestServerWithoutPolicyNeedsNoSignInButRefusesForgedForms(t *testing.T) {
	f := NewFixture(t)
	f = f.OnServer(f.StartServer("--http-listen=127.0.0.1:0"))
	v := newVisitor(f)
	page := v.get("/signin")
	require.Equal(t, http.StatusOK, page.StatusCode)
	require.Equal(t, "/", page.Request.URL.Path)
	require.NotContains(t, page.body, "Sign out")

	const action = "/fleets/absent/pause"
	require.Equal(t, http.StatusForbidden, v.post(action, nil).StatusCode)
	require.Equal(t, http.StatusForbidden, newVisitor(f).post(action, url.Values{"csrf": {""}}).StatusCode)
	require.NotContains(t, f.Server.Log(), "PauseFleet")
}

func TestFormNeedsItsSessionsTokenAndOrigin(t *testing.T) {
	f, _ := startBehindSignIn(NewFixture(t), nightShiftPolicy)
	v, other := newVisitor(f), newVisitor(f)
	beforeSignIn := v.get("/signin").csrf()
	own, others := v.signInWith(nightShiftToken, "/").csrf(), other.signInWith(nightShiftToken, "/").csrf()
	require.NotEmpty(t, own)
	for _, csrf := range []string{"", beforeSignIn, others} {
		require.Equal(t, http.StatusForbidden, v.post("/signout", url.Values{"csrf": {csrf}}).StatusCode)
	}
	require.Equal(t, http.StatusForbidden, v.post("/signout?csrf="+own, nil).StatusCode)
	for name, value := range map[string]string{"Origin": "http://127.0.0.1:1", "Sec-Fetch-Site": "same-site"} {
		v.header = http.Header{name: {value}}
		require.Equal(t, http.StatusForbidden, v.post("/signout", url.Values{"csrf": {own}}).StatusCode, name)
	}
	v.header = nil
	require.Equal(t, http.StatusBadRequest, v.post("/signout", url.Values{"csrf": {own}, "padding": {strings.Repeat("x", 70_000)}}).StatusCode)
	v.get("/signout")
	require.Equal(t, http.StatusOK, v.get("/").StatusCode, "none of those requests has signed out")

	v.post("/signout", url.Values{"csrf": {own}})
	require.Equal(t, http.StatusUnauthorized, v.get("/").StatusCode)
	require.Equal(t, http.StatusForbidden, v.post("/signin", url.Values{"token": {nightShiftToken}}).StatusCode, "a sign-in can be forged too")
}

func TestSessionIsOnlyForTheConsole(t *testing.T) {
	f, _ := startBehindSignIn(NewFixture(t), nightShiftPolicy)
	v := newVisitor(f)
	require.Equal(t, http.StatusOK, v.signInWith(nightShiftToken, "/").StatusCode)
	getCaller := func() visit {
		return v.send(http.MethodPost, "/kdumgr.v1.ServerService/GetCaller", "application/json", "{}")
	}
	require.Equal(t, http.StatusUnauthorized, getCaller().StatusCode)
	v.header.Set("Authorization", "Bearer "+nightShiftToken)
	require.JSONEq(t, `{"name": "night-shift", "grants": [{"role": "ROLE_VIEWER", "clusters": ["*"]}]}`, getCaller().body)
}

func TestSignInTakesBadInput(t *testing.T) {
	f, _ := startBehindSignIn(NewFixture(t), nightShiftPolicy)
	for _, next := range []string{"//127.0.0.1:1/", "http://127.0.0.1:1/", `/\127.0.0.1:1`, "/\t/127.0.0.1:1"} {
		v := newVisitor(f).stopAtRedirects()
		require.Equal(t, "/", v.signInWith(nightShiftToken, next).Header.Get("Location"), next)
		require.Equal(t, "/", v.get("/signin?next="+url.QueryEscape(next)).Header.Get("Location"), next)
	}
	for token, shown := range map[string]string{" ": "is empty", "two\nlines": "not printable", "tökén": "not printable", "a.b.c": "not known"} {
		page := newVisitor(f).signInWith(token, "/")
		require.Equal(t, http.StatusUnauthorized, page.StatusCode)
		require.Contains(t, page.body, shown)
	}
	v := newVisitor(f)
	v.header.Set("Cookie", "kdumgr_session=damaged")
	require.Equal(t, http.StatusUnauthorized, v.get("/").StatusCode)
}

func TestCookiesAreSecureUnderTLS(t *testing.T) {
	f := NewFixture(t)
	identity := f.NewIdentity()
	f, _ = startBehindSignIn(f, nightShiftPolicy,
		"--tls-cert="+f.WriteFile("cert", []byte(identity.Cert)), "--tls-key="+f.WriteFile("key", []byte(identity.Key)))
	v := newVisitor(f, identity.Cert).stopAtRedirects()
	require.Regexp(t, `^__Host-kdumgr_session=[\w-]+; Path=/; HttpOnly; Secure; SameSite=Lax$`,
		v.signInWith(nightShiftToken, "/").Header.Get("Set-Cookie"))
	require.Equal(t, http.StatusOK, v.get("/").StatusCode)
}

// This test also shows that Browser notices each kind of fault, on which the other tests rely.
func TestBrowserKeepsPagesAndOtherSitesApart(t *testing.T) {
	f, _ := startBehindSignIn(NewFixture(t), nightShiftPolicy)
	elsewhere := f.StartHTTPServer(nil, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `<!doctype html><title>Elsewhere</title>`)
	}))
	b := f.NewBrowser()
	b.SignIn(nightShiftToken)
	csrf := Evaluate[string](b, `document.querySelector("[name=csrf]").value`)
	awaitFault := func(text string) {
		t.Helper()
		f.Eventually("the browser reports "+text, func() bool { return strings.Contains(strings.Join(b.TakeFaults(), "\n"), text) })
	}
	for script, fault := range map[string]string{
		`document.body.insertAdjacentHTML("beforeend", '<p style="color: red">')`:                         "style-src 'self'",
		`document.body.append(Object.assign(document.createElement("script"), {text: "window.ran = 1"}))`: "script-src 'self'",
		fmt.Sprintf(`new Image().src = %q`, elsewhere):                                                    "img-src 'self'",
		`console.error("broken")`:                         "console.error",
		`setTimeout(() => { throw new Error("broken") })`: "exception",
	} {
		require.True(t, Evaluate[bool](b, script+"; window.ran === undefined"))
		awaitFault(fault)
	}
	b.Open(elsewhere + "/")
	awaitFault("a request to another origin")

	// The page is on another port of the same host, so SameSite lets the cookie through. Even the right CSRF token does not help it.
	b.AllowOrigin(elsewhere)
	Evaluate[string](b, fmt.Sprintf(`document.body.innerHTML =
		'<form method="post" action="%s/signout"><input name="csrf" value="%s"><button>Send</button></form>'`, b.BaseURL, csrf))
	// Chromium asks for the icon of the plain page that has the refusal.
	b.ExpectError("favicon.ico")
	require.Equal(t, http.StatusForbidden, b.Follow("button"))
	b.Open("/")
	b.AwaitText("body", "night-shift")
}
