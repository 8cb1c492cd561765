package client

import (
	"google.golang.org/grpc"

	"github.com/kdumgr/kdumgr/internal/version"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Services has a client for each service of the API.
type Services struct {
	kdumgrv1.ChartServiceClient
	kdumgrv1.ClusterServiceClient
	kdumgrv1.EventServiceClient
	kdumgrv1.FleetServiceClient
	kdumgrv1.KDUServiceClient
	kdumgrv1.OperationServiceClient
	kdumgrv1.ServerServiceClient
	kdumgrv1.StackServiceClient
}

// NewServices returns the clients that call over one connection.
func NewServices(conn grpc.ClientConnInterface) Services {
	return Services{
		ChartServiceClient:     kdumgrv1.NewChartServiceClient(conn),
		ClusterServiceClient:   kdumgrv1.NewClusterServiceClient(conn),
		EventServiceClient:     kdumgrv1.NewEventServiceClient(conn),
		FleetServiceClient:     kdumgrv1.NewFleetServiceClient(conn),
		KDUServiceClient:       kdumgrv1.NewKDUServiceClient(conn),
		OperationServiceClient: kdumgrv1.NewOperationServiceClient(conn),
		ServerServiceClient:    kdumgrv1.NewServerServiceClient(conn),
		StackServiceClient:     kdumgrv1.NewStackServiceClient(conn),
	}
}

// Version returns this program's own version. GetVersion returns the server's.
func Version() string { return version.String() }
