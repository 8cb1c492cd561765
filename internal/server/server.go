// Package server serves kdumgr's API, over gRPC and over HTTP. Its handlers pass each call on to the service that does the work.
// interceptor.go lists what happens to a call on its way to a handler.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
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

	// HTTPListener is where the API and the console are served over HTTP. It may be nil.
	HTTPListener net.Listener
	// HTTPConnections is how many connections HTTPListener may have open. Further ones wait.
	HTTPConnections int
	// HTTPHosts are names that a request's Host header may have, beside IP addresses, localhost and the names in the certificate.
	HTTPHosts []string
	// Console returns the handler for all paths of HTTPListener that are not the API's. It may be nil. Calls on api pass the same
	// interceptors as any other. If their context comes from a request's, they have its address and its client certificate.
	Console func(api grpc.ClientConnInterface) http.Handler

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

// Listen binds the address of a flag. Callers can change clusters, so it refuses an address other than loopback
// unless allowRemote is set.
func Listen(flag, address string, allowRemote bool) (net.Listener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w: give a host and a port, such as 127.0.0.1:8080", flag, err)
	}
	if !resolved.IP.IsLoopback() && !allowRemote {
		return nil, fmt.Errorf(
			"%s: %s is not a loopback address, so it needs --tls-cert, --tls-key and --auth-file, or else --insecure", flag, address)
	}
	listener, err := net.ListenTCP("tcp", resolved)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return listener, nil
}

// Serve answers calls until ctx ends. Then it stops the services, lets the open calls finish, and returns.
func Serve(ctx context.Context, listener net.Listener, settings Settings, services Services, log *slog.Logger) error {
	api := newAPI(settings, services, log)
	defer api.close()
	healthServer := registerHealth(api.grpc, services)
	reflection.Register(api.grpc)
	if settings.MetricsListener != nil {
		stop := serveMetrics(settings, healthServer, log)
		defer stop()
	}

	// If one listener fails, the whole server stops.
	serving, ctx := errgroup.WithContext(ctx)
	var web *httpServer
	if settings.HTTPListener != nil {
		web = newHTTPServer(settings, api, log)
		serving.Go(func() error { return unless(web.serve(), http.ErrServerClosed) })
		log.InfoContext(ctx, "serving HTTP", "url", web.url)
	}
	serving.Go(func() error { return unless(api.grpc.Serve(listener), grpc.ErrServerStopped) })
	log.InfoContext(ctx, "serving", "address", listener.Addr().String())
	<-ctx.Done()

	log.InfoContext(ctx, "stopping")
	healthServer.Shutdown()
	services.Stop()
	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	defer context.AfterFunc(draining, api.grpc.Stop)()
	if web != nil {
		serving.Go(func() error {
			web.stop(draining)
			return nil
		})
	}
	api.grpc.GracefulStop()
	return serving.Wait()
}

// unless returns err, or nil if err is the expected one.
func unless(err, expected error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}

// newAPI returns the services of kdumgr's API, and a gRPC server that has them.
func newAPI(settings Settings, services Services, log *slog.Logger) *api {
	records := services.Store
	server, api := newEmptyAPI(settings, auth.NewAuthorizer(records), log)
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
