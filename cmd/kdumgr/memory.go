package main

import (
	"context"
	"log/slog"
	"os"
	"runtime/debug"
	"runtime/metrics"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/spf13/pflag"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

const minMemoryBudget = 32 * kdu.MiB

// respectContainer makes the server fit into its container's memory limit, if there is one.
func respectContainer(f *serveFlags, flags *pflag.FlagSet, log *slog.Logger) {
	limit, err := memlimit.FromCgroup()
	if err != nil {
		// There is no limit, or no cgroup.
		return
	}
	f.fitInto(kdu.Bytes(limit), flags)
	if os.Getenv("GOMEMLIMIT") == "" {
		// The worker processes need the other half.
		debug.SetMemoryLimit(int64(limit / 2))
	}
	log.Info("the container has a memory limit", "limit", kdu.Bytes(limit), "memory-budget", f.services.MemoryBudget,
		"renderers", f.services.Renderers, "max-render-memory", f.services.Catalog.Limits.RenderMemory.Max)
}

// fitInto lowers the defaults that are too high for a memory limit. It leaves the flags that were given.
func (f *serveFlags) fitInto(limit kdu.Bytes, flags *pflag.FlagSet) {
	s := &f.services
	if !flags.Changed("memory-budget") {
		s.MemoryBudget = max(min(s.MemoryBudget, limit/4), minMemoryBudget)
	}
	if !flags.Changed("renderers") {
		s.Renderers = max(min(s.Renderers, int(limit/3/connector.WorkerMemory)), 1)
	}
	if render := &s.Catalog.Limits.RenderMemory; !flags.Changed(render.Flag) {
		render.Max = min(render.Max, limit/2)
	}
}

// largeHeap is the size of the live objects from which the server collects garbage twice as often.
const largeHeap = 100 * kdu.MiB

// adjustGarbageCollector keeps a large heap from doubling between collections, as Go's default lets it. On a small heap the default
// stays, because collecting more often would cost more time than the memory is worth.
func adjustGarbageCollector(context.Context) error {
	if os.Getenv("GOGC") != "" {
		return nil
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	percent := 100
	if live[0].Value.Uint64() > uint64(largeHeap) {
		percent = 50
	}
	debug.SetGCPercent(percent)
	return nil
}
