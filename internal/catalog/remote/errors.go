package remote

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/errdef"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/errcode"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// statusError is an HTTP response other than success. It never has the response's body, because a caller
// could then read any page that the server can reach.
type statusError struct {
	url  *url.URL
	code int
	// retryAfter is the pause that the response asks for, or 0.
	retryAfter time.Duration
}

func (e statusError) Error() string {
	text := fmt.Sprintf("%s answers %d %s", maskedURL(e.url), e.code, http.StatusText(e.code))
	if e.retryAfter > 0 {
		text += fmt.Sprintf(", and asks for a pause: try again in %s", e.retryAfter)
	}
	return text
}

// Unwrap makes the backoff take the pause that the response asks for.
func (e statusError) Unwrap() error {
	if e.retryAfter == 0 {
		return nil
	}
	return &backoff.RetryAfterError{Duration: e.retryAfter}
}

// classify converts the error of a request to an error for the caller, and reports whether a retry may succeed.
func classify(address Address, notFound kdu.Reason, err error) (apiErr *kdu.Error, temporary bool) {
	if apiErr, ok := errors.AsType[*kdu.Error](err); ok {
		return apiErr, false
	}
	if response, ok := errors.AsType[*errcode.ErrorResponse](err); ok {
		return classifyStatus(address, notFound, statusError{url: response.URL, code: response.StatusCode})
	}
	if status, ok := errors.AsType[statusError](err); ok {
		return classifyStatus(address, notFound, status)
	}
	switch {
	case errors.Is(err, errdef.ErrNotFound):
		return kdu.Errorf(notFound, "the registry has no %s", address), false
	case errors.Is(err, auth.ErrBasicCredentialNotFound):
		return classifyStatus(address, notFound, statusError{url: address.url, code: http.StatusUnauthorized})
	case errors.Is(err, content.ErrMismatchedDigest), errors.Is(err, content.ErrTrailingData):
		return kdu.Errorf(kdu.DigestMismatch, "the content that the registry sends for %s does not match its digest", address), false
	}
	return classifyConnectionError(address, err)
}

func classifyStatus(address Address, notFound kdu.Reason, status statusError) (apiErr *kdu.Error, temporary bool) {
	switch code := status.code; {
	case code == http.StatusNotFound, code == http.StatusGone:
		return kdu.Errorf(notFound, "%v", status), false
	case code >= 500, code == http.StatusTooManyRequests, code == http.StatusRequestTimeout:
		return kdu.Errorf(kdu.SourceUnreachable, "%v", status), true
	case code == http.StatusUnauthorized, code == http.StatusForbidden:
		return kdu.Errorf(kdu.SourceDenied, "%v: %s", status, address.whyDenied(status.url)), false
	}
	return kdu.Errorf(kdu.SourceDenied, "%v", status), false
}

// whyDenied explains a 401 or a 403 from a URL by saying whether the credentials were sent there.
func (a Address) whyDenied(u *url.URL) string {
	// A registry's token service gets the credentials even if it is on another host.
	isTokenService := a.IsOCI() && (u.Query().Get("scope") != "" || u.Query().Get("service") != "")
	switch {
	case !HasLogin(a.credentials):
		return "the host needs credentials"
	case !a.credentialsAreFor(a.url):
		return "the credentials are for another host, and were not sent: set pass_credentials, or add a repository for this host"
	case !a.credentialsAreFor(u) && !isTokenService:
		return "credentials do not follow a redirect to another host"
	}
	return "the host does not accept the credentials"
}

func classifyConnectionError(address Address, err error) (apiErr *kdu.Error, temporary bool) {
	failedURL := address.url
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		// After a redirect, the URL that failed is not the address.
		if parsed, err := url.Parse(urlErr.URL); err == nil && !address.IsOCI() {
			failedURL = parsed
		}
		// The message of a url.Error has the URL with its query, which may be secret.
		err = urlErr.Err
	}
	unreachable := func(advice string) *kdu.Error {
		return kdu.Errorf(kdu.SourceUnreachable, "cannot reach %s: %v%s", maskedURL(failedURL), err, advice)
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	netErr, _ := errors.AsType[*net.OpError](err)
	switch {
	case untrusted:
		return unreachable("; if the host uses a private CA, send the CA's certificate in credentials.ca"), false
	case errors.Is(err, http.ErrSchemeMismatch) && address.IsOCI():
		return unreachable("; set credentials.plain_http"), false
	case netErr != nil && netErr.Op == "remote error" && strings.Contains(err.Error(), "certificate"):
		return kdu.Errorf(kdu.SourceDenied, "%s requires a client certificate that it trusts: %v", maskedURL(failedURL), err), false
	case strings.Contains(err.Error(), "malformed HTTP"), strings.Contains(err.Error(), "malformed MIME"):
		// The original message quotes the port's reply, which a caller must not be able to read.
		return kdu.Errorf(kdu.SourceUnreachable, "cannot reach %s: the host does not speak HTTP", maskedURL(failedURL)), false
	}
	return unreachable(""), !os.IsTimeout(err)
}
