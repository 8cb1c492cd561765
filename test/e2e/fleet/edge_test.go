package fleet

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"sigs.k8s.io/yaml"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// Short names for the states of a fleet.
const (
	awaitingApproval = kdumgrv1.FleetState_FLEET_STATE_AWAITING_APPROVAL
	halted           = kdumgrv1.FleetState_FLEET_STATE_HALTED
	complete         = kdumgrv1.FleetState_FLEET_STATE_COMPLETE
)

// edge is a server with one fleet, which has the name of the fixture's release.
type edge struct {
	*Fixture
	// chart is the fleet's, unless a request names another.
	chart []byte
}

// newEdge starts a server for one test. Its fleet's chart has the documents.
func newEdge(t *testing.T, documents ...string) *edge {
	f := NewFixture(t)
	return &edge{Fixture: f.OnServer(f.StartServer(MonitorEvery(time.Second))), chart: f.ChartOf(documents...)}
}

// request returns the request that the YAML texts make together, with a name, a selector and a chart unless they have their own.
func (e *edge) request(texts ...string) *kdumgrv1.ApplyFleetRequest {
	e.Helper()
	text, err := yaml.YAMLToJSON(fmt.Appendf(nil, "name: %s\nselector: tier=edge\n%s", e.Release, strings.Join(texts, "\n")))
	require.NoError(e, err)
	req := &kdumgrv1.ApplyFleetRequest{}
	require.NoError(e, protojson.Unmarshal(text, req))
	if req.Chart == nil {
		req.Chart = Archive(e.chart)
	}
	return req
}

func set(text string) string { return fmt.Sprintf("values: [{set: %q}]", text) }

func (e *edge) tryApply(texts ...string) (*kdumgrv1.ApplyFleetResponse, error) {
	return e.Server.ApplyFleet(e.Ctx, e.request(texts...))
}

func (e *edge) apply(texts ...string) *kdumgrv1.ApplyFleetResponse {
	e.Helper()
	resp, err := e.tryApply(texts...)
	require.NoError(e, err)
	return resp
}

// rollOut applies a request, and waits until the fleet is complete.
func (e *edge) rollOut(texts ...string) *kdumgrv1.Fleet {
	e.Helper()
	e.apply(texts...)
	return e.awaitState(complete)
}

func (e *edge) plan(texts ...string) *kdumgrv1.FleetPlan {
	e.Helper()
	return e.apply(append(texts, "validate_only: true")...).GetPlan()
}

func (e *edge) fleet() *kdumgrv1.Fleet {
	e.Helper()
	resp, err := e.Server.GetFleet(e.Ctx, &kdumgrv1.GetFleetRequest{Name: e.Release})
	require.NoError(e, err)
	return resp.GetFleet()
}

// await is Eventually with the fleet and its sites in the message of a failure.
func (e *edge) await(what string, holds func(*kdumgrv1.Fleet) bool) *kdumgrv1.Fleet {
	e.Helper()
	for deadline := time.Now().Add(WaitTimeout); ; time.Sleep(50 * time.Millisecond) {
		fleet := e.fleet()
		if holds(fleet) {
			return fleet
		}
		if time.Now().After(deadline) {
			require.FailNow(e, "timed out waiting for "+what, "%v\n%v", fleet, e.listSites())
		}
	}
}

func (e *edge) awaitState(state kdumgrv1.FleetState) *kdumgrv1.Fleet {
	e.Helper()
	return e.await(state.String(), func(fleet *kdumgrv1.Fleet) bool { return fleet.GetState() == state })
}

func (e *edge) awaitReason(reason kdumgrv1.WaitReason) *kdumgrv1.Fleet {
	e.Helper()
	return e.await(reason.String(), func(fleet *kdumgrv1.Fleet) bool { return fleet.GetWaitingFor() == reason })
}

func (e *edge) listSites() []*kdumgrv1.Site {
	e.Helper()
	resp, err := e.Server.ListSites(e.Ctx, &kdumgrv1.ListSitesRequest{Name: e.Release})
	require.NoError(e, err)
	return resp.GetSites()
}

// sites returns each site's id, state and revision, as "a CURRENT 2, b OFFLINE 1".
func (e *edge) sites() string {
	e.Helper()
	var lines []string
	for _, s := range e.listSites() {
		lines = append(lines, fmt.Sprint(s.GetClusterId(), " ", strings.TrimPrefix(s.GetState().String(), "SITE_STATE_"), " ", s.GetFleetRevision()))
	}
	return strings.Join(lines, ", ")
}

func (e *edge) awaitSites(want string) {
	e.Helper()
	e.await(want, func(*kdumgrv1.Fleet) bool { return e.sites() == want })
}

func (e *edge) tryApprove(wave string, revision int32) error {
	return ErrOf(e.Server.ApproveWave(e.Ctx, &kdumgrv1.ApproveWaveRequest{Name: e.Release, Wave: wave, Revision: revision}))
}

// approveNext waits until a wave needs its approval, and gives it.
func (e *edge) approveNext(wave string) {
	e.Helper()
	fleet := e.await(wave, func(fleet *kdumgrv1.Fleet) bool {
		return fleet.GetState() == awaitingApproval && fleet.GetWave() == wave
	})
	require.NoError(e, e.tryApprove(wave, fleet.GetRevision()))
}

// events returns the types of the fleet's own events, without their prefix.
func (e *edge) events() string {
	e.Helper()
	resp, err := e.Server.ListEvents(e.Ctx, &kdumgrv1.ListEventsRequest{Fleet: e.Release, Types: []string{"fleet.*"}})
	require.NoError(e, err)
	var types []string
	for _, event := range resp.GetEvents() {
		types = append(types, strings.TrimPrefix(event.GetType(), "fleet."))
	}
	return strings.Join(types, " ")
}

// groups returns each group of a plan, as "UPGRADE a b".
func groups(plan *kdumgrv1.FleetPlan) (lines []string) {
	for _, group := range plan.GetGroups() {
		lines = append(lines, strings.TrimPrefix(group.GetAction().String(), "SITE_ACTION_")+" "+strings.Join(group.GetClusterIds(), " "))
	}
	return lines
}
