package main

import (
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// embeddedServer returns a server whose embedded store has one real instance, and so many copies with ten ended operations each.
func (e *env) embeddedServer(copies int) kdumgr {
	return e.filledEmbeddedServer(func(records *store.Store) { e.fill(records, copies, 10) })
}

// filledEmbeddedServer returns a server whose embedded store has one real instance, and what fill has added.
func (e *env) filledEmbeddedServer(fill func(*store.Store), flags ...string) kdumgr {
	// Each write waits for the disk, so the store is filled in memory and then copied.
	inMemory, onDisk := must(os.MkdirTemp("/dev/shm", "kdumgr-bench")), must(os.MkdirTemp(e.box.Dir, ""))
	defer func() { check(os.RemoveAll(inMemory)) }()
	k := e.register(e.startServer("", "--data-dir="+inMemory, noMonitoring), e.cluster.Kubeconfig)
	k.install(release{chart: e.podinfo, namespace: e.uniqueName("podinfo"), set: noPods})
	stop(k.Server)
	records := must(store.OpenBolt(filepath.Join(inMemory, "kdumgr.db")))
	fill(records)
	check(records.Close())
	check(os.CopyFS(onDisk, os.DirFS(inMemory)))
	syscall.Sync()
	k.Server = e.startServer("", append(flags, "--data-dir="+onDisk, noMonitoring)...)
	return k
}

func (e *env) embedded() {
	servers := []kdumgr{e.embeddedServer(0), e.embeddedServer(10_000)}
	table("The embedded store, in ms", "Call", "Empty", "With 10,000 instances and 100,000 ended operations", "Ratio", "Goal")
	times := make([][2]samples, len(verbs))
	interleave(3*e.rounds, 2, func(i int, counts bool) {
		r := release{chart: e.podinfo, namespace: e.uniqueName("podinfo")}
		for j, v := range verbs {
			times[j][i].add(counts, e.timed(func() { v.do(servers[i], r) }))
		}
	})
	for j, v := range verbs {
		row("%s | %s | %s | %s", v.name, times[j][0], times[j][1], atMost(ratio(times[j][1].median(), times[j][0].median()), 1.5))
	}

	const name = "unique"
	for _, k := range servers {
		req := k.installRequest(release{chart: e.podinfo, namespace: e.uniqueName("podinfo"), set: noPods})
		req.Name = name
		must(k.Install(e.ctx, req))
	}
	for _, call := range []struct {
		name string
		do   func(kdumgr)
	}{
		{"Status without a namespace", func(k kdumgr) { must(k.Status(e.ctx, &kdumgrv1.StatusRequest{ClusterId: k.cluster, Name: name})) }},
		{"ListInstances by name", func(k kdumgr) {
			must(k.ListInstances(e.ctx, &kdumgrv1.ListInstancesRequest{ClusterId: k.cluster, Name: name}))
		}},
		{"ListOperations, the newest 50", func(k kdumgr) { must(k.ListOperations(e.ctx, &kdumgrv1.ListOperationsRequest{PageSize: 50})) }},
		{"ListOperations, the running ones", func(k kdumgr) {
			must(k.ListOperations(e.ctx, &kdumgrv1.ListOperationsRequest{ClusterId: k.cluster, State: kdumgrv1.OperationState_OPERATION_STATE_RUNNING}))
		}},
	} {
		e.compareSizes(call.name, 1.5, func(i int) time.Duration { return e.timed(func() { call.do(servers[i]) }) })
	}

	const idleTime = 20 * time.Second
	var idle [2]usage
	idle[0].add(servers[0].Server, func() { idle[1].add(servers[1].Server, func() { time.Sleep(idleTime) }) })
	row("Processor time in %s without a call | %.0f | %.0f | | ", idleTime, idle[0][0]*1000, idle[1][0]*1000)
}
