package console

import (
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// maxCounted is how many records of each kind the overview reads. Beyond that it shows "100+".
	maxCounted = 100
	// rowsPerGroup keeps one kind of fault from pushing the others off the screen.
	rowsPerGroup = 6
	// maxFleets is as many as a server can have.
	maxFleets = 1000
)

type overview struct {
	Groups                     []*attentionGroup
	Running                    string
	Clusters                   []tile
	MoreClusters, HasInstances bool
	Events                     []*kdumgrv1.ActivityEvent
}

// NeedsAttention reports whether any group has a row.
func (o overview) NeedsAttention() bool {
	return slices.ContainsFunc(o.Groups, func(group *attentionGroup) bool { return len(group.Rows) > 0 })
}

// attentionGroup is one kind of thing that needs attention.
type attentionGroup struct {
	Title, URL string
	Badge      badge
	Rows       []attentionRow
	hasMore    bool
}

type attentionRow struct {
	Name, Where, URL, Cause string
	Badge                   badge
	cluster                 string
}

func (g *attentionGroup) Count() string         { return countSoFar(len(g.Rows), g.hasMore) }
func (g *attentionGroup) Shown() []attentionRow { return g.Rows[:min(len(g.Rows), rowsPerGroup)] }

func countSoFar(n int, hasMore bool) string {
	if hasMore {
		return fmt.Sprint(n, "+")
	}
	return fmt.Sprint(n)
}

// tile is a cluster or a site in a grid.
type tile struct {
	ID, URL, Version, Cause string
	Badge                   badge
}

func overviewPage(r *request) (page, error) {
	rollouts := &attentionGroup{Title: "Rollouts that wait", URL: "/fleets", Badge: approvalBadge}
	broken := &attentionGroup{Title: "Degraded or missing", URL: "/instances?condition=degraded,missing", Badge: degradedBadge}
	offline := &attentionGroup{Title: "Offline clusters", URL: "/clusters?connection=offline,unauthorized", Badge: offlineBadge}
	drifted := &attentionGroup{Title: "Drifted instances", URL: "/instances?drifted=yes", Badge: driftedBadge}
	view := overview{Groups: []*attentionGroup{rollouts, broken, offline, drifted}}

	var clusters *kdumgrv1.ListClustersResponse
	var calls errgroup.Group
	calls.Go(func() error { return rollouts.addFleets(r) })
	calls.Go(func() error {
		return broken.addInstances(r, &kdumgrv1.ListInstancesRequest{Conditions: brokenConditions})
	})
	calls.Go(func() error { return drifted.addInstances(r, &kdumgrv1.ListInstancesRequest{Drifted: new(true)}) })
	calls.Go(func() error { return offline.addClusters(r) })
	calls.Go(func() (err error) {
		clusters, err = r.API.ListClusters(r.Context(), &kdumgrv1.ListClustersRequest{PageSize: maxCounted})
		return err
	})
	calls.Go(func() error {
		resp, err := r.API.ListInstances(r.Context(), &kdumgrv1.ListInstancesRequest{PageSize: 1})
		view.HasInstances = len(resp.GetInstances()) > 0
		return err
	})
	calls.Go(func() error {
		resp, err := r.API.ListOperations(r.Context(),
			&kdumgrv1.ListOperationsRequest{State: kdumgrv1.OperationState_OPERATION_STATE_RUNNING, PageSize: maxCounted})
		view.Running = countSoFar(len(resp.GetOperations()), resp.GetNextPageToken() != "")
		return err
	})
	calls.Go(func() (err error) {
		view.Events, err = r.latestEvents(&kdumgrv1.ListEventsRequest{})
		return err
	})
	if err := calls.Wait(); err != nil {
		return page{}, err
	}

	view.MoreClusters = clusters.GetNextPageToken() != ""
	for _, cluster := range clusters.GetClusters() {
		view.Clusters = append(view.Clusters, tile{ID: cluster.GetId(), Badge: clusterBadge(cluster, broken, drifted)})
	}
	title := "Overview"
	if view.NeedsAttention() {
		title = "(!) Overview"
	}
	return page{template: "overview", Title: title, Refresh: refreshRecords, Content: view}, nil
}

// clusterBadge gives a cluster's connection or, if that is fine, the first fault of its instances.
func clusterBadge(cluster *kdumgrv1.Cluster, groups ...*attentionGroup) badge {
	state := cluster.GetConnection().GetState()
	if slices.Contains(downStates, state) {
		return badgeOf(state)
	}
	for _, group := range groups {
		if i := slices.IndexFunc(group.Rows, func(row attentionRow) bool { return row.cluster == cluster.GetId() }); i >= 0 {
			return group.Rows[i].Badge
		}
	}
	return badgeOf(state)
}

func (g *attentionGroup) addInstances(r *request, req *kdumgrv1.ListInstancesRequest) error {
	req.PageSize = maxCounted
	resp, err := r.API.ListInstances(r.Context(), req)
	g.hasMore = resp.GetNextPageToken() != ""
	for _, instance := range resp.GetInstances() {
		row := attentionRow{
			Name: instance.GetNamespace() + "/" + instance.GetName(), Where: "on " + instance.GetClusterId(), URL: instanceURL(instance),
			Cause: instance.GetObserved().GetMessage(), Badge: badgeOf(instance.GetObserved().GetCondition()), cluster: instance.GetClusterId(),
		}
		if req.GetDrifted() {
			row.Badge = driftedBadge
			// Only a healthy instance's message is about its drift.
			if instance.GetObserved().GetCondition() != kdumgrv1.Condition_CONDITION_HEALTHY {
				row.Cause = "objects differ from the release's manifest"
			}
		}
		g.Rows = append(g.Rows, row)
	}
	return err
}

func (g *attentionGroup) addClusters(r *request) error {
	resp, err := r.API.ListClusters(r.Context(), &kdumgrv1.ListClustersRequest{ConnectionStates: downStates, PageSize: maxCounted})
	g.hasMore = resp.GetNextPageToken() != ""
	for _, cluster := range resp.GetClusters() {
		connection := cluster.GetConnection()
		g.Rows = append(g.Rows, attentionRow{
			Name: cluster.GetId(), Where: "cluster", URL: clusterURL(cluster.GetId()), Cause: connection.GetMessage(), Badge: badgeOf(connection.GetState()),
		})
	}
	return err
}

func (g *attentionGroup) addFleets(r *request) error {
	resp, err := r.API.ListFleets(r.Context(), &kdumgrv1.ListFleetsRequest{PageSize: maxFleets})
	for _, fleet := range resp.GetFleets() {
		if !waitsForPerson(fleet) {
			continue
		}
		row := attentionRow{Name: fleet.GetName(), Where: "fleet", URL: fleetURL(fleet.GetName()), Cause: fleet.GetMessage(), Badge: rolloutBadge(fleet)}
		g.Rows = append(g.Rows, row)
	}
	return err
}
