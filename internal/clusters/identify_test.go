package clusters

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

func reachedAt(server, uid string) reachedCluster {
	return reachedCluster{endpoint: connector.Endpoint{Server: server}, info: connector.ClusterInfo{KubeSystemUID: uid}}
}

func TestAddressDecidesOnlyIfAUIDIsUnknown(t *testing.T) {
	const here, there = "https://here:443", "https://there:443"
	for _, c := range []struct {
		recorded, reached reachedCluster
		want              bool
	}{
		{reachedAt(here, "1"), reachedAt(there, "1"), true},
		{reachedAt(here, "1"), reachedAt(here, "2"), false},
		{reachedAt(here, "1"), reachedAt(here, ""), true},
		{reachedAt(here, ""), reachedAt(here, "1"), true},
		{reachedAt(here, ""), reachedAt(there, ""), false},
	} {
		record := newRecord("edge1", c.recorded.endpoint, c.recorded.info)
		require.Equal(t, c.want, mayBeReached(record, c.reached), "%+v", c)
	}
}

func TestGeneratedIDIsValidAndTellsRebuiltClustersApart(t *testing.T) {
	for _, server := range []string{"https://[fd00::1]:6443", "https://" + strings.Repeat("long.", 50) + "example:443", ""} {
		id := generateID(reachedAt(server, "1"))
		parsed, err := kdu.ParseClusterID(string(id))
		require.NoError(t, err)
		require.Equal(t, id, parsed)
		require.NotEqual(t, id, generateID(reachedAt(server, "2")))
	}
}
