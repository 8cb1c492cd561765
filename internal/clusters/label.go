package clusters

import (
	"context"
	"maps"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// LabelCluster sets and removes some of a cluster's labels. It is one write to the store, so it needs no operation.
func (s *Service) LabelCluster(ctx context.Context, req *kdumgrv1.LabelClusterRequest) (*kdumgrv1.LabelClusterResponse, error) {
	id, err := kdu.ParseClusterID(req.GetClusterId())
	if err != nil {
		return nil, err
	}
	if err := checkLabelRequest(req); err != nil {
		return nil, err
	}
	resp := &kdumgrv1.LabelClusterResponse{}
	err = s.store.UpdateCluster(ctx, id, func(record *recordv1.Cluster) (*recordv1.Cluster, error) {
		if record == nil {
			return nil, store.ErrNoCluster(id)
		}
		resp.Cluster = record.GetCluster()
		labels := changedLabels(record.GetCluster().GetLabels(), req)
		if maps.Equal(labels, record.GetCluster().GetLabels()) {
			return nil, nil
		}
		record.Cluster.Labels = labels
		return record, kdu.CheckLabels(labels)
	})
	if err != nil {
		return nil, err
	}
	return resp, nil
}

func checkLabelRequest(req *kdumgrv1.LabelClusterRequest) error {
	for _, key := range req.GetRemove() {
		if _, isSet := req.GetLabels()[key]; isSet {
			return kdu.FieldErrorf(kdu.InvalidArgument, "remove", "the label %.80q is both set and removed: choose one", key)
		}
	}
	return kdu.CheckLabels(req.GetLabels())
}

func changedLabels(stored map[string]string, req *kdumgrv1.LabelClusterRequest) map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, stored)
	maps.Copy(labels, req.GetLabels())
	for _, key := range req.GetRemove() {
		delete(labels, key)
	}
	return labels
}

// Matcher returns a function that reports whether a request's selector chooses a cluster.
func Matcher(selector string) (func(*recordv1.Cluster) bool, error) {
	parsed, err := connector.ParseSelector("selector", selector)
	if err != nil {
		return nil, err
	}
	return func(record *recordv1.Cluster) bool { return parsed.Matches(record.GetCluster().GetLabels()) }, nil
}
