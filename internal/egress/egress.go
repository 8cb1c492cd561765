// Package egress decides where the server may connect on a caller's word.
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

const connectTime = 10 * time.Second

var (
	// guarded has the link-local ranges, and the clouds' metadata services that lie outside them.
	guarded = []netip.Prefix{
		netip.MustParsePrefix("169.254.0.0/16"), netip.MustParsePrefix("fe80::/10"),
		netip.MustParsePrefix("fd00:ec2::254/128"), netip.MustParsePrefix("fd20:ce::254/128"), netip.MustParsePrefix("100.100.100.200/32"),
	}
	nat64    = netip.MustParsePrefix("64:ff9b::/96")
	hostName = regexp.MustCompile(`^[-a-z0-9_*]+(\.[-a-z0-9_*]+)*$`)
	// numeric matches a name that a proxy may read as an IPv4 address, such as 0xa9fea9fe.
	numeric = regexp.MustCompile(`(^|\.)(\d+|0x[0-9a-f]*)$`)
)

// Policy is the operator's rules. The zero value allows all but the guarded ranges.
type Policy struct {
	allowed, denied []netip.Prefix
	names           []string
}

// Parse reads addresses and ranges. allow may also have host names, in which * stands for any text;
// unless it is empty, all else is denied.
func Parse(allow, deny []string) (p Policy, err error) {
	for _, text := range allow {
		if prefix, ok := parseRange(text); ok {
			p.allowed = append(p.allowed, prefix)
		} else if name := canonicalName(text); hostName.MatchString(name) && !numeric.MatchString(strings.TrimRight(name, ".*")) {
			p.names = append(p.names, name)
		} else {
			return Policy{}, fmt.Errorf("--egress-allow: %q is no address, range such as 10.0.0.0/8, or host name", text)
		}
	}
	for _, text := range deny {
		prefix, ok := parseRange(text)
		if !ok {
			return Policy{}, fmt.Errorf("--egress-deny: %q is no address, or range such as 10.0.0.0/8", text)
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

// canonical returns the address that a connection to this one reaches.
func canonical(address netip.Addr) netip.Addr {
	switch address = address.WithZone("").Unmap(); {
	case nat64.Contains(address):
		return netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	case address == netip.IPv4Unspecified():
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	case address == netip.IPv6Unspecified():
		return netip.IPv6Loopback()
	}
	return address
}

// narrowest returns the length of the narrowest of the ranges that has the address, or -1.
func narrowest(ranges []netip.Prefix, address netip.Addr) int {
	bits := -1
	for _, prefix := range ranges {
		if prefix.Contains(address) {
			bits = max(bits, prefix.Bits())
		}
	}
	return bits
}

// Check returns AddressDenied unless a host may be reached at an address, which is zero if it is not
// known. The narrowest range decides, and between equals --egress-deny.
func (p Policy) Check(host string, address netip.Addr) error {
	address = canonical(address)
	allowed, denied := narrowest(p.allowed, address), narrowest(p.denied, address)
	named := slices.ContainsFunc(p.names, func(pattern string) bool {
		matches, _ := path.Match(pattern, canonicalName(host))
		return matches
	})
	var why string
	switch {
	case denied >= 0 && denied >= allowed:
		why = "is in the server's --egress-deny"
	case narrowest(guarded, address) > allowed:
		why = "is link-local or a cloud's metadata service, which only the server's --egress-allow opens"
	case allowed < 0 && !named && len(p.allowed)+len(p.names) > 0:
		why = "is not in the server's --egress-allow"
	default:
		return nil
	}
	return kdu.Errorf(kdu.AddressDenied, "the server may not connect to %.260q: its address %s", host, why)
}

// Dial checks each address after its name is resolved and before it is connected to.
func (p Policy) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(address)
	dialer := net.Dialer{Timeout: connectTime, Control: func(_, resolved string, _ syscall.RawConn) error {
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

// Proxy returns choose, with a check of each host that is reached through a proxy: Dial sees only that.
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

func (p Policy) checkHost(host string, resolve func(string) []netip.Addr) error {
	name := canonicalName(host)
	if address, err := netip.ParseAddr(name); err == nil {
		return p.Check(host, address)
	}
	if !hostName.MatchString(name) || numeric.MatchString(name) {
		return kdu.Errorf(kdu.AddressDenied, "the server may not connect to %.260q: write an address in its usual form, and a name in ASCII", host)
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
