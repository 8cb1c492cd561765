package remote

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func parse(t *testing.T, text string) Address {
	t.Helper()
	address, err := Parse(text, &kdumgrv1.Credentials{Token: "t"}, HTTPS, HTTP, OCI)
	require.NoError(t, err)
	return address
}

func TestCredentialsAreForOneHostAndPort(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"https://a.invalid/x", "https://A.invalid:443/y"}:       true,
		{"http://a.invalid", "https://a.invalid"}:                true,
		{"oci://a.invalid/x", "https://a.invalid/v2/"}:           true,
		{"https://a.invalid", "http://a.invalid"}:                false,
		{"https://a.invalid", "http://a.invalid:443"}:            false,
		{"https://a.invalid", "https://a.invalid:8443"}:          false,
		{"http://a.invalid:8080", "https://a.invalid"}:           false,
		{"https://a.invalid", "https://b.a.invalid"}:             false,
		{"https://a.invalid", "https://a.invalid@other.invalid"}: false,
	} {
		other, err := url.Parse(pair[1])
		require.NoError(t, err)
		require.Equal(t, want, parse(t, pair[0]).credentialsAreFor(other), pair)
	}
}

func TestRepositoryContainsOnlyWhatIsBelowIt(t *testing.T) {
	for other, want := range map[string]bool{
		"/team": true, "/team/a.tgz": true, "/team2/a.tgz": false, "/team/../other/a.tgz": false, "/team/%2e%2e/a.tgz": false, "": false,
	} {
		require.Equal(t, want, parse(t, "https://a.invalid/team/").Contains(parse(t, "https://a.invalid"+other)), other)
	}
	require.True(t, parse(t, "oci://a.invalid").Contains(parse(t, "oci://a.invalid/team/amf:1")))
	require.False(t, parse(t, "oci://a.invalid").Contains(parse(t, "http://a.invalid/amf.tgz")))
}

func TestLinksResolveAsInHelm(t *testing.T) {
	for link, want := range map[string]string{
		"a.tgz": "https://a.invalid/group%2Fteam/charts/a.tgz?key=1", "../a%2Bb.tgz": "https://a.invalid/group%2Fteam/a%2Bb.tgz?key=1",
		"/a.tgz": "https://a.invalid/a.tgz?key=1", "//b.invalid/a.tgz": "https://b.invalid/a.tgz",
		"https://b.invalid/a.tgz?own=1": "https://b.invalid/a.tgz?own=1",
	} {
		linked, err := parse(t, "https://a.invalid/group%2Fteam/charts?key=1").ResolveLink(link)
		require.NoError(t, err)
		require.Equal(t, want, linked.URL())
	}
	_, err := parse(t, "https://a.invalid").ResolveLink("file:///etc/passwd")
	require.Error(t, err)
}
