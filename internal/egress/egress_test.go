package egress

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Nothing here opens a connection or asks a name server.
func TestPolicyDecides(t *testing.T) {
	names := map[string][]netip.Addr{
		"metadata.test":  {netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("169.254.169.254")},
		"charts.nf.test": {netip.MustParseAddr("192.0.2.1")},
		"other.test":     {netip.MustParseAddr("192.0.2.1")},
	}
	for _, c := range []struct{ allow, deny, open, closed string }{
		{
			open: "127.0.0.1 ::1 10.1.2.3 192.168.0.1 fd00::1 192.0.2.1 other.test unknown.test",
			closed: "169.254.169.254 169.254.169.254. ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe fe80::1%eth0 fd00:ec2::254 100.100.100.200 " +
				"metadata.test METADATA.test. 2852039166 0xa9fea9fe 0251.254.169.254 169.254.43518 １６９.254.169.２５４",
		},
		{deny: "127.0.0.0/8 ::1", open: "10.0.0.1", closed: "127.0.0.2 0.0.0.0 :: ::ffff:127.0.0.1 169.254.0.1"},
		{allow: "10.0.0.0/8 10.9.9.9", deny: "10.9.0.0/16", open: "10.0.0.1 10.9.9.9", closed: "10.9.0.1 127.0.0.1 other.test unknown.test"},
		{allow: "10.0.0.0/8", deny: "10.0.0.0/8", closed: "10.0.0.1"},
		{allow: "0.0.0.0/0 169.254.7.0/24", open: "192.0.2.1 169.254.7.1", closed: "169.254.169.254 ::1"},
		{
			allow: "*.nf.test metadata.test",
			open:  "charts.nf.test unknown.nf.test", closed: "other.test 192.0.2.1 metadata.test nf.test.example.test",
		},
	} {
		policy, err := Parse(strings.Fields(c.allow), strings.Fields(c.deny))
		require.NoError(t, err)
		for hosts, denied := range map[string]bool{c.open: false, c.closed: true} {
			for host := range strings.FieldsSeq(hosts) {
				err := policy.checkHost(host, func(name string) []netip.Addr { return names[name] })
				require.Equal(t, denied, kdu.Is(err, kdu.AddressDenied), "%s under %+v", host, c)
			}
		}
	}
}

func TestRuleThatWouldMatchNothingIsRefused(t *testing.T) {
	for _, rule := range []string{"10.0.0.0/33", "10.0.0", "10.*", "https://charts.test", "charts.test:443", "::ffff:10.0.0.0/104", ""} {
		_, err := Parse([]string{rule}, nil)
		require.ErrorContains(t, err, "--egress-allow", rule)
	}
	_, err := Parse(nil, []string{"charts.test"})
	require.ErrorContains(t, err, "--egress-deny")
}
