// Package egress decides which addresses the server may connect to, when a caller's request or kubeconfig names the host.
package egress

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

const connectTimeout = 10 * time.Second

var (
	// deniedByDefault has the link-local ranges, and the cloud metadata services that lie outside them.
	deniedByDefault = []netip.Prefix{
		netip.MustParsePrefix("169.254.0.0/16"), netip.MustParsePrefix("fe80::/10"),
		netip.MustParsePrefix("fd00:ec2::254/128"), netip.MustParsePrefix("fd20:ce::254/128"),
		netip.MustParsePrefix("100.100.100.200/32"),
	}
	nat64    = netip.MustParsePrefix("64:ff9b::/96")
	hostName = regexp.MustCompile(`^[-a-z0-9_*]+(\.[-a-z0-9_*]+)*$`)
	// numeric matches a name that a proxy may read as an IPv4 address, such as 0xa9fea9fe.
	numeric = regexp.MustCompile(`(^|\.)(\d+|0x[0-9a-f]*)$`)
)

// Policy holds --egress-allow and --egress-deny. The zero value allows every address except deniedByDefault.
type Policy struct {
	allowed, denied []netip.Prefix
	names           []string
}

// Parse reads lists of addresses and CIDR ranges. allow may also have host names, in which * matches any text.
// If allow is not empty, everything that it does not match is denied.
func Parse(allow, deny []string) (Policy, error) {
	var p Policy
	for _, text := range allow {
		if prefix, ok := parseRange(text); ok {
			p.allowed = append(p.allowed, prefix)
			continue
		}
		name := canonicalName(text)
		if !hostName.MatchString(name) || numeric.MatchString(strings.TrimRight(name, ".*")) {
			return Policy{}, fmt.Errorf("--egress-allow: invalid entry %q: use an IP address, a range such as 10.0.0.0/8, or a host name", text)
		}
		p.names = append(p.names, name)
	}
	for _, text := range deny {
		prefix, ok := parseRange(text)
		if !ok {
			return Policy{}, fmt.Errorf("--egress-deny: invalid entry %q: use an IP address, or a range such as 10.0.0.0/8", text)
		}
		p.denied = append(p.denied, prefix)
	}
	return p, nil
}

func parseRange(text string) (netip.Prefix, bool) {
	text = strings.TrimSpace(text)
	if address, err := netip.ParseAddr(text); err == nil {
		address = canonical(address)
		return netip.PrefixFrom(address, address.BitLen()), true
	}
	prefix, err := netip.ParsePrefix(text)
	return prefix, err == nil && !prefix.Addr().Is4In6()
}

func canonicalName(host string) string {
	return strings.ToLower(strings.TrimSuffix(strings.TrimSpace(host), "."))
}

// canonical returns the address that a connection really reaches. It unwraps IPv4 in IPv6, and maps 0.0.0.0 and :: to loopback.
func canonical(address netip.Addr) netip.Addr {
	address = address.WithZone("").Unmap()
	switch {
	case nat64.Contains(address):
		return netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	case address == netip.IPv4Unspecified():
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	case address == netip.IPv6Unspecified():
		return netip.IPv6Loopback()
	}
	return address
}

// longestMatch returns the prefix length of the narrowest range that contains the address, or -1.
func longestMatch(ranges []netip.Prefix, address netip.Addr) int {
	bits := -1
	for _, prefix := range ranges {
		if prefix.Contains(address) {
			bits = max(bits, prefix.Bits())
		}
	}
	return bits
}

// Check returns AddressDenied unless the server may connect to the host at the address. Pass the zero address if the
// host could not be resolved. The narrowest matching range decides, and --egress-deny wins a tie.
func (p Policy) Check(host string, address netip.Addr) error {
	address = canonical(address)
	allowed, denied := longestMatch(p.allowed, address), longestMatch(p.denied, address)
	named := slices.ContainsFunc(p.names, func(pattern string) bool {
		matches, _ := path.Match(pattern, canonicalName(host))
		return matches
	})
	var why string
	switch {
	case denied >= 0 && denied >= allowed:
		why = "is in the server's --egress-deny"
	case longestMatch(deniedByDefault, address) > allowed:
		why = "is link-local or a cloud's metadata service, and so is denied unless the server's --egress-allow lists it"
	case allowed < 0 && !named && len(p.allowed)+len(p.names) > 0:
		why = "is not in the server's --egress-allow"
	default:
		return nil
	}
	return kdu.Errorf(kdu.AddressDenied, "the server may not connect to %.260q: its address %s", host, why)
}

// Dial connects like net.Dialer. It checks each address after name resolution, so DNS cannot be used to evade the policy.
func (p Policy) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(address)
	dialer := net.Dialer{Timeout: connectTimeout, Control: func(_, resolved string, _ syscall.RawConn) error {
		// Without a host, a connection goes to this machine.
		if strings.HasPrefix(resolved, ":") {
			resolved = "127.0.0.1" + resolved
		}
		target, err := netip.ParseAddrPort(resolved)
		if err != nil {
			return err
		}
		return p.Check(host, target.Addr())
	}}
	return dialer.DialContext(ctx, network, address)
}

// Proxy wraps the Proxy function of an http.Transport, to check the host of each request that goes through a proxy.
// For such a request, Dial sees only the proxy's address.
func (p Policy) Proxy(choose func(*http.Request) (*url.URL, error)) func(*http.Request) (*url.URL, error) {
	return func(req *http.Request) (*url.URL, error) {
		proxy, err := choose(req)
		if proxy == nil || err != nil {
			return nil, err
		}
		return proxy, p.checkHost(req.URL.Hostname(), func(name string) []netip.Addr {
			ctx, cancel := context.WithTimeout(req.Context(), 2*time.Second)
			defer cancel()
			// Often only the proxy can resolve a name.
			addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
			return addresses
		})
	}
}

// checkHost checks every address of a host that a proxy will resolve and connect to.
func (p Policy) checkHost(host string, resolve func(string) []netip.Addr) error {
	name := canonicalName(host)
	if address, err := netip.ParseAddr(name); err == nil {
		return p.Check(host, address)
	}
	if !hostName.MatchString(name) || numeric.MatchString(name) {
		return kdu.Errorf(kdu.AddressDenied,
			"the server may not connect to %.260q: write an IP address in standard notation, or a host name in ASCII", host)
	}
	addresses := resolve(name)
	if len(addresses) == 0 {
		return p.Check(host, netip.Addr{})
	}
	for _, address := range addresses {
		if err := p.Check(host, address); err != nil {
			return err
		}
	}
	return nil
}
