package auth

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

func TestGrantsGiveARoleAndTheLowerRolesOnMatchingClusters(t *testing.T) {
	caller := Caller{Name: "noc", grants: []grant{{Operator, []string{"lab", "edge-*"}}, {Viewer, []string{"*"}}}}
	for _, test := range []struct {
		role    Role
		cluster kdu.ClusterID
		want    bool
	}{
		{Operator, "lab", true},
		{Operator, "edge-north", true},
		{Admin, "lab", false},
		{Operator, "lab2", false},
		{Operator, "my-edge-1", false},
		{Viewer, "lab2", true},
		{Viewer, AllClusters, true},
		{Operator, AllClusters, false},
	} {
		require.Equal(t, test.want, caller.HasRole(test.role, test.cluster), "%s on %q", test.role, test.cluster)
	}
	require.True(t, caller.HasRoleAnywhere(Operator))
	require.False(t, caller.HasRoleAnywhere(Admin))

	require.NoError(t, caller.RequireRole(Operator, "lab", "edge-north"))
	require.ErrorContains(t, caller.RequireRole(Operator, "lab", "core"), `the role operator on cluster "core"`)
	require.ErrorContains(t, caller.RequireRole(Operator, AllClusters), "on all clusters")
}

func TestContextWithoutACallerHasNoRole(t *testing.T) {
	require.False(t, CallerOf(t.Context()).HasRoleAnywhere(Viewer))

	ctx := WithCaller(t.Context(), Caller{Name: "noc", grants: []grant{{Viewer, []string{"lab"}}}})
	require.True(t, CallerOf(ctx).HasRole(Viewer, "lab"))
	require.Equal(t, "noc", kdu.CallerOf(ctx))
}

func TestCallerIsKnownByTokenOrElseByCertificate(t *testing.T) {
	policy, err := ParsePolicy(fmt.Appendf(nil, `callers:
- {name: pipeline, token_sha256: %q}
- {name: osm, certificate: osm.example}
- {name: mesh, certificate: "spiffe://example/mesh"}`, strings.ToUpper(HashToken("s3cret"))), slog.Default())
	require.NoError(t, err)
	osm := &x509.Certificate{Subject: pkix.Name{CommonName: "osm.example"}}

	for name, test := range map[string]struct {
		token       string
		certificate *x509.Certificate
		want        string
	}{
		"token":                            {"s3cret", nil, "pipeline"},
		"common name":                      {"", osm, "osm"},
		"DNS name":                         {"", &x509.Certificate{DNSNames: []string{"other", "osm.example"}}, "osm"},
		"URI":                              {"", &x509.Certificate{URIs: []*url.URL{{Scheme: "spiffe", Host: "example", Path: "/mesh"}}}, "mesh"},
		"token wins over certificate":      {"s3cret", osm, "pipeline"},
		"unknown token with a certificate": {"guess", osm, ""},
		"the hash is not the token":        {HashToken("s3cret"), nil, ""},
		"certificate without names":        {"", &x509.Certificate{}, ""},
		"no credentials":                   {"", nil, ""},
	} {
		t.Run(name, func(t *testing.T) {
			caller, err := policy.Identify(t.Context(), test.token, test.certificate)
			require.Equal(t, test.want, caller.Name)
			require.Equal(t, test.want == "", kdu.Is(err, kdu.Unauthenticated), err)
		})
	}
}
