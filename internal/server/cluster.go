package server

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/clusters"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	"github.com/kdumgr/kdumgr/internal/monitor"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

type clusterService struct {
	kdumgrv1.UnimplementedClusterServiceServer
	clusters  *clusters.Service
	lifecycle *lifecycle.Service
	monitor   *monitor.Monitor
	store     *store.Store
}

func (s clusterService) InitCluster(ctx context.Context, req *kdumgrv1.InitClusterRequest) (*kdumgrv1.InitClusterResponse, error) {
	return s.clusters.InitCluster(ctx, req)
}

func (s clusterService) ConnectCluster(ctx context.Context, req *kdumgrv1.ConnectClusterRequest) (*kdumgrv1.ConnectClusterResponse, error) {
	caller := auth.CallerOf(ctx)
	return s.clusters.ConnectCluster(ctx, req, clusters.Rights{
		CheckConnect: func(id kdu.ClusterID) error { return caller.RequireRole(auth.OwnCredentials, id) },
		MayRegister:  func(id kdu.ClusterID) bool { return caller.HasRole(auth.Admin, id) },
	})
}

func (s clusterService) GetCluster(ctx context.Context, req *kdumgrv1.GetClusterRequest) (*kdumgrv1.GetClusterResponse, error) {
	id, err := kdu.ParseClusterID(req.GetClusterId())
	if err != nil {
		return nil, err
	}
	record, err := s.store.Cluster(ctx, id)
	if err != nil {
		return nil, err
	}
	return &kdumgrv1.GetClusterResponse{Cluster: record.GetCluster()}, s.addConnections(ctx, record.GetCluster())
}

func (s clusterService) addConnections(ctx context.Context, items ...*kdumgrv1.Cluster) error {
	ids := make([]kdu.ClusterID, len(items))
	for i, cluster := range items {
		ids[i] = kdu.ClusterID(cluster.GetId())
	}
	view, err := s.monitor.ViewOf(ctx, ids...)
	for i, cluster := range items {
		cluster.Connection = view.Connection(ids[i])
	}
	return err
}

func (s clusterService) ListClusters(ctx context.Context, req *kdumgrv1.ListClustersRequest) (*kdumgrv1.ListClustersResponse, error) {
	if err := kdu.CheckLabels(req.GetLabels()); err != nil {
		return nil, err
	}
	matches, err := clusters.Matcher(req.GetSelector())
	if err != nil {
		return nil, err
	}
	records := store.ClusterFilter{Labels: req.GetLabels()}
	if records.Search, err = store.ParseSearch(req.GetSearch()); err != nil {
		return nil, err
	}
	if len(req.GetConnectionStates()) > 0 {
		if records.IDs, err = s.monitor.ClustersIn(ctx, req.GetConnectionStates()); err != nil {
			return nil, err
		}
	}
	type filter struct {
		labels           map[string]string
		selector, search string
		states           []kdumgrv1.ConnectionState
	}
	items, next, err := list[filter, *recordv1.Cluster, *kdumgrv1.Cluster]{
		find: func(ctx context.Context, _ filter, page store.Page) ([]*recordv1.Cluster, error) {
			return s.store.Clusters(ctx, records, page)
		},
		matches:  matches,
		clusters: func(record *recordv1.Cluster) []kdu.ClusterID { return clusterList(record.GetCluster().GetId()) },
		item:     (*recordv1.Cluster).GetCluster,
		key:      (*kdumgrv1.Cluster).GetId,
	}.page(ctx, req, filter{req.GetLabels(), req.GetSelector(), req.GetSearch(), req.GetConnectionStates()})
	if err != nil {
		return nil, err
	}
	return &kdumgrv1.ListClustersResponse{Clusters: items, NextPageToken: next}, s.addConnections(ctx, items...)
}

func (s clusterService) LabelCluster(ctx context.Context, req *kdumgrv1.LabelClusterRequest) (*kdumgrv1.LabelClusterResponse, error) {
	resp, err := s.clusters.LabelCluster(ctx, req)
	if err != nil {
		return nil, err
	}
	return resp, s.addConnections(ctx, resp.GetCluster())
}

func (s clusterService) ResetCluster(ctx context.Context, req *kdumgrv1.ResetClusterRequest) (*kdumgrv1.ResetClusterResponse, error) {
	return s.clusters.ResetCluster(ctx, req)
}

func (s clusterService) ListReleases(ctx context.Context, req *kdumgrv1.ListReleasesRequest) (*kdumgrv1.ListReleasesResponse, error) {
	id, err := kdu.ParseClusterID(req.GetClusterId())
	if err != nil {
		return nil, err
	}
	if err := kdu.CheckNamespace(req.GetNamespace()); err != nil {
		return nil, err
	}
	releases, next, err := list[lifecycle.ReleaseQuery, *kdumgrv1.Instance, *kdumgrv1.Instance]{
		find: s.lifecycle.Releases, item: identity[*kdumgrv1.Instance], key: instanceKey,
	}.page(ctx, req, lifecycle.ReleaseQuery{
		Within: kdu.Target{Cluster: id, Namespace: req.GetNamespace()}, LabelSelector: req.GetLabelSelector(), Credentials: kdu.CredentialsOf(req),
	})
	return &kdumgrv1.ListReleasesResponse{Releases: releases, NextPageToken: next}, err
}
