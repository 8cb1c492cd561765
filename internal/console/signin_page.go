package console

import (
	_ "embed"
	"html/template"
	"net/http"
)

//go:embed signin.html
var signInHTML string

// signInTemplate stands apart from the pages' layout, which needs a caller.
var signInTemplate = template.Must(template.New("signin").Parse(signInHTML))

// signInPage is the sign-in page or, without a CSRF token, a page that only explains a refusal.
type signInPage struct {
	Title, Notice, Problem string
	Issuers                []Issuer
	CSRF                   string
	// Next is the page to open after the sign-in.
	Next string
}

func (c *Console) showSignIn(w http.ResponseWriter, r *http.Request, code int, page signInPage) {
	if page.CSRF == "" {
		page.CSRF = c.readSession(r).CSRF
	}
	if page.CSRF == "" {
		page.CSRF = c.startEmptySession(w, r, false).CSRF
	}
	page.Title, page.Issuers = "Sign in", c.issuers()
	c.writeSignInPage(w, code, page)
}

// showRefusal explains why a request has not reached its page.
func (c *Console) showRefusal(w http.ResponseWriter, code int, problem string) {
	c.writeSignInPage(w, code, signInPage{Title: http.StatusText(code), Problem: problem})
}

func (c *Console) writeSignInPage(w http.ResponseWriter, code int, page signInPage) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(code)
	if err := signInTemplate.Execute(w, page); err != nil {
		c.settings.Log.Debug("cannot send the sign-in page", "error", err)
	}
}
