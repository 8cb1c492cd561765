package console

import (
	"crypto/subtle"
	"net/http"
)

const (
	// csrfField is the form field in which each POST carries request.CSRF.
	csrfField = "csrf"
	// maxFormBytes bounds the body of a POST, which the server's memory budget does not count.
	maxFormBytes = 64 << 10
)

// refuseForgeries lets a POST pass only if the browser says that it comes from the console's own origin, and its form has the
// session's CSRF token. It does so on a server without a policy too, where any request could change a cluster.
func (c *Console) refuseForgeries(next http.Handler) http.Handler {
	origins := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet || r.Method == http.MethodHead {
			next.ServeHTTP(w, r)
			return
		}
		if origins.Check(r) != nil {
			c.showRefusal(w, http.StatusForbidden, "The form was sent from another site, so nothing was done. Use the console's own page.")
			return
		}
		r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
		if r.ParseForm() != nil {
			c.showRefusal(w, http.StatusBadRequest, "The form is malformed or larger than 64 KiB, so nothing was done. Go back and shorten what you entered.")
			return
		}
		if !isSameSecret(c.readSession(r).CSRF, r.PostForm.Get(csrfField)) {
			c.showRefusal(w, http.StatusForbidden,
				"The form does not belong to this browser's session, so nothing was done. Reload the page and try again. The console needs cookies.")
			return
		}
		next.ServeHTTP(w, r)
	})
}

// isSameSecret reports whether there is a secret, and a request has given it.
func isSameSecret(secret, given string) bool {
	return secret != "" && subtle.ConstantTimeCompare([]byte(secret), []byte(given)) == 1
}
