// Package console is kdumgr's web console. It renders pages on the server, and knows the server only by its API,
// which it calls with the token of the person who has signed in. It keeps no state, so any replica can answer any request.
//
// console.go has the routes that need no sign-in, and pages.go has the others.
package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"google.golang.org/grpc"
)

// files has the pages' templates, and what is served under /static/.
//
//go:embed templates static
var files embed.FS

// Settings say how the console reaches the API, and how people sign in.
type Settings struct {
	API grpc.ClientConnInterface
	// Secure is whether the server itself serves TLS. A proxy that does says so in each request.
	Secure bool
	// NeedsSignIn is whether the server has a policy.
	NeedsSignIn bool
	// Issuers returns the OIDC issuers through which people can sign in at present. It may be nil.
	Issuers func() []Issuer
	Log     *slog.Logger
}

// Console serves the pages.
type Console struct {
	settings Settings
	renewals *renewals
}

// New returns the console's handler, which expects to be mounted at "/".
func New(settings Settings) http.Handler {
	c := &Console{settings: settings, renewals: newRenewals()}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /static/{name...}", serveStatic)
	c.addSignIn(mux)
	c.addPages(mux)
	return c.withHeaders(c.refuseForgeries(mux))
}

// serveStatic lets the browser keep a file, and ask each time whether an upgrade of the server has changed it.
func serveStatic(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	content, err := files.ReadFile("static/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", fmt.Sprintf(`"%.16x"`, sha256.Sum256(content)))
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
}
