package server

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

type labelSet = map[string]string

func tryLabel(f *Fixture, labels labelSet, remove ...string) (*kdumgrv1.Cluster, error) {
	resp, err := f.Server.LabelCluster(f.Ctx, &kdumgrv1.LabelClusterRequest{ClusterId: f.ClusterID, Labels: labels, Remove: remove})
	return resp.GetCluster(), err
}

func storedLabels(f *Fixture) labelSet {
	resp, err := f.Server.GetCluster(f.Ctx, &kdumgrv1.GetClusterRequest{ClusterId: f.ClusterID})
	require.NoError(f, err)
	return resp.GetCluster().GetLabels()
}

func TestLabelClusterChangesOnlyTheNamedLabels(t *testing.T) {
	f := NewFixture(t)
	recorder := f.NewRecorder()
	f.ClusterID = f.Namespace
	f.RequireError(ErrOf(tryLabel(f, labelSet{"a": "b"})), codes.NotFound, kdu.ClusterNotFound)
	f.InitCluster(&kdumgrv1.InitClusterRequest{
		ClusterId: f.ClusterID, Kubeconfig: recorder.Kubeconfig, Labels: labelSet{"site": "north", "tier": "lab", "old": "yes"},
	})
	requests := recorder.Count()

	labelled, err := tryLabel(f, labelSet{"tier": "edge", "a.b/$c": "x"})
	f.RequireError(err, codes.InvalidArgument, kdu.InvalidArgument, "invalid label key")
	require.Nil(t, labelled)
	f.RequireError(ErrOf(tryLabel(f, labelSet{"old": "no"}, "old")), codes.InvalidArgument, kdu.InvalidArgument, "both set and removed")

	labelled, err = tryLabel(f, labelSet{"tier": "edge"}, "old", "absent")
	require.NoError(t, err)
	require.Equal(t, labelSet{"site": "north", "tier": "edge"}, labelled.GetLabels())
	repeated, err := tryLabel(f, labelSet{"tier": "edge"}, "old", "absent")
	require.NoError(t, err)
	RequireProtosEqual(t, labelled, repeated)
	require.Equal(t, requests, recorder.Count(), "the cluster is not contacted")

	var calls errgroup.Group
	for i := range 62 {
		calls.Go(func() error { return ErrOf(tryLabel(f, labelSet{fmt.Sprint("key", i): ""})) })
	}
	require.NoError(t, calls.Wait())
	f.RequireError(ErrOf(tryLabel(f, labelSet{"more": ""})), codes.InvalidArgument, kdu.InvalidArgument, "65 labels")
	require.Len(t, storedLabels(f), 64)
}

func TestLabelThatIsSetDuringARotationStays(t *testing.T) {
	f := NewFixture(t)
	var rotating, isHeld atomic.Bool
	labelled := make(chan struct{})
	release := sync.OnceFunc(func() { close(labelled) })
	defer release()
	f = f.RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if rotating.Load() {
				isHeld.Store(true)
				<-labelled
			}
			forward.ServeHTTP(w, r)
		})
	}))
	rotating.Store(true)
	rotated := InBackground(func() error {
		return ErrOf(f.Server.InitCluster(f.Ctx, &kdumgrv1.InitClusterRequest{ClusterId: f.ClusterID}))
	})
	f.Eventually("the rotation probes the cluster", isHeld.Load)
	require.NoError(t, ErrOf(tryLabel(f, labelSet{"tier": "edge"})))
	release()
	require.NoError(t, rotated())
	require.Equal(t, labelSet{"tier": "edge"}, storedLabels(f))
}
