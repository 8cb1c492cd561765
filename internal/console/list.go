package console

import (
	"net/http"
	"strings"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	rowsPerPage = 100
	// maxPagesBack bounds the URL, which has the tokens of the earlier pages because the API can only page forwards.
	maxPagesBack = 10
)

type listView[Item any] struct {
	Filters *form
	Items   []Item
	Pager   pager
	Problem *problem
}

type pager struct{ First, Previous, Next string }

// pageToken returns the API's token for the page that the URL asks for.
func (f *form) pageToken() string {
	trail := f.values["page"]
	if len(trail) == 0 {
		return ""
	}
	return strings.ToValidUTF8(trail[len(trail)-1], "?")
}

// pagerFor returns the links to the neighbouring pages. In the URL, the first page's token is empty.
func (f *form) pagerFor(nextToken string) (p pager) {
	urlOf := func(trail []string) string {
		query := f.setValues()
		if len(trail) > 0 && trail[len(trail)-1] != "" {
			query["page"] = trail[max(0, len(trail)-maxPagesBack-1):]
		}
		return strings.TrimSuffix(f.Path+"?"+query.Encode(), "?")
	}
	trail := f.values["page"]
	if f.pageToken() == "" {
		trail = []string{""}
	} else {
		p.First = urlOf(nil)
	}
	if len(trail) > 1 {
		p.Previous = urlOf(trail[:len(trail)-1])
	}
	if nextToken != "" {
		p.Next = urlOf(append(trail[:len(trail):len(trail)], nextToken))
	}
	return p
}

// listPage calls list unless a filter is not valid. If the request is at fault, the page keeps its filters so that they can be corrected.
func listPage[Item any](title string, filters *form, list func() (_ []Item, nextToken string, _ error)) (page, error) {
	view := &listView[Item]{Filters: filters}
	p := page{template: strings.ToLower(title), Title: title, Refresh: refreshRecords, Content: view}
	var nextToken string
	err := filters.err
	if err == nil {
		view.Items, nextToken, err = list()
	}
	view.Pager = filters.pagerFor(nextToken)
	if view.Problem = problemOf(err); view.Problem != nil {
		if p.status = view.Problem.status; p.status >= http.StatusInternalServerError {
			return p, err
		}
		p.Refresh = 0
	}
	return p, nil
}

var (
	downStates = []kdumgrv1.ConnectionState{
		kdumgrv1.ConnectionState_CONNECTION_STATE_OFFLINE, kdumgrv1.ConnectionState_CONNECTION_STATE_UNAUTHORIZED,
	}
	brokenConditions = []kdumgrv1.Condition{kdumgrv1.Condition_CONDITION_DEGRADED, kdumgrv1.Condition_CONDITION_MISSING}
)

func clustersPage(r *request) (page, error) {
	f := r.form()
	req := &kdumgrv1.ListClustersRequest{
		Search:           f.search("id or label"),
		ConnectionStates: enumChoice(f, "connection", "Connection", downStates),
		Selector:         f.text("selector", "Label selector", "tier=edge"),
		PageSize:         rowsPerPage, PageToken: f.pageToken(),
	}
	return listPage("Clusters", f, func() ([]*kdumgrv1.Cluster, string, error) {
		resp, err := r.API.ListClusters(r.Context(), req)
		return resp.GetClusters(), resp.GetNextPageToken(), err
	})
}

func instancesPage(r *request) (page, error) {
	f := r.form()
	req := &kdumgrv1.ListInstancesRequest{
		Search:     f.search("name, cluster, chart, fleet or label"),
		Conditions: enumChoice(f, "condition", "Condition", brokenConditions),
		PageSize:   rowsPerPage, PageToken: f.pageToken(),
	}
	if drifted := f.choice("drifted", "Drifted", option{"", "any"}, option{"yes", "yes"}, option{"no", "no"}); drifted != "" {
		req.Drifted = new(drifted == "yes")
	}
	req.ClusterId = f.text("cluster", "Cluster", "")
	req.Namespace = f.text("namespace", "Namespace", "")
	req.ClusterSelector = f.text("selector", "Cluster selector", "tier=edge")
	return listPage("Instances", f, func() ([]*kdumgrv1.Instance, string, error) {
		resp, err := r.API.ListInstances(r.Context(), req)
		return resp.GetInstances(), resp.GetNextPageToken(), err
	})
}

func fleetsPage(r *request) (page, error) {
	f := r.form()
	req := &kdumgrv1.ListFleetsRequest{State: oneOf[kdumgrv1.FleetState](f, "state", "State"), PageSize: rowsPerPage, PageToken: f.pageToken()}
	return listPage("Fleets", f, func() ([]*kdumgrv1.Fleet, string, error) {
		resp, err := r.API.ListFleets(r.Context(), req)
		return resp.GetFleets(), resp.GetNextPageToken(), err
	})
}

func operationsPage(r *request) (page, error) {
	f := r.form()
	req := &kdumgrv1.ListOperationsRequest{
		State:     oneOf[kdumgrv1.OperationState](f, "state", "State"),
		Kind:      oneOf[kdumgrv1.OperationKind](f, "kind", "Kind"),
		ClusterId: f.text("cluster", "Cluster", ""),
		Namespace: f.text("namespace", "Namespace", ""),
		Name:      f.text("name", "Name", ""),
		Caller:    f.text("caller", "Caller", ""),
		PageSize:  rowsPerPage, PageToken: f.pageToken(),
	}
	return listPage("Operations", f, func() ([]*kdumgrv1.Operation, string, error) {
		resp, err := r.API.ListOperations(r.Context(), req)
		return resp.GetOperations(), resp.GetNextPageToken(), err
	})
}

func eventsPage(r *request) (page, error) {
	f := r.form()
	req := &kdumgrv1.ListEventsRequest{
		Types:       strings.Fields(strings.ReplaceAll(f.text("type", "Types", "instance.*"), ",", " ")),
		ClusterId:   f.text("cluster", "Cluster", ""),
		Namespace:   f.text("namespace", "Namespace", ""),
		Name:        f.text("name", "Name", ""),
		Fleet:       f.text("fleet", "Fleet", ""),
		NewestFirst: true, PageSize: rowsPerPage, PageToken: f.pageToken(),
	}
	return listPage("Events", f, func() ([]*kdumgrv1.ActivityEvent, string, error) {
		resp, err := r.API.ListEvents(r.Context(), req)
		return resp.GetEvents(), resp.GetNextPageToken(), err
	})
}

// latestEvents returns the newest few of the events that req selects.
func (r *request) latestEvents(req *kdumgrv1.ListEventsRequest) ([]*kdumgrv1.ActivityEvent, error) {
	req.NewestFirst, req.PageSize = true, 8
	resp, err := r.API.ListEvents(r.Context(), req)
	return resp.GetEvents(), err
}
