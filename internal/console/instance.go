package console

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/yaml"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// How long an instance's page waits for the cluster. Nobody waits for the script's updates, so they give a slow cluster more time.
const (
	clusterTimeout        = 4 * time.Second
	clusterRefreshTimeout = 10 * time.Second
	refreshHeader         = "Kdumgr-Refresh"
)

// maxPageSize is the API's largest page.
const maxPageSize = 1000

// instanceView has an instance's record, and one of Status, History, Values and Logs unless there is a Problem.
type instanceView struct {
	Instance      *kdumgrv1.Instance
	Actions, Tabs []link
	// Filters is nil for a tab that has none.
	Filters *form
	Status  *kdumgrv1.StatusResponse
	History []instanceRevision
	Values  *valuesView
	Logs    *logsView
	// Problem says why the cluster's part is missing. Events are shown in its place.
	Problem *problem
	Events  []*kdumgrv1.ActivityEvent
}

// target returns the instance that the path names.
func (r *request) target() *kdumgrv1.Instance {
	return &kdumgrv1.Instance{ClusterId: r.PathValue("cluster"), Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}
}

// instanceTab returns a page that shows what is recorded of an instance, and what readTab gets from the cluster.
func instanceTab(readTab func(*request, *instanceView) error) func(*request) (page, error) {
	return func(r *request) (page, error) {
		target := r.target()
		recorded, err := r.API.ListInstances(r.Context(),
			&kdumgrv1.ListInstancesRequest{ClusterId: target.GetClusterId(), Namespace: target.GetNamespace(), Name: target.GetName()})
		if err != nil {
			return page{}, err
		}
		cluster, err := r.API.GetCluster(r.Context(), &kdumgrv1.GetClusterRequest{ClusterId: target.GetClusterId()})
		if err != nil {
			return page{}, err
		}
		view := &instanceView{Tabs: instanceTabs(r)}
		if len(recorded.GetInstances()) > 0 {
			view.Instance = recorded.GetInstances()[0]
		}

		err = askCluster(r, cluster.GetCluster(), view, readTab)
		if view.Instance == nil {
			return page{}, err
		}
		p := page{template: "instance", Title: target.GetName() + " on " + target.GetClusterId(), Refresh: refreshCluster, Content: view}
		if view.Problem = problemOf(err); view.Problem == nil {
			view.Actions = instanceActions(r, view.Instance)
			return p, nil
		}
		if code := status.Code(err); code == codes.Unavailable || code == codes.DeadlineExceeded {
			view.Problem.Title = "The cluster cannot be read, so this page shows only what kdumgr has recorded"
		}
		view.Events, err = r.latestEvents(
			&kdumgrv1.ListEventsRequest{ClusterId: target.GetClusterId(), Namespace: target.GetNamespace(), Name: target.GetName()})
		return p, err
	}
}

// askCluster sends nothing to a cluster that is known to be down.
func askCluster(r *request, cluster *kdumgrv1.Cluster, view *instanceView, readTab func(*request, *instanceView) error) error {
	if connection := cluster.GetConnection(); slices.Contains(downStates, connection.GetState()) {
		return status.Errorf(codes.Unavailable, "Cluster %s is %s: %s", cluster.GetId(), wordOf(connection.GetState()), connection.GetMessage())
	}
	timeout := clusterTimeout
	if r.Header.Get(refreshHeader) != "" {
		timeout = clusterRefreshTimeout
	}
	r, cancel := r.withTimeout(timeout)
	defer cancel()
	var err error
	// A release has no record while it is being installed, or if another tool has installed it.
	if view.Instance == nil {
		var live *kdumgrv1.StatusResponse
		live, err = r.status(false)
		view.Instance = live.GetInstance()
	}
	if err == nil {
		err = readTab(r, view)
	}
	if status.Code(err) == codes.DeadlineExceeded {
		return status.Errorf(codes.DeadlineExceeded, "Cluster %s has not answered within %s.", cluster.GetId(), timeout)
	}
	return err
}

func instanceTabs(r *request) []link {
	target := r.target()
	base := instanceURL(target)
	query := "?" + url.Values{"cluster": {target.GetClusterId()}, "namespace": {target.GetNamespace()}, "name": {target.GetName()}}.Encode()
	tabs := []link{
		{Text: "Status", URL: base}, {Text: "History", URL: base + "/history"}, {Text: "Values", URL: base + "/values"},
		{Text: "Logs", URL: base + "/logs"}, {Text: "Operations", URL: "/operations" + query}, {Text: "Events", URL: "/events" + query},
	}
	for i := range tabs {
		tabs[i].Current = tabs[i].URL == r.URL.EscapedPath()
	}
	return tabs
}

