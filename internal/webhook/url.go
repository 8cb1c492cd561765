package webhook

import (
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/kdumgr/kdumgr/internal/egress"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

const maxURLBytes = 2048

// parseURL checks a request's url without resolving or contacting its host. Its errors quote nothing of the URL but a denied
// address, because a malformed URL may have its login anywhere.
func parseURL(text string, policy egress.Policy) (*url.URL, error) {
	invalid := func(format string, args ...any) (*url.URL, error) {
		return nil, kdu.FieldErrorf(kdu.InvalidArgument, "url", format, args...)
	}
	address, err := url.Parse(text)
	switch {
	case text == "":
		return invalid("is required")
	case len(text) > maxURLBytes:
		return invalid("has %d bytes, and the limit is %d", len(text), maxURLBytes)
	case err != nil || strings.Contains(text, " "):
		return invalid("is not a valid URL: check its host and port, and percent-encode spaces and the special characters of a login")
	case address.Scheme != "http" && address.Scheme != "https":
		return invalid("must begin with http:// or https://")
	case address.Hostname() == "":
		return invalid("has no host")
	}
	if port, err := strconv.ParseUint(address.Port(), 10, 16); address.Port() != "" && (err != nil || port == 0) {
		return invalid("must have a port from 1 to 65535, or none")
	}
	if literal, err := netip.ParseAddr(address.Hostname()); err == nil {
		return address, kdu.InField("url", policy.Check(address.Hostname(), literal))
	}
	return address, nil
}

// publicURL leaves out the login and the query, which may be secret.
func publicURL(address *url.URL) string {
	return (&url.URL{Scheme: address.Scheme, Host: address.Host, Path: address.Path, RawPath: address.RawPath}).String()
}
