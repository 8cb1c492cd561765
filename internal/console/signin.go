package console

import (
	"crypto/rand"
	"net/http"
	"net/url"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	signInPath = "/signin"
	// maxNextBytes keeps the page to return to within one cookie.
	maxNextBytes = 2000
)

func (c *Console) addSignIn(mux *http.ServeMux) {
	mux.HandleFunc("GET "+signInPath, c.offerSignIn)
	mux.HandleFunc("POST "+signInPath, c.signInWithToken)
	// This is a link and no form, because the content security policy forbids a form that leads to another origin.
	mux.HandleFunc("GET /signin/oidc", c.sendToIssuer)
	mux.HandleFunc("GET "+callbackPath, c.returnFromIssuer)
	mux.HandleFunc("POST /signout", c.signOut)
}

// askToSignIn answers a request that has no valid session.
func askToSignIn(w http.ResponseWriter, r *http.Request) {
	// Browsers send Sec-Fetch-Mode only over TLS and to loopback.
	mode := r.Header.Get("Sec-Fetch-Mode")
	isNavigation := mode == "navigate" || mode == "" && strings.Contains(r.Header.Get("Accept"), "text/html")
	if !isNavigation {
		http.Error(w, "You are not signed in. Open "+signInPath+" in a browser.", http.StatusUnauthorized)
		return
	}
	target := signInPath
	if next := r.URL.RequestURI(); r.Method == http.MethodGet && next != "/" {
		target += "?" + url.Values{"next": {next}}.Encode()
	}
	http.Redirect(w, r, target, http.StatusSeeOther)
}

// localTarget returns next if it is a page of the console, and otherwise the first page.
// Browsers read a backslash as a slash and skip tabs and line breaks, so "/\host" and "/\t/host" would lead elsewhere.
func localTarget(next string) string {
	isUnsafe := func(r rune) bool { return r <= ' ' || r > '~' || r == '\\' }
	if !strings.HasPrefix(next, "/") || strings.HasPrefix(next, "//") || strings.ContainsFunc(next, isUnsafe) || len(next) > maxNextBytes {
		return "/"
	}
	return next
}

func (c *Console) offerSignIn(w http.ResponseWriter, r *http.Request) {
	next := localTarget(r.URL.Query().Get("next"))
	s, _, err := c.resumeSession(w, r)
	if err == nil || !c.settings.NeedsSignIn {
		http.Redirect(w, r, next, http.StatusSeeOther)
		return
	}
	page := signInPage{Next: next, CSRF: s.CSRF}
	if s.HasEnded {
		page.Notice = "Your session has ended. Sign in again."
	}
	c.showSignIn(w, r, http.StatusOK, page)
}

func (c *Console) signInWithToken(w http.ResponseWriter, r *http.Request) {
	next := localTarget(r.PostForm.Get("next"))
	if strings.HasPrefix(r.Header.Get("Origin"), "https:") && !c.isSecure(r) {
		c.failSignIn(w, r, http.StatusBadRequest, next,
			"the proxy in front of kdumgr does not send X-Forwarded-Proto: https, so the token would go into a cookie that is not marked Secure")
		return
	}
	c.startSession(w, r, session{Token: strings.TrimSpace(r.PostForm.Get("token"))}, next)
}

// startSession ends a sign-in, if the API knows the session's token.
func (c *Console) startSession(w http.ResponseWriter, r *http.Request, s session, next string) {
	caller, err := c.identify(r.Context(), s.Token)
	if err != nil {
		code := http.StatusServiceUnavailable
		if status.Code(err) == codes.Unauthenticated {
			code = http.StatusUnauthorized
		}
		c.failSignIn(w, r, code, next, status.Convert(err).Message())
		return
	}
	// Whoever may have known the CSRF token before the sign-in must not know the session's.
	s.CSRF = rand.Text()
	if err := writeCookie(w, r, c.sessionCookie(r), s); err != nil {
		c.failSignIn(w, r, http.StatusBadRequest, next,
			"the token is larger than the 11 KB that a session holds: have the issuer put fewer groups or claims into it")
		return
	}
	c.settings.Log.InfoContext(r.Context(), "signed in to the console", "caller", caller.GetName(), "peer", r.RemoteAddr)
	http.Redirect(w, r, next, http.StatusSeeOther)
}

func (c *Console) failSignIn(w http.ResponseWriter, r *http.Request, code int, next, cause string) {
	c.showSignIn(w, r, code, signInPage{Next: next, Problem: "Cannot sign you in: " + cause + "."})
}

func (c *Console) signOut(w http.ResponseWriter, r *http.Request) {
	c.sessionCookie(r).remove(w, r)
	http.Redirect(w, r, signInPath, http.StatusSeeOther)
}
