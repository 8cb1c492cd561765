package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
)

const minMonitorInterval = 100 * time.Millisecond

// serveFlags are the flags of `kdumgr serve`.
type serveFlags struct {
	listen, metricsListen string
	pprof                 bool
	http                  httpFlags
	stores                storeFlags
	egress                egressFlags
	auth                  authFlags
	services              serviceSettings
}

func (f *serveFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.listen, "listen", "127.0.0.1:50051", "the `address` to serve gRPC on")
	f.http.add(flags)
	flags.StringVar(&f.metricsListen, "metrics-listen", "", "serve /metrics, /healthz and /readyz over plain HTTP on this `address`")
	flags.BoolVar(&f.pprof, "pprof", false, "also serve Go's profiles on --metrics-listen, under /debug/pprof/")
	flags.IntVar(&f.services.Renderers, "renderers", 8, "how many processes may read and render charts at a time")
	flags.Int32Var((*int32)(&f.services.DefaultHelm), "default-helm-version", int32(kdu.Helm3),
		"the Helm whose engine renders a new release, 3 or 4, unless the request names one")
	f.services.MemoryBudget = 512 * kdu.MiB
	flags.Var(&f.services.MemoryBudget, "memory-budget", "the memory that large charts, values and lookups may take together")
	flags.IntVar(&f.services.CachedClusters, "cached-clusters", 4096, "how many clusters keep their connection and their discovery between calls")
	flags.DurationVar(&f.services.Catalog.ChartRetention, "chart-retention", 0,
		"remove a stored chart that nothing needs this long after its last use (default never)")
	flags.DurationVar(&f.services.CredentialsRetention, "credentials-retention", 24*time.Hour,
		"forget the credentials that a caller has brought this long after their last use")
	flags.DurationVar(&f.services.MonitorInterval, "monitor-interval", time.Minute,
		"how often each cluster is probed and its instances are checked; 0 for never")
	flags.StringVar(&f.services.Catalog.StableURL, "stable-repo-url", "https://charts.helm.sh/stable",
		"the `URL` of the built-in repository named stable")
	f.stores.add(flags)
	f.egress.add(flags)
	f.auth.add(flags)
	addOperationFlags(flags, &f.services.Operations)
	addLimitFlags(flags, &f.services.Catalog.Limits)
}

func addOperationFlags(flags *pflag.FlagSet, o *operation.Settings) {
	flags.DurationVar(&o.LeaseTTL, "lease-ttl", 15*time.Second,
		"how long a server that has stopped responding keeps its operations before another server resumes them")
	flags.DurationVar(&o.Retention, "operation-retention", 30*24*time.Hour, "how long an ended operation, its request id and each event are kept")
	flags.IntVar(&o.Queue.Total, "max-operations", 4000, "how many unfinished operations this server may have before it refuses changes")
	flags.IntVar(&o.Queue.PerCluster, "max-operations-per-cluster", 500, "like --max-operations, but for each cluster")
	flags.IntVar(&o.Workers.Total, "workers", 128, "how many operations work at a time; operations that are waiting do not count")
	flags.IntVar(&o.Workers.PerCluster, "workers-per-cluster", 16, "like --workers, but for each cluster")
}

func addLimitFlags(flags *pflag.FlagSet, l *kdu.Limits) {
	*l = kdu.DefaultLimits()
	size := func(limit *kdu.Limit[kdu.Bytes], usage string) { flags.Var(&limit.Max, limit.Flag, usage) }
	size(&l.Archive, "the largest chart archive")
	size(&l.Unpacked, "the largest chart, unpacked, with its subcharts")
	size(&l.File, "the largest file in a chart")
	size(&l.Values, "the largest size of all the values in one request")
	size(&l.Index, "the largest index of a repository")
	size(&l.RenderMemory, "the memory that reading or rendering one chart may take")
	size(&l.Output, "the largest output that one chart may render")
	size(&l.Lookup, "the most that the lookups of one render may read")
	flags.IntVar(&l.Files.Max, l.Files.Flag, l.Files.Max, "the most files in a chart")
	flags.IntVar(&l.ValuesDepth.Max, l.ValuesDepth.Flag, l.ValuesDepth.Max, "how deep values may be nested")
	flags.DurationVar(&l.RenderTime.Max, l.RenderTime.Flag, l.RenderTime.Max, "the time that reading or rendering one chart may take")
	flags.DurationVar(&l.FetchTime.Max, l.FetchTime.Flag, l.FetchTime.Max, "the time that one download may take")
}

// check refuses values that the server cannot work with. The flags that name files are checked when the files are read.
func (f *serveFlags) check() error {
	o := f.services.Operations
	switch {
	case o.LeaseTTL < time.Second:
		return errors.New("--lease-ttl must be 1s or more")
	case o.Retention < time.Second:
		return errors.New("--operation-retention must be 1s or more")
	case min(o.Queue.Total, o.Queue.PerCluster, o.Workers.Total, o.Workers.PerCluster) < 1:
		return errors.New("--max-operations, --workers and their limits per cluster must be 1 or more")
	case f.services.CredentialsRetention < time.Second:
		return errors.New("--credentials-retention must be 1s or more")
	case f.services.MonitorInterval != 0 && f.services.MonitorInterval < minMonitorInterval:
		return fmt.Errorf("--monitor-interval must be %s or more, or 0 for no monitoring", minMonitorInterval)
	case f.services.DefaultHelm != kdu.Helm3 && f.services.DefaultHelm != kdu.Helm4:
		return errors.New("--default-helm-version must be 3 or 4")
	case f.services.Renderers < 1:
		return errors.New("--renderers must be 1 or more")
	case f.services.CachedClusters < 1:
		return errors.New("--cached-clusters must be 1 or more")
	case f.services.MemoryBudget < minMemoryBudget:
		return fmt.Errorf("--memory-budget must be %s or more", minMemoryBudget)
	}
	return errors.Join(f.http.check(), f.services.Catalog.Check())
}

// setFlagsFromEnv sets each flag that was not given from its environment variable, unless the variable is empty.
func setFlagsFromEnv(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(flag *pflag.Flag) {
		name := "KDUMGR_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		value := os.Getenv(name)
		if value == "" || flag.Changed {
			return
		}
		flag.Changed = true
		if err := flag.Value.Set(value); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", name, err))
		}
	})
	return errors.Join(errs...)
}
