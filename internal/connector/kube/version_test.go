package kube

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/version"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

func TestOnlyAnOldVersionHasAWarning(t *testing.T) {
	warning := func(text string) string { return (&APIs{Version: version.Info{GitVersion: text}}).VersionWarning() }
	require.Contains(t, warning("v1.24.17-eks-5e0fdde"), "Kubernetes 1.24, and kdumgr supports 1.25 and later")
	for _, text := range []string{"v1.25.0-gke.100", "v1.25.0+k3s1", "v1.100.0", "v2.0.0", "unknown"} {
		require.Empty(t, warning(text), text)
	}
}

func TestDryRunIsNotSentToAClusterThatMightCarryItOut(t *testing.T) {
	client, log := newTestClient(t, http.NotFound)
	client.session.Load().apis.Store(&APIs{Version: version.Info{GitVersion: "v1.12.10"}})
	_, err := client.Create(t.Context(), Ref{Resource: Namespaces}, &Object{}, WriteOptions{DryRun: true})
	require.True(t, kdu.Is(err, kdu.IncompatibleCluster), err)
	require.Empty(t, log.take())
}

func TestOnlyFieldsThatAnOldClusterHasDroppedGetAWarning(t *testing.T) {
	service := func(spec string) *Object {
		object, err := decode([]byte(`{"apiVersion": "v1", "kind": "Service", "spec": ` + spec + `}`))
		require.NoError(t, err)
		return object
	}
	// Kubernetes had topologyKeys until 1.21.
	sent, reply := service(`{"topologyKeys": ["*"], "portz": []}`), service(`{"topologyKeys": ["*"]}`)
	client := clientFor(t, "http://127.0.0.1")
	for text, want := range map[string][]string{"v1.21.0": {`unknown field "spec.portz"`}, "v1.25.0": nil} {
		client.session.Load().apis.Store(&APIs{Version: version.Info{GitVersion: text}})
		require.Equal(t, want, client.MissingWarnings(sent, reply), text)
	}
}
