package repos

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func newHome(t *testing.T) Home {
	return Home{ConfigFile: filepath.Join(t.TempDir(), "helm", "repositories.yaml"), CacheDirectory: t.TempDir()}
}

func add(t *testing.T, h Home, r Repository) {
	assert.NoError(t, h.Change(t.Context(), func(all []Repository) ([]Repository, error) { return append(all, r), nil }))
}

func TestConcurrentChangesLoseNoRepository(t *testing.T) {
	h := newHome(t)
	var adding sync.WaitGroup
	for i := range 8 {
		adding.Go(func() { add(t, h, Repository{Name: fmt.Sprint(i)}) })
	}
	adding.Wait()
	all, err := h.List()
	require.NoError(t, err)
	require.Len(t, all, 8)
}

func TestLoginGoesOnlyToURLsBelowItsRepository(t *testing.T) {
	h := newHome(t)
	add(t, h, Repository{Name: "vendor", URL: "https://charts.example", Username: "vendor"})
	for address, want := range map[string]string{"https://charts.example/a.tgz": "vendor", "https://charts.example.org/a.tgz": ""} {
		login, err := h.Complete(address, Repository{})
		require.NoError(t, err)
		require.Equal(t, want, login.Username, address)
	}
}

func TestChooseTakesTheNewestAllowedVersionOfHelmsIndex(t *testing.T) {
	h := newHome(t)
	require.NoError(t, os.WriteFile(h.indexFile("vendor"), []byte(`apiVersion: v1
entries:
  nf: [{version: 1.9.0, appVersion: 1.10}, {version: 1.10.0}, {version: 2.0.0-rc.1}, {version: latest}]`), 0o600))
	index, err := h.ReadIndex("vendor")
	require.NoError(t, err)
	require.Equal(t, "1.10", index["nf"][0].AppVersion)
	for _, c := range []struct {
		version string
		devel   bool
		want    string
	}{{"", false, "1.10.0"}, {"", true, "2.0.0-rc.1"}, {"~1.9", false, "1.9.0"}, {"2.0.0-rc.1", false, "2.0.0-rc.1"}} {
		entry, err := index.Choose("nf", c.version, c.devel)
		require.NoError(t, err)
		require.Equal(t, c.want, entry.Version)
	}
	_, err = index.Choose("nf", "3", false)
	require.ErrorContains(t, err, "no chart version found for nf-3")
}
