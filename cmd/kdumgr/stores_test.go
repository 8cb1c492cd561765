package main

import (
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

var discardLog = slog.New(slog.DiscardHandler)

func TestDataDirFollowsTheXDGSpecification(t *testing.T) {
	t.Setenv("HOME", "/home/noc")
	for _, test := range []struct{ flag, xdg, want string }{
		{"/srv/kdumgr", "/data", "/srv/kdumgr"},
		{"", "/data", "/data/kdumgr"},
		{"", "", "/home/noc/.local/share/kdumgr"},
	} {
		t.Setenv("XDG_DATA_HOME", test.xdg)
		dir, err := dataDir(test.flag)
		require.NoError(t, err)
		require.Equal(t, test.want, dir)
	}
}

func TestFailedOpenLeavesTheEmbeddedStoreUnlocked(t *testing.T) {
	dir := t.TempDir()
	_, err := openStores(t.Context(), storeFlags{dataDir: dir, files: "s3://bucket"}, discardLog)
	require.ErrorContains(t, err, "--files")

	s, err := openStores(t.Context(), storeFlags{dataDir: dir}, discardLog)
	require.NoError(t, err)
	require.NoError(t, s.close())
	require.FileExists(t, filepath.Join(dir, "kdumgr.db"))
	require.DirExists(t, filepath.Join(dir, "files"))
}

func TestResealRefusesStoresThatCannotBeTheServers(t *testing.T) {
	s, err := openStores(t.Context(), storeFlags{dataDir: t.TempDir()}, discardLog)
	require.NoError(t, err)
	defer func() { require.NoError(t, s.close()) }()
	require.ErrorContains(t, reseal(t.Context(), s, discardLog), "--data-dir")

	require.NoError(t, s.records.CreateCluster(t.Context(), &recordv1.Cluster{Cluster: &kdumgrv1.Cluster{Id: "edge"}}))
	require.ErrorContains(t, reseal(t.Context(), s, discardLog), "--files")
}
