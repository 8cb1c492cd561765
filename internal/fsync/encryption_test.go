package fsync

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/seal"
)

func keysOf(t *testing.T, lines ...string) seal.Keys {
	t.Helper()
	keys, err := seal.Parse([]byte(strings.Join(lines, "\n")))
	require.NoError(t, err)
	return keys
}

// requirePlainKubeconfig checks what OSM would read. An empty want means that there is no file.
func requirePlainKubeconfig(t *testing.T, s *Store, id kdu.ClusterID, want string) {
	t.Helper()
	content, _, err := s.ClusterFile(t.Context(), id, ".kube/config")
	require.NoError(t, err)
	require.Equal(t, want, string(content))
}

func kubeconfigsAreSealedWithAKey(t *testing.T, s *Store, other osm) {
	keys := keysOf(t, seal.NewKey())
	s.UseKeys(keys, false)
	require.NoError(t, put(t, s, "edge", []byte("secret")))
	requireKubeconfig(t, s, "edge", "secret")
	require.Equal(t, []string{"kdumgr/clusters/edge/kubeconfig -rw-------"}, other.files())
	stored, _, err := s.read(t.Context(), "kdumgr/clusters/edge/kubeconfig")
	require.NoError(t, err)
	require.NotContains(t, string(stored), "secret")

	// Whichever of the two files was written last is used.
	other.write("edge/.kube/config", "OSM's")
	requireKubeconfig(t, s, "edge", "OSM's")
	require.NoError(t, put(t, s, "edge", []byte("rotated")))
	requireKubeconfig(t, s, "edge", "rotated")
	requirePlainKubeconfig(t, s, "edge", "OSM's")

	s.UseKeys(keysOf(t, seal.NewKey()), false)
	require.True(t, kdu.Is(put(t, s, "edge", []byte("overwritten")), kdu.WrongKey))
	require.True(t, kdu.Is(s.RemoveKubeconfig(t.Context(), "edge", ""), kdu.WrongKey))

	s.UseKeys(keys, true)
	requireKubeconfig(t, s, "edge", "rotated")
	own, err := s.PutKubeconfig(t.Context(), "shared", []byte("shared"), "")
	require.NoError(t, err)
	requirePlainKubeconfig(t, s, "shared", "shared")
	require.NoError(t, s.RemoveKubeconfig(t.Context(), "shared", own))
	_, err = s.Kubeconfig(t.Context(), "shared")
	require.True(t, kdu.Is(err, kdu.KubeconfigNotFound), err)
}

func resealingMovesFilesToTheCurrentKey(t *testing.T, s *Store, other osm) {
	ctx, oldKey, newKey := t.Context(), seal.NewKey(), seal.NewKey()
	own, err := s.PutKubeconfig(ctx, "ours", []byte("ours"), "")
	require.NoError(t, err)
	other.write("osms/.kube/config", "OSM's")
	digest := kdu.DigestOf([]byte("chart"))
	require.NoError(t, s.PutChart(ctx, kdu.BlobOf([]byte("chart"))))

	s.UseKeys(keysOf(t, oldKey), false)
	moved, err := s.SealKubeconfig(ctx, "ours", own)
	require.NoError(t, err)
	require.True(t, moved)
	stored, _, err := s.read(ctx, sealedKubeconfigPath("ours"))
	require.NoError(t, err)
	require.NotContains(t, string(stored), "ours")
	requirePlainKubeconfig(t, s, "ours", "")
	moved, err = s.SealKubeconfig(ctx, "osms", "")
	require.NoError(t, err)
	require.False(t, moved)
	requirePlainKubeconfig(t, s, "osms", "OSM's")

	s.UseKeys(keysOf(t, newKey, oldKey), false)
	require.NoError(t, s.Reseal(ctx))
	s.UseKeys(keysOf(t, newKey), false)
	requireKubeconfig(t, s, "ours", "ours")
	archive, err := readChart(t, s, digest)
	require.NoError(t, err)
	require.Equal(t, "chart", string(archive))

	s.UseKeys(keysOf(t, oldKey), false)
	_, err = readChart(t, s, digest)
	require.True(t, kdu.Is(err, kdu.WrongKey), "the chart was plain, and is now sealed with the new key: %v", err)
}
