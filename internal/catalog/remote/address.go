// Package remote downloads from the web servers and OCI registries that callers name. It makes sure that
// credentials reach only the host that they are for.
package remote

import (
	"cmp"
	"net"
	"net/url"
	"path"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The URL schemes that an address can have.
const (
	HTTPS = "https"
	HTTP  = "http"
	OCI   = "oci"
)

const maxURLBytes = 8 << 10

// Address is a URL with credentials. An address that was found through another address, such as a link in a
// repository's index, inherits the credentials. They are still sent only to the host that they are for.
type Address struct {
	url         *url.URL
	credentials *kdumgrv1.Credentials
	// credentialsHost is a URL on the host that the credentials are for. If it is nil, they are for no host.
	credentialsHost *url.URL
}

// Parse returns the address of a URL that has one of the schemes. The credentials are for the URL's host. A
// login in the URL is used if the credentials have no username and no token.
func Parse(text string, credentials *kdumgrv1.Credentials, schemes ...string) (Address, error) {
	// The parser's error is dropped, because it quotes the URL, which may hold a password.
	parsed, err := url.Parse(strings.TrimSpace(text))
	if err != nil || len(text) > maxURLBytes || parsed.Hostname() == "" || !slices.Contains(schemes, parsed.Scheme) {
		return Address{}, kdu.Errorf(kdu.InvalidArgument,
			"is not a URL of the form %s://host/path", strings.Join(schemes, "://host/path or "))
	}
	if strings.Contains(parsed.RawQuery, kdu.Mask) {
		return Address{}, kdu.Errorf(kdu.InvalidArgument, "holds the mask %s from a reply: send the real query", kdu.Mask)
	}
	if user := parsed.User; user != nil && credentials.GetUsername() == "" && credentials.GetToken() == "" {
		credentials = proto.CloneOf(cmp.Or(credentials, &kdumgrv1.Credentials{}))
		credentials.Username = user.Username()
		credentials.Password, _ = user.Password()
	}
	parsed.User, parsed.Fragment, parsed.RawFragment = nil, "", ""
	return Address{url: parsed, credentials: credentials, credentialsHost: parsed}, nil
}

// CredentialsOnly returns an address without a URL, for a chart that was not downloaded. Its only use is
// PassCredentialsTo, and its credentials are sent only if they have pass_credentials.
func CredentialsOnly(credentials *kdumgrv1.Credentials) Address {
	return Address{credentials: credentials}
}

// String returns the URL for messages. The query is masked, because it may hold a signature.
func (a Address) String() string { return maskedURL(a.url) }

func maskedURL(u *url.URL) string {
	masked := url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}
	if u.RawQuery != "" {
		masked.RawQuery = kdu.Mask
	}
	return masked.String()
}

// URL returns the URL with its query, but without a login.
func (a Address) URL() string { return a.url.String() }

// Credentials returns the address's credentials, even if they are for another host.
func (a Address) Credentials() *kdumgrv1.Credentials { return a.credentials }

// IsOCI reports whether the address is in an OCI registry.
func (a Address) IsOCI() bool { return a.url.Scheme == OCI }

// Base returns the last segment of the path.
func (a Address) Base() string { return a.url.Path[strings.LastIndexByte(a.url.Path, '/')+1:] }

// Join returns the address with one more path segment.
func (a Address) Join(segment string) Address {
	a.url = a.url.JoinPath(url.PathEscape(segment))
	return a
}

// WithSuffix returns the address with a suffix, such as ".prov", appended to its path.
func (a Address) WithSuffix(suffix string) Address {
	escapedPath := a.url.EscapedPath()
	a.url = new(*a.url)
	a.url.Path += suffix
	a.url.RawPath = escapedPath + suffix
	return a
}

// Contains reports whether the other address has the same origin, and a path at or below this address's path.
func (a Address) Contains(other Address) bool {
	directory := func(u *url.URL) string { return strings.TrimSuffix(path.Clean("/"+u.Path), "/") + "/" }
	return origin(a.url) == origin(other.url) && strings.HasPrefix(directory(other.url), directory(a.url))
}

// ResolveLink returns the address of a URL from the index of the repository at this address. As in Helm, a
// relative URL keeps the repository's query.
func (a Address) ResolveLink(text string) (Address, error) {
	if relative, err := url.Parse(text); err == nil && !relative.IsAbs() {
		resolved := a.url.JoinPath("/").ResolveReference(relative)
		if relative.Host == "" {
			resolved.RawQuery = cmp.Or(a.url.RawQuery, relative.RawQuery)
		}
		text = resolved.String()
	}
	linked, err := Parse(text, nil, HTTPS, HTTP, OCI)
	if err != nil {
		return Address{}, err
	}
	return a.PassCredentialsTo(linked), nil
}

// PassCredentialsTo returns the target with this address's credentials, unless the target has its own. The
// credentials remain for their original host. With pass_credentials they are for the target's host instead,
// unless that would take them from TLS to plain HTTP.
func (a Address) PassCredentialsTo(target Address) Address {
	if target.credentials != nil {
		return target
	}
	target.credentials = a.credentials
	target.credentialsHost = a.credentialsHost
	isDowngrade := target.url.Scheme == HTTP && a.credentialsHost != nil && a.credentialsHost.Scheme != HTTP
	if a.credentials.GetPassCredentials() && !isDowngrade {
		target.credentialsHost = target.url
	}
	return target
}

// CredentialsMatchHost reports whether the address has credentials for its own host.
func (a Address) CredentialsMatchHost() bool {
	return a.credentials != nil && a.credentialsAreFor(a.url)
}

// credentialsAreFor reports whether the credentials are for a URL's scheme, host and port. Credentials for
// HTTP on the default port are also for HTTPS on the default port.
func (a Address) credentialsAreFor(u *url.URL) bool {
	if a.credentialsHost == nil {
		return false
	}
	own := origin(a.httpURL(a.credentialsHost))
	target := a.httpURL(u)
	isUpgrade := target.Scheme == HTTPS && u.Port() == "" && own == origin(&url.URL{Scheme: HTTP, Host: u.Host})
	return own == origin(target) || isUpgrade
}

// httpURL converts an oci:// URL to the URL of the registry's server. It returns other URLs unchanged.
func (a Address) httpURL(u *url.URL) *url.URL {
	switch {
	case u.Scheme != OCI:
		return u
	case a.credentials.GetPlainHttp():
		return &url.URL{Scheme: HTTP, Host: registryHost(u.Host)}
	}
	return &url.URL{Scheme: HTTPS, Host: registryHost(u.Host)}
}

// origin returns a URL's scheme, host and port in a form that can be compared.
func origin(u *url.URL) string {
	port := "443"
	if u.Scheme == HTTP {
		port = "80"
	}
	return u.Scheme + "://" + net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(u.Port(), port))
}
