// Package remote fetches from the places that callers name: web servers and OCI registries. It sees
// to it that credentials reach only the host that they are for.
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

// The schemes of addresses.
const (
	HTTPS = "https"
	HTTP  = "http"
	OCI   = "oci"
)

const maxURLBytes = 8 << 10

// Address is a URL, with the credentials of the place that named it.
type Address struct {
	url         *url.URL
	credentials *kdumgrv1.Credentials
	// home is the host that the credentials are for. They are for none if it is nil.
	home *url.URL
}

// Parse returns the address of a URL with one of the schemes. The credentials, and any login in the
// URL, are for its host.
func Parse(text string, credentials *kdumgrv1.Credentials, schemes ...string) (Address, error) {
	// The parser's error quotes the URL, which may hold a password.
	parsed, err := url.Parse(strings.TrimSpace(text))
	if err != nil || len(text) > maxURLBytes || parsed.Hostname() == "" || !slices.Contains(schemes, parsed.Scheme) {
		return Address{}, kdu.Errorf(kdu.InvalidArgument, "is no URL of the form %s://host/path", strings.Join(schemes, "://host/path or "))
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
	return Address{url: parsed, credentials: credentials, home: parsed}, nil
}

// Homeless returns no place, with credentials that only pass_credentials sends anywhere.
func Homeless(credentials *kdumgrv1.Credentials) Address { return Address{credentials: credentials} }

// String has no secret in it: a query may be a signature.
func (a Address) String() string { return shown(a.url) }

func shown(u *url.URL) string {
	out := url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}
	if u.RawQuery != "" {
		out.RawQuery = kdu.Mask
	}
	return out.String()
}

// URL has the query, but no login.
func (a Address) URL() string { return a.url.String() }

// Credentials returns those that the address has, whichever host they are for.
func (a Address) Credentials() *kdumgrv1.Credentials { return a.credentials }

// IsOCI reports whether the address is in a registry.
func (a Address) IsOCI() bool { return a.url.Scheme == OCI }

// Base returns the last segment of the path.
func (a Address) Base() string { return a.url.Path[strings.LastIndexByte(a.url.Path, '/')+1:] }

// Below returns the address of a name in this directory.
func (a Address) Below(name string) Address {
	a.url = a.url.JoinPath(url.PathEscape(name))
	return a
}

// WithSuffix returns the address of the file beside this one whose name goes on with the suffix.
func (a Address) WithSuffix(suffix string) Address {
	a.url = new(*a.url)
	a.url.Path, a.url.RawPath = a.url.Path+suffix, a.url.EscapedPath()+suffix
	return a
}

// Contains reports whether the other address is this one or lies below it.
func (a Address) Contains(other Address) bool {
	directory := func(u *url.URL) string { return strings.TrimSuffix(path.Clean("/"+u.Path), "/") + "/" }
	return origin(a.url) == origin(other.url) && strings.HasPrefix(directory(other.url), directory(a.url))
}

// Link returns the address of a URL in the index of the repository at this address. As in Helm, one
// that is relative keeps the repository's query.
func (a Address) Link(text string) (Address, error) {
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
	return a.Lend(linked), nil
}

// Lend returns an address that was found at this one, with these credentials unless it has its own.
// They stay those of their host, unless pass_credentials is set and they would be no less protected.
func (a Address) Lend(to Address) Address {
	if to.credentials != nil {
		return to
	}
	to.credentials, to.home = a.credentials, a.home
	if a.credentials.GetPassCredentials() && (to.url.Scheme != HTTP || a.home == nil || a.home.Scheme == HTTP) {
		to.home = to.url
	}
	return to
}

// AtHome reports whether the address has credentials that are for its host.
func (a Address) AtHome() bool { return a.credentials != nil && a.owns(a.url) }

// owns reports whether the credentials are for a URL's host and port. Those for plain HTTP on its
// usual port go on to HTTPS.
func (a Address) owns(u *url.URL) bool {
	if a.home == nil {
		return false
	}
	home, other := origin(a.wire(a.home)), origin(a.wire(u))
	return home == other || home == origin(&url.URL{Scheme: HTTP, Host: u.Host}) && u.Port() == "" && a.wire(u).Scheme == HTTPS
}

// wire returns the URL of the server that is asked for a URL.
func (a Address) wire(u *url.URL) *url.URL {
	switch {
	case u.Scheme != OCI:
		return u
	case a.credentials.GetPlainHttp():
		return &url.URL{Scheme: HTTP, Host: registryHost(u.Host)}
	}
	return &url.URL{Scheme: HTTPS, Host: registryHost(u.Host)}
}

func origin(u *url.URL) string {
	port := "443"
	if u.Scheme == HTTP {
		port = "80"
	}
	return u.Scheme + "://" + net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(u.Port(), port))
}