func instanceActions(r *request, instance *kdumgrv1.Instance) (actions []link) {
	if !r.Rights.May(operator, instance.GetClusterId()) {
		return nil
	}
	base := instanceURL(instance)
	if instance.GetRevision() > 1 {
		actions = append(actions, link{Text: "Roll back", URL: base + "/rollback"})
	}
	if instance.GetState() == kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED {
		return actions
	}
	return append(actions,
		link{Text: "Scale", URL: base + "/scale"},
		link{Text: "Heal", URL: base + "/heal", Current: instance.GetObserved().GetDrifted()},
		link{Text: "Test", URL: base + "/test"})
}

func (r *request) status(checkDrift bool) (*kdumgrv1.StatusResponse, error) {
	target := r.target()
	return r.API.Status(r.Context(),
		&kdumgrv1.StatusRequest{ClusterId: target.GetClusterId(), Namespace: target.GetNamespace(), Name: target.GetName(), CheckDrift: checkDrift})
}

func readStatus(r *request, view *instanceView) error {
	resp, err := r.status(true)
	if err != nil {
		return err
	}
	view.Status, view.Instance = resp, resp.GetInstance()
	readyLast := func(resource *kdumgrv1.Resource) int {
		if resource.GetHealth() == kdumgrv1.Health_HEALTH_READY {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(resp.GetResources(), func(a, b *kdumgrv1.Resource) int { return cmp.Compare(readyLast(a), readyLast(b)) })
	return nil
}

func restartsOf(pod *kdumgrv1.Pod) (restarts int32) {
	for _, container := range pod.GetContainers() {
		restarts += container.GetRestartCount()
	}
	return restarts
}

type instanceRevision struct {
	*kdumgrv1.Instance
	// RollbackURL is empty if a rollback to the revision is not offered.
	RollbackURL string
}

// history returns the newest revisions, newest first.
func (r *request) history() (revisions []*kdumgrv1.Instance, _ error) {
	target := r.target()
	req := &kdumgrv1.HistoryRequest{ClusterId: target.GetClusterId(), Namespace: target.GetNamespace(), Name: target.GetName(), PageSize: maxPageSize}
	for {
		resp, err := r.API.History(r.Context(), req)
		if err != nil {
			return nil, err
		}
		revisions = append(revisions, resp.GetRevisions()...)
		revisions = revisions[max(0, len(revisions)-rowsPerPage):]
		if req.PageToken = resp.GetNextPageToken(); req.GetPageToken() == "" {
			slices.Reverse(revisions)
			return revisions, nil
		}
	}
}

func readHistory(r *request, view *instanceView) error {
	revisions, err := r.history()
	for i, revision := range revisions {
		row := instanceRevision{Instance: revision}
		if i > 0 && revision.GetState() != kdumgrv1.InstanceState_INSTANCE_STATE_FAILED && r.Rights.May(operator, view.Instance.GetClusterId()) {
			row.RollbackURL = fmt.Sprint(instanceURL(view.Instance), "/rollback?revision=", revision.GetRevision())
		}
		view.History = append(view.History, row)
	}
	return err
}

type valuesView struct {
	Revision int32
	YAML     string
}

func readValues(r *request, view *instanceView) error {
	f, target := r.form(), r.target()
	view.Filters = f
	req := &kdumgrv1.GetValuesRequest{
		ClusterId: target.GetClusterId(), Namespace: target.GetNamespace(), Name: target.GetName(),
		Revision: f.number("revision", f.text("revision", "Revision", "the deployed one")),
		All:      f.choice("defaults", "The chart's defaults", option{"", "leave out"}, option{"yes", "include"}) != "",
	}
	if f.err != nil {
		return f.err
	}
	resp, err := r.API.GetValues(r.Context(), req)
	if err != nil {
		return err
	}
	text, err := yaml.JSONToYAML([]byte(resp.GetValues()))
	if err != nil {
		// JSON is YAML too, and allows a few escapes that the converter does not.
		text = []byte(resp.GetValues())
	}
	view.Values = &valuesView{Revision: resp.GetRevision()}
	if string(text) != "{}\n" && string(text) != "null\n" {
		view.Values.YAML = string(text)
	}
	return nil
}
