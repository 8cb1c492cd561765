package server

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/version"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

type serverService struct {
	kdumgrv1.UnimplementedServerServiceServer
}

func (serverService) GetVersion(context.Context, *kdumgrv1.GetVersionRequest) (*kdumgrv1.GetVersionResponse, error) {
	return &kdumgrv1.GetVersionResponse{Version: version.String()}, nil
}

func (serverService) GetCaller(ctx context.Context, _ *kdumgrv1.GetCallerRequest) (*kdumgrv1.GetCallerResponse, error) {
	caller := auth.CallerOf(ctx)
	return &kdumgrv1.GetCallerResponse{Name: caller.Name, Grants: caller.Grants()}, nil
}
