// Package server serves kdumgr's gRPC API. Its handlers pass each call on to the service that does the work.
// interceptor.go lists what happens to a call on its way to a handler.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/catalog"
	"github.com/kdumgr/kdumgr/internal/clusters"
	"github.com/kdumgr/kdumgr/internal/events"
	"github.com/kdumgr/kdumgr/internal/fleet"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	"github.com/kdumgr/kdumgr/internal/memory"
	"github.com/kdumgr/kdumgr/internal/monitor"
	"github.com/kdumgr/kdumgr/internal/operation"
	"github.com/kdumgr/kdumgr/internal/stack"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/telemetry"
	"github.com/kdumgr/kdumgr/internal/webhook"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// drainTimeout is how long the open calls get to finish at shutdown, after the operations have been handed over.
// Without it, a stream could keep the server from stopping.
const drainTimeout = 2 * time.Second

// Settings configure authentication, the limits for callers, and metrics.
type Settings struct {
	// TLS is nil for a server without TLS.
	TLS *tls.Config
	// Policy is nil if every caller may do everything.
	Policy *auth.Reloader[*auth.Policy]
	// CallsPerCaller and StreamsPerCaller are how many unary calls and streams one caller may have open.
	CallsPerCaller, StreamsPerCaller int

	// Memory is for the messages of requests. It may be nil.
	Memory *memory.Pool

	Metrics *telemetry.Metrics
	// MetricsListener is where metrics and probes are served over HTTP. It may be nil.
	MetricsListener net.Listener
	// Pprof adds Go's profiles to what MetricsListener serves.
	Pprof bool
}

// Services are what the handlers call.
type Services struct {
	Store      *store.Store
	Operations *operation.Runner
	Catalog    *catalog.Catalog
	Instances  *lifecycle.Service
	Clusters   *clusters.Service
	Stacks     *stack.Service
	Fleets     *fleet.Service
	Monitor    *monitor.Monitor
	Events     *events.Log
	Webhooks   *webhook.Service
	// CheckRoom returns an error while the disk of either store is full.
	CheckRoom func() error
	// Stop refuses new changes, and hands the running operations over to the next server. Serve calls it before
	// it waits for the open calls, so that the callers who wait for those operations get an answer.
	Stop func()
}

// Listen binds the gRPC address. Callers can change clusters, so it refuses an address other than loopback
// unless allowRemote is set.
func Listen(address string, allowRemote bool) (net.Listener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	if !resolved.IP.IsLoopback() && !allowRemote {
		return nil, fmt.Errorf(
			"--listen: %s is not a loopback address, so it needs --tls-cert, --tls-key and --auth-file, or else --insecure", address)
	}
	return net.ListenTCP("tcp", resolved)
}

// Serve answers calls until ctx ends. Then it stops the services, lets the open calls finish, and returns.
func Serve(ctx context.Context, listener net.Listener, settings Settings, services Services, log *slog.Logger) error {
	server := newGRPCServer(settings, services, log)
	healthServer := registerHealth(server, services)
	reflection.Register(server)
	if settings.MetricsListener != nil {
		stop := serveMetrics(settings, healthServer, log)
		defer stop()
	}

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
	healthServer.Shutdown()
	services.Stop()
	forceStop := time.AfterFunc(drainTimeout, server.Stop)
	defer forceStop.Stop()
	server.GracefulStop()
	if err := <-served; !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// newGRPCServer returns a server that has the services of kdumgr's API.
func newGRPCServer(settings Settings, services Services, log *slog.Logger) *grpc.Server {
	records := services.Store
	transport := insecure.NewCredentials()
	if settings.TLS != nil {
		transport = credentials.NewTLS(settings.TLS)
	}
	authorizing := newAuthInterceptor(settings, auth.NewAuthorizer(records), log)
	server := grpc.NewServer(append(interceptors(settings, authorizing, log),
		grpc.Creds(transport),
		grpc.MaxRecvMsgSize(kdumgrv1.MaxMessageSize),
		grpc.MaxSendMsgSize(kdumgrv1.MaxMessageSize),
		grpc.StaticStreamWindowSize(int32(streamWindow)),
		grpc.StaticConnWindowSize(int32(connectionWindow)),
		// A call may wait minutes for its operation, and the client may send keepalive pings meanwhile.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	)...)
	api := budgetedRegistrar{
		server: server, pool: settings.Memory, log: log, measuring: telemetryInterceptor{metrics: settings.Metrics}, authenticating: authorizing,
	}
	kdumgrv1.RegisterClusterServiceServer(api, clusterService{
		clusters: services.Clusters, lifecycle: services.Instances, monitor: services.Monitor, store: records,
	})
	kdumgrv1.RegisterServerServiceServer(api, serverService{})
	kdumgrv1.RegisterKDUServiceServer(api, kduService{lifecycle: services.Instances, monitor: services.Monitor})
	kdumgrv1.RegisterOperationServiceServer(api, operationService{runner: services.Operations, store: records})
	kdumgrv1.RegisterChartServiceServer(api, chartService{catalog: services.Catalog})
	kdumgrv1.RegisterStackServiceServer(api, stackService{stacks: services.Stacks, store: records})
	kdumgrv1.RegisterFleetServiceServer(api, fleetService{Service: services.Fleets})
	kdumgrv1.RegisterEventServiceServer(api, eventService{
		log: services.Events, store: records, runner: services.Operations, directory: auth.Directory{Policy: settings.Policy},
		webhooks: services.Webhooks,
	})
	return server
}
