// Package server is kdumgr's gRPC face: its handlers, its interceptors and the one error mapper.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/catalog"
	"github.com/kdumgr/kdumgr/internal/clusters"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	"github.com/kdumgr/kdumgr/internal/operation"
	"github.com/kdumgr/kdumgr/internal/stack"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/telemetry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// drainTime is what calls get to finish once no operation is left. Streams would stay for ever.
	drainTime = 2 * time.Second
	// pingTime is how long the store may be silent before the server counts as unhealthy.
	pingTime = 3 * time.Second
)

// Settings say who may call, how much, and how that is watched.
type Settings struct {
	// TLS and Policy may each be nil. Without a policy, every caller may do everything.
	TLS    *tls.Config
	Policy *auth.Files[*auth.Policy]
	// CallsPerCaller and StreamsPerCaller are how many one caller may have open.
	CallsPerCaller, StreamsPerCaller int

	Metrics *telemetry.Metrics
	// Monitor is where probes and metrics are served, unless it is nil. With Profiles, so are Go's.
	Monitor  net.Listener
	Profiles bool
}

// Services are what the handlers call.
type Services struct {
	Store      *store.Store
	Operations *operation.Runner
	Catalog    *catalog.Catalog
	Instances  *lifecycle.Service
	Clusters   *clusters.Service
	Stacks     *stack.Service
	// Stop refuses new changes, and hands the running ones over to the next server. Serve calls it before it
	// waits for the open calls, so that their callers are told.
	Stop func()
}

// Listen binds an address, which must be on loopback unless the server may be exposed: its callers command clusters.
func Listen(address string, exposable bool) (net.Listener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	if !resolved.IP.IsLoopback() && !exposable {
		return nil, fmt.Errorf("--listen: %s is not a loopback address, so it needs --tls-cert, --tls-key and --auth-file, or else --insecure", address)
	}
	return net.ListenTCP("tcp", resolved)
}

// Serve answers calls until ctx ends. Then it refuses new changes, hands the running ones over,
// tells their callers so, and returns.
func Serve(ctx context.Context, listener net.Listener, settings Settings, services Services, log *slog.Logger) error {
	records := services.Store
	transport := insecure.NewCredentials()
	if settings.TLS != nil {
		transport = credentials.NewTLS(settings.TLS)
	}
	server := grpc.NewServer(append(interceptors(settings, records, log),
		grpc.Creds(transport),
		grpc.MaxRecvMsgSize(kdumgrv1.MaxMessageSize),
		grpc.MaxSendMsgSize(kdumgrv1.MaxMessageSize),
		// A change may be silent for minutes, and its caller may ping meanwhile.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	)...)
	kdumgrv1.RegisterClusterServiceServer(server, clusterService{clusters: services.Clusters, lifecycle: services.Instances, store: records})
	kdumgrv1.RegisterKDUServiceServer(server, kduService{lifecycle: services.Instances, store: records})
	kdumgrv1.RegisterOperationServiceServer(server, operationService{runner: services.Operations, store: records})
	kdumgrv1.RegisterChartServiceServer(server, chartService{catalog: services.Catalog})
	kdumgrv1.RegisterStackServiceServer(server, stackService{stacks: services.Stacks, store: records})
	serving := health.NewServer()
	names := append(slices.Collect(maps.Keys(server.GetServiceInfo())), "")
	reportHealth(serving, names, nil)
	services.Operations.Every(time.Second, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, pingTime)
		defer cancel()
		err := records.Ping(ctx)
		reportHealth(serving, names, err)
		return err
	})
	grpc_health_v1.RegisterHealthServer(server, serving)
	reflection.Register(server)

	defer serveMonitor(settings, serving, log)()
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	log.InfoContext(ctx, "serving", "address", listener.Addr().String())
	select {
	case err := <-served:
		services.Stop()
		return err
	case <-ctx.Done():
	}

	log.InfoContext(ctx, "stopping")
	serving.Shutdown()
	services.Stop()
	defer time.AfterFunc(drainTime, server.Stop).Stop()
	server.GracefulStop()
	if err := <-served; !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// reportHealth says that the services are serving unless the store has a fault.
func reportHealth(serving *health.Server, services []string, fault error) {
	status := grpc_health_v1.HealthCheckResponse_SERVING
	if fault != nil {
		status = grpc_health_v1.HealthCheckResponse_NOT_SERVING
	}
	for _, name := range services {
		serving.SetServingStatus(name, status)
	}
}
