package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/server"
	"github.com/kdumgr/kdumgr/internal/telemetry"
)

type settings struct {
	listen, monitor string
	profiles        bool
	stores          storeFlags
	reach           reachFlags
	access          accessFlags
	service         serviceSettings
}

func (s settings) check() error {
	o := s.service.Operations
	switch {
	case o.LeaseTTL < time.Second:
		return errors.New("--lease-ttl must be 1s or more")
	case o.Retention < time.Second:
		return errors.New("--operation-retention must be 1s or more")
	case min(o.Queue.Total, o.Queue.PerCluster, o.Workers.Total, o.Workers.PerCluster) < 1:
		return errors.New("--max-operations, --workers and their limits per cluster must be 1 or more")
	case s.service.Renderers < 1:
		return errors.New("--renderers must be 1 or more")
	}
	return s.service.Catalog.Check()
}

func serveCommand() *cobra.Command {
	var s settings
	cmd := &cobra.Command{
		Use:     "serve",
		Short:   "Serve the gRPC API",
		Long:    "Serve the gRPC API. Each flag is also a variable: --mongo-uri is KDUMGR_MONGO_URI. A flag wins over its variable.",
		Args:    cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return readVariables(cmd.Flags()) },
		RunE:    func(cmd *cobra.Command, _ []string) error { return serve(cmd.Context(), s) },
	}
	flags := cmd.Flags()
	flags.StringVar(&s.listen, "listen", "127.0.0.1:50051", "the `address` to serve on")
	flags.StringVar(&s.monitor, "metrics-listen", "", "serve /metrics, /healthz and /readyz over plain HTTP on this `address`")
	flags.BoolVar(&s.profiles, "pprof", false, "serve Go's profiles there too, under /debug/pprof/")
	s.stores.add(flags)
	s.reach.add(flags)
	o := &s.service.Operations
	flags.DurationVar(&o.LeaseTTL, "lease-ttl", 15*time.Second, "how long a silent server keeps its operations before another resumes them")
	flags.DurationVar(&o.Retention, "operation-retention", 30*24*time.Hour, "how long an ended operation and its request id are kept")
	flags.IntVar(&o.Queue.Total, "max-operations", 4000, "refuse changes while this server has so many unfinished operations")
	flags.IntVar(&o.Queue.PerCluster, "max-operations-per-cluster", 500, "the same for one cluster")
	flags.IntVar(&o.Workers.Total, "workers", 128, "how many operations work at a time; waiting ones do not count")
	flags.IntVar(&o.Workers.PerCluster, "workers-per-cluster", 16, "the same for one cluster")
	flags.IntVar(&s.service.Renderers, "renderers", 8, "how many processes may read and render charts at a time")
	flags.StringVar(&s.service.Catalog.StableURL, "stable-repo-url", "https://charts.helm.sh/stable", "the `URL` of the repository that exists without being added")
	s.access.add(flags)
	limitFlags(flags, &s.service.Catalog.Limits)
	return cmd
}

func limitFlags(flags *pflag.FlagSet, l *kdu.Limits) {
	*l = kdu.DefaultLimits()
	size := func(limit *kdu.Limit[kdu.Bytes], usage string) { flags.Var(&limit.Max, limit.Flag, usage) }
	size(&l.Archive, "the largest chart archive")
	size(&l.Unpacked, "the largest chart, unpacked, with its subcharts")
	size(&l.File, "the largest file in a chart")
	size(&l.Values, "the most values in one request")
	size(&l.Index, "the largest index of a repository")
	size(&l.RenderMemory, "the memory that reading or rendering one chart may take")
	size(&l.Output, "the most that one chart may render")
	flags.IntVar(&l.Files.Max, l.Files.Flag, l.Files.Max, "the most files in a chart")
	flags.IntVar(&l.ValuesDepth.Max, l.ValuesDepth.Flag, l.ValuesDepth.Max, "how deep values may be nested")
	flags.DurationVar(&l.RenderTime.Max, l.RenderTime.Flag, l.RenderTime.Max, "the time that reading or rendering one chart may take")
	flags.DurationVar(&l.FetchTime.Max, l.FetchTime.Flag, l.FetchTime.Max, "the time that one download may take")
}

// readVariables sets each flag that was not given from its variable, unless that is empty.
func readVariables(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		name := "KDUMGR_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value := os.Getenv(name); value != "" && !flag.Changed {
			if bad := flag.Value.Set(value); bad != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", name, bad))
			}
		}
	})
	return err
}

func serve(ctx context.Context, s settings) (err error) {
	if err := s.check(); err != nil {
		return err
	}
	ctx, stopListening := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stopListening()
	// After the first signal, a second has its usual effect.
	context.AfterFunc(ctx, stopListening)
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	connector.SilenceLibraries()

	face, err := s.access.open(log)
	if err != nil {
		return err
	}
	if s.service.Reach, err = s.reach.open(); err != nil {
		return err
	}
	s.service.Catalog.Egress = s.service.Reach.Egress
	listener, err := server.Listen(s.listen, s.access.exposable())
	if err != nil {
		return err
	}
	if s.monitor != "" {
		if face.Monitor, err = net.Listen("tcp", s.monitor); err != nil {
			return fmt.Errorf("--metrics-listen: %w", err)
		}
	}
	stopTracing, err := telemetry.StartTracing(ctx, log)
	if err != nil {
		return err
	}
	defer stopTracing()
	stores, err := openStores(ctx, s.stores, log)
	defer func() { err = errors.Join(err, stores.close()) }()
	if err != nil {
		return err
	}
	face.Metrics, face.Profiles = telemetry.NewMetrics(stores.records.AllClusters), s.profiles
	return server.Serve(ctx, listener, face, startServices(s.service, stores.records, stores.files, log, face.Metrics), log)
}
