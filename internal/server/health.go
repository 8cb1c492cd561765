package server

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"net/http/pprof"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
)

// pingTimeout is how long the store may take to answer before the server counts as not ready.
const pingTimeout = 3 * time.Second

func isHealthMethod(method string) bool {
	return strings.HasPrefix(method, "/"+grpc_health_v1.Health_ServiceDesc.ServiceName+"/")
}

// registerHealth adds gRPC's health service. It reports the services that are registered so far as serving
// for as long as the store answers and no disk is full.
func registerHealth(server *grpc.Server, services Services) *health.Server {
	healthServer := health.NewServer()
	// The empty name stands for the whole server.
	names := append(slices.Collect(maps.Keys(server.GetServiceInfo())), "")
	setStatus := func(status grpc_health_v1.HealthCheckResponse_ServingStatus) {
		for _, name := range names {
			healthServer.SetServingStatus(name, status)
		}
	}
	setStatus(grpc_health_v1.HealthCheckResponse_SERVING)
	services.Operations.Every(time.Second, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, pingTimeout)
		defer cancel()
		if err := errors.Join(services.CheckRoom(), services.Store.Ping(ctx)); err != nil {
			setStatus(grpc_health_v1.HealthCheckResponse_NOT_SERVING)
			return err
		}
		setStatus(grpc_health_v1.HealthCheckResponse_SERVING)
		return nil
	})
	grpc_health_v1.RegisterHealthServer(server, healthServer)
	return healthServer
}

// serveMetrics answers Prometheus and Kubernetes' probes over plain HTTP, until stop is called.
func serveMetrics(settings Settings, healthServer *health.Server, log *slog.Logger) (stop func()) {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(settings.Metrics.Registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	// The liveness probe always succeeds, because a restart does not help when the store is down.
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, req *http.Request) {
		resp, err := healthServer.Check(req.Context(), &grpc_health_v1.HealthCheckRequest{})
		if err != nil || resp.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
			http.Error(w, "the server is stopping, its store does not answer, or its disk is full", http.StatusServiceUnavailable)
		}
	})
	if settings.Pprof {
		// pprof.Cmdline is left out, because the command line may have MongoDB's password.
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	}
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	served := make(chan error, 1)
	go func() { served <- server.Serve(settings.MetricsListener) }()
	log.Info("monitoring", "address", settings.MetricsListener.Addr().String())
	return func() {
		_ = server.Close() // Its only error is from closing the listener, which has nothing to flush.
		<-served
	}
}
