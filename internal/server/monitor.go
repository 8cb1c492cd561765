package server

import (
	"log/slog"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
)

// serveMonitor answers probes and scrapes over plain HTTP until stop is called.
func serveMonitor(settings Settings, serving *health.Server, log *slog.Logger) (stop func()) {
	if settings.Monitor == nil {
		return func() {}
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(settings.Metrics.Registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	// A store that is down is no reason to restart a server.
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, req *http.Request) {
		if resp, _ := serving.Check(req.Context(), &grpc_health_v1.HealthCheckRequest{}); resp.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
			http.Error(w, "the server is stopping, or its store does not answer", http.StatusServiceUnavailable)
		}
	})
	if settings.Profiles {
		// Not the command line, which may have MongoDB's password.
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	}
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	served := make(chan error, 1)
	go func() { served <- server.Serve(settings.Monitor) }()
	log.Info("monitoring", "address", settings.Monitor.Addr().String())
	return func() {
		_ = server.Close() // Its listener has nothing to flush.
		<-served
	}
}
