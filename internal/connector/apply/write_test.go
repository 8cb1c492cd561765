package apply

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/kubetest"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

func newApplier(t *testing.T, server *kubetest.Server) *Applier {
	return &Applier{Client: server.Client(t), Owner: testOwner, Warn: func(string) {}}
}

func configMapWith(value string) string {
	return configMap + "metadata: {name: web}\ndata: {key: " + value + "}"
}

// changedItem returns an item that needs a patch, and stores its live object in the server.
func changedItem(t *testing.T, server *kubetest.Server) *Item {
	server.Set(testOwner.WithOwnership(parseObject(t, configMapWith("old"))))
	item := newItem(t, configMapWith("new"), "")
	item.Live = server.Get("web")
	return item
}

func TestApplyWritesAnObjectOnlyOnce(t *testing.T) {
	server := kubetest.NewServer(t)
	applier, created := newApplier(t, server), newItem(t, configMapWith("a"), "")
	require.NoError(t, applier.Apply(t.Context(), []*Item{created}, nil))
	require.True(t, created.Written)
	require.True(t, testOwner.Owns(server.Get("web")))

	unchanged := &Item{Object: created.Object, Originals: []*kube.Object{created.Body}, Live: created.Live}
	resumed := &Item{Object: created.Object, Live: created.Live}
	require.NoError(t, applier.Apply(t.Context(), []*Item{unchanged, resumed}, nil))
	require.False(t, unchanged.Written)
	require.True(t, resumed.Written, "an undo has to know that the operation wrote the object before it was resumed")
	require.Equal(t, []string{"POST web"}, server.Writes())
}

func TestObjectCreatedByOthersAfterTheReadIsNotOverwritten(t *testing.T) {
	server := kubetest.NewServer(t)
	server.Set(parseObject(t, configMapWith("theirs")))
	item := newItem(t, configMapWith("ours"), "")
	err := newApplier(t, server).Apply(t.Context(), []*Item{item}, nil)
	require.True(t, kdu.Is(err, kdu.ObjectNotOwned), "%v", err)
	require.False(t, item.Written)
	require.Equal(t, []string{"POST web"}, server.Writes())
}

func TestObjectDeletedAfterTheReadIsCreated(t *testing.T) {
	server := kubetest.NewServer(t)
	item := newItem(t, configMapWith("new"), configMap+ownedBy("core", "edge"))
	require.NoError(t, newApplier(t, server).Apply(t.Context(), []*Item{item}, nil))
	require.Equal(t, []string{"PATCH web", "POST web"}, server.Writes())
}

func TestConflictsAreRetried(t *testing.T) {
	for _, c := range []struct {
		name                  string
		conflicts, wantWrites int
		wantPause, wantError  bool
	}{
		{name: "the first retry is immediate", conflicts: 1, wantWrites: 2},
		{name: "later retries back off", conflicts: 2, wantWrites: 3, wantPause: true},
		{name: "there are twenty retries", conflicts: 100, wantWrites: 21, wantPause: true, wantError: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			server := kubetest.NewServer(t)
			item := changedItem(t, server)
			server.RefuseWrites(c.conflicts, kubetest.Conflict())
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				err := newApplier(t, server).Apply(t.Context(), []*Item{item}, nil)
				require.Equal(t, c.wantError, err != nil, "%v", err)
				require.Equal(t, c.wantPause, time.Since(start) > 0)
				require.Len(t, server.Writes(), c.wantWrites)
			})
		})
	}
}

func TestRetriesEndWithTheContextsError(t *testing.T) {
	server := kubetest.NewServer(t)
	item := changedItem(t, server)
	server.RefuseWrites(100, kubetest.Conflict())
	synctest.Test(t, func(t *testing.T) {
		applier, start := newApplier(t, server), time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, applier.Apply(ctx, []*Item{item}, nil), context.DeadlineExceeded)

		ctx, cancel = context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		require.ErrorIs(t, applier.Apply(ctx, []*Item{item}, nil), context.Canceled)
		require.Equal(t, 2*time.Second, time.Since(start))
	})
}

func TestFailureStopsLaterKindsButNotItsOwn(t *testing.T) {
	server := kubetest.NewServer(t)
	server.RefuseWrites(1, apierrors.NewBadRequest("refused"))
	items := []*Item{
		newItem(t, configMap+"metadata: {name: a}", ""),
		newItem(t, configMap+"metadata: {name: b}", ""),
		newItem(t, pod+"metadata: {name: c}", ""),
	}
	err := newApplier(t, server).Apply(t.Context(), items, nil)
	require.True(t, kdu.Is(err, kdu.InvalidObject), "%v", err)
	require.ErrorContains(t, err, "chart/templates/web.yaml")
	require.ElementsMatch(t, []string{"POST a", "POST b"}, server.Writes())
}

func TestWaitForSchemasRetriesUntilAcceptedOrTimedOut(t *testing.T) {
	server := kubetest.NewServer(t)
	definition := &Item{}
	definition.Ref = kube.Ref{Resource: kube.CRDs, Name: "widgets.example.com"}
	items := []*Item{newItem(t, configMapWith("a"), ""), newItem(t, widget+"metadata: {name: w}", "")}
	synctest.Test(t, func(t *testing.T) {
		applier := newApplier(t, server)
		server.RefuseWrites(2, apierrors.NewBadRequest("unknown field"))
		applier.WaitForSchemas(t.Context(), []*Item{definition}, items)
		require.Equal(t, []string{"POST w", "POST w", "POST w"}, server.Writes())

		start := time.Now()
		server.RefuseWrites(100, apierrors.NewBadRequest("unknown field"))
		applier.WaitForSchemas(t.Context(), []*Item{definition}, items)
		require.Equal(t, 5*time.Second, time.Since(start))
	})
}

func TestUndoWritesLaterKindsAndThenRepeatsTheRefusedWrite(t *testing.T) {
	for _, c := range []struct {
		name      string
		refusals  int
		wantError bool
	}{{"refused once", 1, false}, {"refused for good", 1000, true}} {
		t.Run(c.name, func(t *testing.T) {
			server := kubetest.NewServer(t)
			items := []*Item{newItem(t, configMap+"metadata: {name: a}", ""), newItem(t, pod+"metadata: {name: b}", "")}
			synctest.Test(t, func(t *testing.T) {
				applier := newApplier(t, server)
				applier.Mode = Undo
				server.RefuseWrites(1, apierrors.NewBadRequest("refused"))
				require.NoError(t, applier.Apply(t.Context(), items, nil))
				require.Equal(t, []string{"POST a", "POST b"}, server.Writes())
				require.Equal(t, items[:1], Postponed(items))

				server.RefuseWrites(c.refusals-1, apierrors.NewBadRequest("refused"))
				start := time.Now()
				require.NoError(t, applier.RetryPostponed(t.Context(), items))
				require.LessOrEqual(t, time.Since(start), refusalRetryTime)
				require.Equal(t, c.wantError, applier.PostponedError(items, "restored") != nil)
			})
		})
	}
}
