package remote

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"

	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/errdef"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/errcode"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/retry"
)

const attempts = 3

// statusError is an answer that is no success. Its body is never passed on: a caller could otherwise
// read any page that the server can reach.
type statusError struct {
	url  *url.URL
	code int
}

func (e statusError) Error() string {
	return fmt.Sprintf("%s answers %d %s", shown(e.url), e.code, http.StatusText(e.code))
}

// try calls do within the time of a fetch, again after a passing fault, and explains its error.
func (c *Client) try(ctx context.Context, address Address, absent kdu.Reason, do func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, c.limits.FetchTime.Max)
	defer cancel()
	for attempt := 1; ; attempt++ {
		err := do(limited)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case limited.Err() != nil:
			return kdu.Errorf(kdu.SourceUnreachable, "%v", c.limits.FetchTime.Exceeded("fetching "+address.String()+" takes more time than"))
		}
		told, passing := explain(address, absent, err)
		if !passing || attempt == attempts {
			return told
		}
		retry.Sleep(limited, retry.Backoff(attempt+1))
	}
}

func explain(address Address, absent kdu.Reason, err error) (told *kdu.Error, passing bool) {
	if told, ok := errors.AsType[*kdu.Error](err); ok {
		return told, false
	}
	if refusal, ok := errors.AsType[*errcode.ErrorResponse](err); ok {
		err = statusError{refusal.URL, refusal.StatusCode}
	}
	switch status, answered := errors.AsType[statusError](err); {
	case answered:
		return explainStatus(address, absent, status)
	case errors.Is(err, errdef.ErrNotFound):
		return kdu.Errorf(absent, "the registry has no %s", address), false
	case errors.Is(err, auth.ErrBasicCredentialNotFound):
		return explainStatus(address, absent, statusError{address.url, http.StatusUnauthorized})
	case errors.Is(err, content.ErrMismatchedDigest), errors.Is(err, content.ErrTrailingData):
		return kdu.Errorf(kdu.DigestMismatch, "what the registry sends for %s does not have the digest that it should", address), false
	}
	return explainConnection(address, err)
}

func explainStatus(address Address, absent kdu.Reason, status statusError) (told *kdu.Error, passing bool) {
	switch code := status.code; {
	case code == http.StatusNotFound, code == http.StatusGone:
		return kdu.Errorf(absent, "%v", status), false
	case code >= 500, code == http.StatusTooManyRequests, code == http.StatusRequestTimeout:
		return kdu.Errorf(kdu.SourceUnreachable, "%v", status), true
	case code != http.StatusUnauthorized && code != http.StatusForbidden:
		return kdu.Errorf(kdu.SourceDenied, "%v", status), false
	}
	return kdu.Errorf(kdu.SourceDenied, "%v: %s", status, address.whyDenied(status.url)), false
}

// whyDenied says what became of the credentials, when a host wants others.
func (a Address) whyDenied(u *url.URL) string {
	switch {
	case !HasLogin(a.credentials):
		return "it needs credentials"
	case !a.owns(a.url):
		return "the credentials are for another host, and were not sent: set pass_credentials, or add its repository"
	case !a.owns(u) && (!a.IsOCI() || u.Query().Get("scope")+u.Query().Get("service") == ""):
		// A registry's token service does get them.
		return "credentials do not follow a redirect to another host"
	}
	return "it does not accept the credentials"
}

func explainConnection(address Address, err error) (told *kdu.Error, passing bool) {
	place := address.url
	// Its own message has the whole URL.
	if failed, ok := errors.AsType[*url.Error](err); ok {
		if parsed, bad := url.Parse(failed.URL); bad == nil && !address.IsOCI() {
			place = parsed
		}
		err = failed.Err
	}
	unreachable := func(hint string) *kdu.Error {
		return kdu.Errorf(kdu.SourceUnreachable, "cannot reach %s: %v%s", shown(place), err, hint)
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	network, _ := errors.AsType[*net.OpError](err)
	switch {
	case untrusted:
		return unreachable("; if it has a private authority, send that in credentials.ca"), false
	case errors.Is(err, http.ErrSchemeMismatch) && address.IsOCI():
		return unreachable("; set credentials.plain_http"), false
	case network != nil && network.Op == "remote error" && strings.Contains(err.Error(), "certificate"):
		return kdu.Errorf(kdu.SourceDenied, "%s wants a client certificate that it trusts: %v", shown(place), err), false
	case strings.Contains(err.Error(), "malformed HTTP"), strings.Contains(err.Error(), "malformed MIME"):
		// The message would quote what that port says.
		return kdu.Errorf(kdu.SourceUnreachable, "cannot reach %s: it does not speak HTTP", shown(place)), false
	}
	return unreachable(""), !os.IsTimeout(err)
}
