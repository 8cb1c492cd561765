package console

import kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"

type clusterView struct {
	Cluster       *kdumgrv1.Cluster
	Instances     []*kdumgrv1.Instance
	MoreInstances bool
	Events        []*kdumgrv1.ActivityEvent
}

func clusterPage(r *request) (page, error) {
	cluster, err := r.API.GetCluster(r.Context(), &kdumgrv1.GetClusterRequest{ClusterId: r.PathValue("cluster")})
	if err != nil {
		return page{}, err
	}
	id := cluster.GetCluster().GetId()
	instances, err := r.API.ListInstances(r.Context(), &kdumgrv1.ListInstancesRequest{ClusterId: id, PageSize: rowsPerPage})
	if err != nil {
		return page{}, err
	}
	view := clusterView{Cluster: cluster.GetCluster(), Instances: instances.GetInstances(), MoreInstances: instances.GetNextPageToken() != ""}
	view.Events, err = r.latestEvents(&kdumgrv1.ListEventsRequest{ClusterId: id})
	return page{template: "cluster", Title: id, Refresh: refreshRecords, Content: view}, err
}
