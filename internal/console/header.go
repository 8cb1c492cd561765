package console

import (
	"net/http"
	"regexp"
	"strings"
)

// contentSecurityPolicy allows only the console's own files. It allows no inline script or style, not even a style attribute.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// withHeaders adds the headers that every response needs.
func (c *Console) withHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentSecurityPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		// With no-referrer, browsers would send the console's own forms with "Origin: null".
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

// forwardedHTTPS matches a Forwarded header whose first element, which is about the browser's connection, has proto=https.
var forwardedHTTPS = regexp.MustCompile(`(?i)^([^,]*;)?\s*proto="?https\b`)

// isSecure reports whether the browser has connected over TLS, to the server or to a proxy in front of it.
// The headers need no trusted sender: a false claim only gets the sender cookies that its own connection cannot carry.
func (c *Console) isSecure(r *http.Request) bool {
	scheme, _, _ := strings.Cut(r.Header.Get("X-Forwarded-Proto"), ",")
	return c.settings.Secure || strings.EqualFold(strings.TrimSpace(scheme), "https") || forwardedHTTPS.MatchString(r.Header.Get("Forwarded"))
}
