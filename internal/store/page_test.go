package store

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// failingLaterPages serves the first page of a list, and fails for all others.
type failingLaterPages struct{ database }

func (f failingLaterPages) find(ctx context.Context, in collection, q query) ([]document, error) {
	if q.After != "" {
		return nil, errors.New("connection lost")
	}
	return f.database.find(ctx, in, q)
}

func listingAllCrossesPages(t *testing.T, open opener) {
	ctx, s := t.Context(), open()
	for id, site := range map[string]string{"a": "edge", "b": "core", "c": "edge", "d": "edge", "e": "edge", "f": "core", "g": "edge"} {
		cluster := &kdumgrv1.Cluster{Id: id, Labels: map[string]string{"site": site}}
		require.NoError(t, s.CreateCluster(ctx, &recordv1.Cluster{Cluster: cluster}))
	}
	require.NoError(t, s.DeleteCluster(ctx, "d"))
	keys := func(q query) (joined string) {
		for doc, err := range s.allDocuments(ctx, clusters, q) {
			require.NoError(t, err)
			joined += doc.Key
		}
		return joined
	}
	// The last page is full for some of these sizes, and partly filled for others.
	for _, size := range []int{0, 1, 2, 4, 6, 7} {
		page := Page{Limit: size}
		require.Equal(t, "abcefg", keys(query{Page: page}), size)
		require.Equal(t, "gfecba", keys(query{Page: page, Descending: true}), size)
		require.Equal(t, "aceg", keys(query{Page: page, Tags: tags{}.labels(map[string]string{"site": "edge"})}), size)
	}

	inPairs := query{Page: Page{Limit: 2}}
	failing := &Store{db: failingLaterPages{s.db}}
	requireReason(t, kdu.StoreUnavailable, errOf(findAll[recordv1.Cluster](ctx, failing, clusters, inPairs)))
	for doc, err := range failing.allDocuments(ctx, clusters, inPairs) {
		require.NoError(t, err, "leaving the loop reads no further page")
		if doc.Key == "b" {
			break
		}
	}

	for doc, err := range s.allDocuments(ctx, clusters, inPairs) {
		require.NoError(t, err)
		require.NoError(t, s.DeleteCluster(ctx, kdu.ClusterID(doc.Key)))
	}
	require.Empty(t, keys(inPairs), "deleting while listing skips no document")
}
