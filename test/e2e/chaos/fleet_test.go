package chaos

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

const (
	chaosSites = 3
	// fleetChart names its object after the fleet's revision, so that a site's writes show which revisions have reached it.
	fleetChart = `{apiVersion: v1, kind: ConfigMap, metadata: {name: "revision-{{ .Values.revision }}"}}`
)

// chaosFleet is a fleet that is rolled out again and again during the faults. Its first site is its canary, and the others
// need an approval.
type chaosFleet struct {
	*chaos
	archive []byte
	sites   []*Fixture
	// gated records the requests to all sites but the canary.
	gated    *Recorder
	revision int32
	replica  int
}

func (c *chaos) newFleet(disturb func(http.Handler) http.Handler) *chaosFleet {
	f := &chaosFleet{chaos: c, archive: c.ChartOf(fleetChart), gated: c.NewRecorderBehind(disturb)}
	for i := range chaosSites {
		site, kubeconfig := c.InNamespace(fmt.Sprint(c.Namespace, "-site", i)), f.gated.Kubeconfig
		if i == 0 {
			kubeconfig = c.Proxy(disturb)
		}
		config, err := clientcmd.Load([]byte(kubeconfig))
		require.NoError(c, err)
		config.Contexts[sandbox.Entry].Namespace = site.Namespace
		text, err := clientcmd.Write(*config)
		require.NoError(c, err)
		site.ClusterID = c.InitCluster(&kdumgrv1.InitClusterRequest{Kubeconfig: string(text), Labels: map[string]string{"site": fmt.Sprint(i)}}).GetId()
		f.sites = append(f.sites, site)
	}
	return f
}

// call sends a request to one replica after another, until one has carried it out.
func (f *chaosFleet) call(send func(context.Context, *sandbox.Server) (*kdumgrv1.Fleet, error)) (fleet *kdumgrv1.Fleet) {
	var err error
	for deadline := time.Now().Add(WaitTimeout); assert.True(f, time.Now().Before(deadline), err); time.Sleep(50 * time.Millisecond) {
		f.replica++
		ctx, cancel := context.WithTimeout(f.Ctx, time.Second)
		fleet, err = send(ctx, f.replicas[f.replica%len(f.replicas)].Load())
		cancel()
		if err == nil {
			break
		}
	}
	return fleet
}

// apply applies the present revision. A second apply of it tries its failed sites again.
func (f *chaosFleet) apply() {
	req := &kdumgrv1.ApplyFleetRequest{
		Name: f.Release, Selector: "site", Chart: Archive(f.archive), Values: Layers(Set(fmt.Sprint("revision=", f.revision))),
		Rollout: &kdumgrv1.Rollout{Waves: []*kdumgrv1.Wave{{Name: "canary", Selector: "site=0"}, {Name: "rest", Approval: true}}},
	}
	fleet := f.call(func(ctx context.Context, server *sandbox.Server) (*kdumgrv1.Fleet, error) {
		resp, err := server.ApplyFleet(ctx, req)
		return resp.GetFleet(), err
	})
	assert.Equal(f, f.revision, fleet.GetRevision())
}

// rollOut takes the next revision to every site, as an operator would.
func (f *chaosFleet) rollOut() {
	f.revision++
	f.apply()
	approved := false
	for deadline := time.Now().Add(5 * WaitTimeout); !f.Failed(); time.Sleep(100 * time.Millisecond) {
		fleet := f.call(func(ctx context.Context, server *sandbox.Server) (*kdumgrv1.Fleet, error) {
			resp, err := server.GetFleet(ctx, &kdumgrv1.GetFleetRequest{Name: f.Release})
			return resp.GetFleet(), err
		})
		assert.True(f, time.Now().Before(deadline), "the rollout does not end: %v", fleet)
		switch fleet.GetState() {
		case kdumgrv1.FleetState_FLEET_STATE_COMPLETE:
			assert.True(f, approved, "revision %d is complete without its approval", f.revision)
			if fleet.GetSitesByState()["SITE_STATE_CURRENT"] == chaosSites {
				return
			}
		case kdumgrv1.FleetState_FLEET_STATE_AWAITING_APPROVAL:
			assert.False(f, approved, "the approval of revision %d is forgotten", f.revision)
			assert.NotContains(f, f.gated.TakeWrites(), fmt.Sprint("POST configmaps/revision-", f.revision))
			f.call(func(ctx context.Context, server *sandbox.Server) (*kdumgrv1.Fleet, error) {
				resp, err := server.ApproveWave(ctx, &kdumgrv1.ApproveWaveRequest{Name: f.Release, Wave: "rest", Revision: f.revision})
				return resp.GetFleet(), err
			})
			approved = true
		case kdumgrv1.FleetState_FLEET_STATE_HALTED:
			f.apply()
		default:
		}
	}
}

// check requires that each site has the last revision, and that no revision has changed a site twice.
func (f *chaosFleet) check() {
	for _, site := range f.sites {
		site = site.OnServer(f.replicas[0].Load())
		state := observe(site, nil, nil)
		require.Equal(f, []string{fmt.Sprint("ConfigMap/revision-", f.revision)}, state.objects)
		require.True(f, strings.HasSuffix(site.History(), " deployed"), site.History())
		changed := slices.DeleteFunc(state.operations, func(op *kdumgrv1.Operation) bool {
			require.NotNil(f, op.GetEndTime(), op.GetId())
			return op.GetError() != nil || op.GetUnchanged()
		})
		require.Len(f, changed, int(f.revision))
	}
}
