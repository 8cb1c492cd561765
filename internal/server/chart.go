package server

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/catalog"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

type chartService struct {
	kdumgrv1.UnimplementedChartServiceServer
	catalog *catalog.Catalog
}

func (s chartService) AddRepository(ctx context.Context, req *kdumgrv1.AddRepositoryRequest) (*kdumgrv1.AddRepositoryResponse, error) {
	view, err := s.catalog.Open(ctx, req.GetClusterId())
	if err != nil {
		return nil, err
	}
	defer view.Close()
	added, err := view.Add(ctx, req)
	return &kdumgrv1.AddRepositoryResponse{Repository: added}, err
}

func (s chartService) ListRepositories(ctx context.Context, req *kdumgrv1.ListRepositoriesRequest,
) (*kdumgrv1.ListRepositoriesResponse, error) {
	view, err := s.catalog.Open(ctx, req.GetClusterId())
	if err != nil {
		return nil, err
	}
	defer view.Close()
	repositories, next, err := list[kdu.ClusterID, *kdumgrv1.Repository, *kdumgrv1.Repository]{
		find: func(ctx context.Context, _ kdu.ClusterID, page store.Page) ([]*kdumgrv1.Repository, error) {
			return view.Repositories(ctx, page)
		},
		item:     identity[*kdumgrv1.Repository],
		key:      store.RepositoryKey,
		clusters: func(r *kdumgrv1.Repository) []kdu.ClusterID { return clusterList(r.GetClusterId()) },
	}.page(ctx, req, view.Cluster)
	return &kdumgrv1.ListRepositoriesResponse{Repositories: repositories, NextPageToken: next}, err
}

func (s chartService) UpdateRepository(ctx context.Context, req *kdumgrv1.UpdateRepositoryRequest,
) (*kdumgrv1.UpdateRepositoryResponse, error) {
	view, err := s.catalog.Open(ctx, req.GetClusterId())
	if err != nil {
		return nil, err
	}
	defer view.Close()
	updated, err := view.Update(ctx, req.GetName())
	return &kdumgrv1.UpdateRepositoryResponse{Repositories: updated}, err
}

func (s chartService) RemoveRepository(ctx context.Context, req *kdumgrv1.RemoveRepositoryRequest,
) (*kdumgrv1.RemoveRepositoryResponse, error) {
	view, err := s.catalog.Open(ctx, req.GetClusterId())
	if err != nil {
		return nil, err
	}
	defer view.Close()
	return &kdumgrv1.RemoveRepositoryResponse{}, view.Remove(ctx, req.GetName())
}

func (s chartService) UploadChart(stream kdumgrv1.ChartService_UploadChartServer) error {
	resp, err := s.catalog.UploadChart(stream.Context(), stream.Recv)
	if err != nil {
		return err
	}
	return stream.SendAndClose(resp)
}

func (s chartService) InspectChart(ctx context.Context, req *kdumgrv1.InspectChartRequest) (*kdumgrv1.InspectChartResponse, error) {
	// A viewer may inspect a chart, but must not fill the file store with archives.
	mayStore := auth.CallerOf(ctx).HasRoleAnywhere(auth.Operator)
	return s.catalog.InspectChart(ctx, req, mayStore)
}

func (s chartService) Render(ctx context.Context, req *kdumgrv1.RenderRequest) (*kdumgrv1.RenderResponse, error) {
	return s.catalog.Render(ctx, req, auth.CallerOf(ctx).HasRoleAnywhere(auth.Viewer))
}

func (s chartService) ListCharts(req *kdumgrv1.ListChartsRequest, stream kdumgrv1.ChartService_ListChartsServer) error {
	return withHeartbeats(req, stream, &kdumgrv1.ListChartsResponse{Heartbeat: true}, s.catalog.ListCharts)
}

func (s chartService) DownloadChart(req *kdumgrv1.DownloadChartRequest, stream kdumgrv1.ChartService_DownloadChartServer) error {
	return withHeartbeats(req, stream, &kdumgrv1.DownloadChartResponse{Heartbeat: true}, s.catalog.DownloadChart)
}
