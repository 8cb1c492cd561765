package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/memory"
	"github.com/kdumgr/kdumgr/internal/server"
	"github.com/kdumgr/kdumgr/internal/telemetry"
)

func serveCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve the API and the console",
		Long: "Serve the API over gRPC. With --http-listen, also serve it as JSON over HTTP, and serve the console. " +
			"Each flag can also be set by an environment variable: --mongo-uri is KDUMGR_MONGO_URI. A flag wins over its variable.",
		Args:    cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return setFlagsFromEnv(cmd.Flags()) },
		RunE:    func(cmd *cobra.Command, _ []string) error { return serve(cmd.Context(), f, cmd.Flags()) },
	}
	f.add(cmd.Flags())
	return cmd
}

// serve runs a server until it gets SIGINT or SIGTERM.
func serve(ctx context.Context, f serveFlags, flags *pflag.FlagSet) error {
	if err := f.check(); err != nil {
		return err
	}
	ctx, stopSignals := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stopSignals()
	// The first signal starts a graceful shutdown. A second signal ends the process at once.
	context.AfterFunc(ctx, stopSignals)
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	connector.SilenceLibraries()
	respectContainer(&f, flags, log)

	settings, err := f.auth.load(log)
	if err != nil {
		return err
	}
	kubeconfigPolicy, err := f.egress.load()
	if err != nil {
		return err
	}
	f.services.KubeconfigPolicy, f.services.Catalog.Egress = kubeconfigPolicy, kubeconfigPolicy.Egress
	f.services.Directory = auth.Directory{Policy: settings.Policy}

	listener, err := server.Listen("--listen", f.listen, f.auth.allowsRemote())
	if err != nil {
		return err
	}
	if f.http.listen != "" {
		settings.HTTPHosts, settings.HTTPConnections = f.http.allowedHosts(), f.http.maxConnections
		settings.HTTPListener, err = server.Listen("--http-listen", f.http.listen, f.auth.allowsRemote())
		if err != nil {
			return err
		}
	}
	if f.metricsListen != "" {
		f.services.ServesMetrics = true
		settings.MetricsListener, err = net.Listen("tcp", f.metricsListen)
		if err != nil {
			return fmt.Errorf("--metrics-listen: %w", err)
		}
	}
	stopTracing, err := telemetry.StartTracing(ctx, log)
	if err != nil {
		return err
	}
	defer stopTracing()

	stores, err := openStores(ctx, f.stores, log)
	if err != nil {
		return err
	}
	settings.Metrics, settings.Pprof = telemetry.NewMetrics(stores.records.AllClusters), f.pprof
	budget := memory.NewBudget(f.services.MemoryBudget)
	settings.Memory = budget.Requests
	services := startServices(f.services, stores, budget, log, settings.Metrics)
	settings.Console = consoleFor(settings, log)
	err = server.Serve(ctx, listener, settings, services, log)
	return errors.Join(err, stores.close())
}
