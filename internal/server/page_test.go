package server

import (
	"context"
	"encoding/base64"
	"fmt"
	"log/slog"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// listOf pages through sorted cluster ids, which a test may change between pages.
func listOf(ids *[]string) list[string, string, string] {
	return list[string, string, string]{
		find: func(_ context.Context, _ string, page store.Page) ([]string, error) {
			rest := slices.DeleteFunc(slices.Clone(*ids), func(id string) bool { return id <= page.After })
			return rest[:min(len(rest), page.Limit)], nil
		},
		item: identity[string], key: identity[string], clusters: clusterList,
	}
}

func numbered(prefix string, count int) (ids []string) {
	for i := range count {
		ids = append(ids, fmt.Sprintf("%s%04d", prefix, i))
	}
	return ids
}

func pageOf(size int32, token string) pageRequest {
	return &kdumgrv1.ListClustersRequest{PageSize: size, PageToken: token}
}

func TestPageSizeHasADefaultAndALimit(t *testing.T) {
	ctx, ids := auth.WithCaller(t.Context(), auth.Anonymous), numbered("c", 1001)
	for requested, want := range map[int32]int{0: 100, 7: 7, 5000: 1000} {
		items, next, err := listOf(&ids).page(ctx, pageOf(requested, ""), "")
		require.NoError(t, err)
		require.Equal(t, ids[:want], items)
		require.NotEmpty(t, next)
	}
	_, _, err := listOf(&ids).page(ctx, pageOf(-1, ""), "")
	require.Error(t, err)
	require.Equal(t, "page_size", kdu.AsError(err).Field)
}

func TestRecordsThatComeAndGoShiftNoPage(t *testing.T) {
	ctx, ids := auth.WithCaller(t.Context(), auth.Anonymous), []string{"b", "c", "d", "e"}
	_, next, err := listOf(&ids).page(ctx, pageOf(2, ""), "")
	require.NoError(t, err)

	ids = []string{"a", "d", "e"}
	items, next, err := listOf(&ids).page(ctx, pageOf(2, next), "")
	require.NoError(t, err)
	require.Equal(t, []string{"d", "e"}, items)
	require.Empty(t, next, "a full last page has no token")
}

func TestTokenWorksOnlyWithItsOwnFilter(t *testing.T) {
	ctx, ids := auth.WithCaller(t.Context(), auth.Anonymous), []string{"a", "b"}
	_, next, err := listOf(&ids).page(ctx, pageOf(1, ""), "tier=edge")
	require.NoError(t, err)
	for token, filter := range map[string]string{next: "tier=core", next + "!": "tier=edge", "YWJj": "tier=edge"} {
		_, _, err := listOf(&ids).page(ctx, pageOf(1, token), filter)
		require.True(t, kdu.Is(err, kdu.InvalidArgument), token)
		require.Equal(t, "page_token", kdu.AsError(err).Field)
	}
}

func TestPagesAndTokensHaveOnlyWhatTheCallerMaySee(t *testing.T) {
	policy, err := auth.ParsePolicy(policyWith("viewer", "*-mine"), slog.Default())
	require.NoError(t, err)
	caller, err := policy.Identify(t.Context(), testToken, nil)
	require.NoError(t, err)
	ctx := auth.WithCaller(t.Context(), caller)
	ids := slices.Concat(numbered("a", 250), []string{"b-mine"}, numbered("c", 250), []string{"d-mine", "e-mine"}, numbered("f", 250))

	items, next, err := listOf(&ids).page(ctx, pageOf(2, ""), "")
	require.NoError(t, err)
	require.Equal(t, []string{"b-mine", "d-mine"}, items)
	token, err := base64.RawURLEncoding.DecodeString(next)
	require.NoError(t, err)
	require.Contains(t, string(token), "d-mine")

	items, next, err = listOf(&ids).page(ctx, pageOf(2, next), "")
	require.NoError(t, err)
	require.Equal(t, []string{"e-mine"}, items)
	require.Empty(t, next)
}

func TestStoreErrorEndsAList(t *testing.T) {
	down := kdu.Errorf(kdu.StoreUnavailable, "down")
	broken := listOf(nil)
	broken.find = func(context.Context, string, store.Page) ([]string, error) { return nil, down }
	_, _, err := broken.page(t.Context(), pageOf(0, ""), "")
	require.ErrorIs(t, err, down)
}
