package store

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func repositoriesAreKeptByScope(t *testing.T, open opener) {
	ctx, s := t.Context(), open()
	repository := func(cluster string) *recordv1.Repository {
		return &recordv1.Repository{
			Repository:  &kdumgrv1.Repository{Name: "vendor", ClusterId: cluster},
			Credentials: &kdumgrv1.Credentials{Password: specialCharacters},
		}
	}
	keys := func(records []*recordv1.Repository, err error) (keys []string) {
		require.NoError(t, err)
		for _, record := range records {
			keys = append(keys, RepositoryKey(record.GetRepository()))
		}
		return keys
	}
	for _, cluster := range []string{"", "edge1", "edge10", "global"} {
		require.NoError(t, s.PutRepository(ctx, repository(cluster)))
	}
	require.NoError(t, s.DeleteRepository(ctx, "edge10", "vendor"))
	require.True(t, kdu.Is(s.DeleteRepository(ctx, "edge10", "vendor"), kdu.RepositoryNotFound))
	require.NoError(t, s.TouchRepository(ctx, repository("edge10").GetRepository()))
	touched := repository("edge1")
	touched.Repository.UpdateTime = timestamppb.Now()
	require.NoError(t, s.TouchRepository(ctx, touched.GetRepository()))
	require.NoError(t, s.Close())

	s = open()
	require.Equal(t, []string{"/vendor"}, keys(s.RepositoriesOf(ctx, "")))
	require.Equal(t, []string{"edge1/vendor", "global/vendor"}, keys(s.ClusterRepositories(ctx, Page{Limit: 10})))
	own, err := s.RepositoriesOf(ctx, "edge1")
	require.NoError(t, err)
	require.Len(t, own, 1)
	require.True(t, proto.Equal(touched, own[0]))
	require.NoError(t, s.PutRepository(ctx, repository("edge10")))
	require.Equal(t, []string{"edge10/vendor"}, keys(s.RepositoriesOf(ctx, "edge10")))
}

func chartGainsReaders(t *testing.T, open opener) {
	ctx, s, digest := t.Context(), open(), kdu.DigestOf(nil)
	readers, err := s.ChartReaders(ctx, digest)
	require.NoError(t, err)
	require.Empty(t, readers)
	keepChart(t, s, digest, ClusterReader("edge1"))
	keepChart(t, s, digest, ClusterReader("edge1"), CallerReader("edge1"))
	readers, err = s.ChartReaders(ctx, digest)
	require.NoError(t, err)
	require.Equal(t, []Reader{"cluster:edge1", "caller:edge1"}, readers)
	require.NoError(t, s.RemoveChartReader(ctx, ClusterReader("edge1")))
	readers, err = s.ChartReaders(ctx, digest)
	require.NoError(t, err)
	require.Equal(t, []Reader{"caller:edge1"}, readers)
}
