package fleet

import (
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// killPoint is the moment before or after a server's nth write of a fleet's or a site's record.
type killPoint struct {
	write int32
	after bool
}

// rolloutWrites is more than the writes of the rollout below. Their number varies with what the controller sees at once.
const rolloutWrites = 24

func TestRolloutForgetsNothingWhenAServerIsKilled(t *testing.T) {
	t.Parallel()
	var points []killPoint
	for write := int32(1); write <= rolloutWrites; write++ {
		points = append(points, killPoint{write, false}, killPoint{write, true})
	}
	for _, point := range Sample(t, 2, points) {
		t.Run(fmt.Sprintf("%+v", point), func(t *testing.T) { rollOutWithKill(NewFixture(t), point) })
	}
}

func rollOutWithKill(f *Fixture, point killPoint) {
	const soak = 2 * time.Second
	mongo := f.NewMongoProxy()
	victim := f.StartReplica("--mongo-uri=" + mongo.URI + f.Namespace)
	e := &edge{Fixture: victim, chart: f.ChartOf(Breakable)}
	canary, good, bad := e.addSite("a", "canary=true"), e.addSite("b"), e.addSite("c")
	request := e.request(`
request_id: once
overrides: [{cluster_ids: [c], values: [{set: broken=true}]}]
rollout: {max_failures: 2, waves: [{name: canary, selector: canary, soak: ` + soak.String() + `}, {name: rest, approval: true}]}`)
	var writes atomic.Int32
	var killed atomic.Bool
	mongo.Arm(&MongoTrap{
		After: point.after,
		Matches: func(w MongoWrite) bool {
			return slices.Contains([]string{"fleet_specs", "fleets", "sites"}, w.Collection) && writes.Add(1) == point.write
		},
		Fault: func() {
			killed.Store(true)
			_ = victim.Server.Signal(syscall.SIGKILL)
			_ = victim.Server.Wait()
		},
	})
	// The survivor starts only after the kill, so that every write before it has been the victim's.
	call := func(send func() error) {
		if err := send(); err != nil {
			require.True(f, killed.Load() && e.Fixture == victim, err)
			e.Fixture = f.StartReplica()
			require.NoError(f, send())
		}
	}
	await := func(state kdumgrv1.FleetState) {
		f.Eventually(state.String(), func() bool {
			var resp *kdumgrv1.GetFleetResponse
			call(func() (err error) {
				resp, err = e.Server.GetFleet(e.Ctx, &kdumgrv1.GetFleetRequest{Name: e.Release})
				return err
			})
			return resp.GetFleet().GetState() == state
		})
	}
	call(func() error { return ErrOf(e.Server.ApplyFleet(e.Ctx, request)) })
	await(awaitingApproval)
	soaked := time.Now()
	require.Empty(f, good.TakeWrites())
	call(func() error { return e.tryApprove("rest", 1) })
	await(complete)
	mongo.Arm(nil)
	if e.Fixture == victim {
		e.Fixture = f.StartReplica()
	}

	require.Equal(f, "a CURRENT 1, b CURRENT 1, c FAILED 0", e.sites())
	require.Equal(f, "started wave_succeeded awaiting_approval approved wave_succeeded completed", e.events())
	for _, s := range []*site{canary, good, bad} {
		listed, err := e.Server.ListOperations(e.Ctx, &kdumgrv1.ListOperationsRequest{ClusterId: s.ClusterID, Name: e.Release})
		require.NoError(f, err)
		require.Len(f, listed.GetOperations(), 1, s.ClusterID)
		if s == canary {
			require.Greater(f, soaked.Sub(listed.GetOperations()[0].GetEndTime().AsTime()), soak)
		}
	}
	require.Equal(f, "1 deployed", good.History())
	if point.write == rolloutWrites {
		require.False(f, killed.Load(), "the rollout has later writes than the last kill point")
	}
}

func TestSlowRolloutAcrossThreeAPIServers(t *testing.T) {
	e := newEdge(t, ConfigMap)
	own := sandbox.ForTest(t)
	clusters := map[string]*sandbox.Cluster{"a": Env.Cluster}
	for _, id := range []string{"b", "c"} {
		var err error
		clusters[id], err = own.StartAPIServer(e.Ctx)
		sandbox.Require(t, err)
	}
	for id, cluster := range clusters {
		e.InitCluster(&kdumgrv1.InitClusterRequest{
			ClusterId: id, Kubeconfig: string(cluster.Kubeconfig), Labels: map[string]string{"tier": "edge", "name": "site-" + id},
		})
	}
	fleet := "namespace: " + e.Namespace + "\nlabel_values: {value: name}\nrollout: {max_offline_percent: 34}"
	e.rollOut(fleet)
	clusters["b"].KillAPIServer()
	for _, id := range []string{"a", "b", "c"} {
		require.NoError(t, ErrOf(e.Server.LabelCluster(e.Ctx, &kdumgrv1.LabelClusterRequest{ClusterId: id, Labels: map[string]string{"next": "next-" + id}})))
	}
	e.rollOut(fleet, "label_values: {value: next}")
	require.Equal(t, "a CURRENT 2, b OFFLINE 1, c CURRENT 2", e.sites())

	require.NoError(t, own.RunAPIServer(e.Ctx, clusters["b"]))
	e.awaitSites("a CURRENT 2, b CURRENT 2, c CURRENT 2")
	for id, cluster := range clusters {
		config, err := cluster.Client.CoreV1().ConfigMaps(e.Namespace).Get(e.Ctx, "config", metav1.GetOptions{})
		require.NoError(t, err)
		require.Equal(t, "next-"+id, config.Data["value"])
	}
}
