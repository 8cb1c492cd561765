package server

import (
	"crypto/tls"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// siteCheck keeps a page of another site from using its visitor's browser to reach the server. A server on loopback often has
// no policy, and a browser sends its client certificate by itself.
type siteCheck struct {
	// hosts are the names that the operator has allowed.
	hosts []string
	tls   *tls.Config
}

func (c siteCheck) check(req *http.Request) error {
	if host := (&url.URL{Host: req.Host}).Hostname(); !c.isKnownHost(host) {
		return kdu.Errorf(kdu.Forbidden,
			"the server does not know the host name %.200q: use its IP address, or add the name to the server's --http-allow-host", host)
	}
	if isNavigation(req) {
		return nil
	}
	origin, site := req.Header.Get("Origin"), req.Header.Get("Sec-Fetch-Site")
	// A browser hides the origin of a page's own form if the page sends no referrer.
	isHidden := origin == "null" && site == "same-origin"
	if origin != "" && !isHidden && !isOwnOrigin(origin, req) {
		return kdu.Errorf(kdu.Forbidden, "a page of %.200q may not use this server: call it from a program, or open its console. "+
			"A proxy in front of the server must pass the Host header on unchanged", origin)
	}
	if site == "cross-site" || site == "same-site" {
		return kdu.Errorf(kdu.Forbidden, "a page of another site may not use this server: call it from a program, or open its console")
	}
	return nil
}

// isKnownHost refuses the name of a site that has pointed its DNS record at this server, and so counts as the server's own origin.
// No site can do that with an IP address or with localhost.
func (c siteCheck) isKnownHost(host string) bool {
	host = strings.TrimSuffix(host, ".")
	isHost := func(name string) bool { return strings.EqualFold(strings.TrimSuffix(name, "."), host) }
	if _, err := netip.ParseAddr(host); err == nil || isHost("localhost") || slices.ContainsFunc(c.hosts, isHost) {
		return true
	}
	if c.tls == nil {
		return false
	}
	current, err := c.tls.GetConfigForClient(nil)
	return err == nil && current.Certificates[0].Leaf.VerifyHostname(host) == nil
}

// isNavigation reports whether a browser follows a link or a redirect, such as the return from an OIDC issuer, in a window of its
// own. The other site cannot read the answer, and a GET changes nothing.
func isNavigation(req *http.Request) bool {
	return req.Method == http.MethodGet && req.Header.Get("Sec-Fetch-Mode") == "navigate" && req.Header.Get("Sec-Fetch-Dest") == "document"
}

// isOwnOrigin accepts https on a plain connection too, because a proxy may have ended the TLS.
func isOwnOrigin(origin string, req *http.Request) bool {
	return strings.EqualFold(origin, "https://"+req.Host) || req.TLS == nil && strings.EqualFold(origin, "http://"+req.Host)
}
