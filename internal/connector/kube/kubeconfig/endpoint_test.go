package kubeconfig

import (
	"encoding/pem"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEndpointsAreComparedByWhereTheyLead(t *testing.T) {
	endpoint := func(cluster string) Endpoint {
		e, err := EndpointOf(Access{Kubeconfig: "contexts: [{name: c, context: {cluster: c}}]\nclusters: [{name: c, cluster: {" + cluster + "}}]"})
		require.NoError(t, err)
		return e
	}
	plain := endpoint(`server: "https://edge.example"`)
	for cluster, same := range map[string]bool{
		`server: "https://EDGE.example:443/"`:                               true,
		`server: "https://edge.example:6443"`:                               false,
		`server: "https://edge.example/clusters/other"`:                     false,
		`server: "https://edge.example", tls-server-name: other`:            false,
		`server: "https://edge.example", proxy-url: "http://other.example"`: false,
	} {
		require.Equal(t, same, plain.SameAddress(endpoint(cluster)), cluster)
	}
}

func TestOnlyTheSameSetOfOwnCAsIsTheSameCA(t *testing.T) {
	first := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte("first")})
	second := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte("second")})
	with := func(cas ...[]byte) Endpoint {
		return Endpoint{Server: "https://edge.example:443", CA: slices.Concat(cas...)}
	}
	require.True(t, with(first, second).SameCA(with(second, []byte("\n"), first)))
	require.False(t, with(first).SameCA(with(first, second)))
	require.False(t, with().SameCA(with()))
	withoutTLS := with(first)
	withoutTLS.Server = "http://edge.example:80"
	require.False(t, with(first).SameCA(withoutTLS))
}
