package main

import (
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/kdumgr/kdumgr/test/sandbox"
)

const deadClusters, operationsOfEach = 300, 16

// failure is a way in which a cluster is dead.
type failure struct {
	name  string
	begin func(*sandbox.Proxy, *sandbox.Outage)
}

var failures = []failure{
	{"are silent", func(_ *sandbox.Proxy, o *sandbox.Outage) {
		o.Reads.Store(true)
		o.Writes.Store(true)
	}},
	{"refuse connections", func(p *sandbox.Proxy, _ *sandbox.Outage) { p.Close() }},
	{"stall writes", func(_ *sandbox.Proxy, o *sandbox.Outage) { o.Writes.Store(true) }},
}

func (e *env) dead() {
	table("An install on a healthy cluster beside 300 dead clusters with 16 installs each, in ms", "The dead clusters", "Flags", "Usual",
		"While their installs arrive", "Ratio", "Goal", "Straight afterwards", "Ratio", "Goal", "Unfinished by then", "Peak memory")
	for _, flags := range []string{"", "--workers=4"} {
		for _, f := range failures {
			e.besideDeadClusters(f, flags)
		}
	}
}

func (e *env) besideDeadClusters(f failure, flags string) {
	var outage sandbox.Outage
	server, proxy := e.startServer(e.uniqueName("dead"), strings.Fields(flags)...), must(e.cluster.NewProxy(outage.Wrap))
	healthy, dead := e.register(server, e.cluster.Kubeconfig), make([]kdumgr, deadClusters)
	inParallel(len(dead), 4, func(i int) { dead[i] = e.register(server, e.kubeconfig(proxy.URL())) })
	fresh := func() release { return release{chart: e.podinfo, namespace: e.uniqueName("podinfo"), set: noPods} }
	measure := func(more func(done int) bool) (times samples) {
		for more(len(times)) {
			times = append(times, e.timed(func() { healthy.install(fresh()) }))
		}
		return times
	}
	rounds := func(done int) bool { return done < e.rounds }
	measure(rounds)
	usual := measure(rounds)

	f.begin(proxy, &outage)
	var arriving, afterwards samples
	var unfinished float64
	peak := peakMemory(server, func() {
		var arrived atomic.Bool
		go func() {
			defer arrived.Store(true)
			// One caller sends the installs as fast as the server accepts them.
			for i := range deadClusters * operationsOfEach {
				req := dead[i/operationsOfEach].installRequest(fresh())
				req.Async = true
				must(server.Install(e.ctx, req))
			}
		}()
		var profiling sync.WaitGroup
		defer profiling.Wait()
		profiling.Go(func() { e.saveProfile(server, e.uniqueName("dead-cpu"), "profile?seconds=15") })
		arriving = measure(func(int) bool { return !arrived.Load() })
		unfinished = must(server.Metric(e.ctx, "kdumgr_operations_unfinished"))
		afterwards = measure(rounds)
	})
	against := func(times samples) string {
		return times.String() + " | " + atMost(ratio(times.median(), usual.median()), 2)
	}
	row("%s | %s | %s | %s | %s | %.0f | %.0f MiB", f.name, flags, usual, against(arriving), against(afterwards), unfinished, peak)
	e.saveProfile(server, e.uniqueName("dead-heap"), "heap")
	check(server.Signal(syscall.SIGKILL))
	proxy.Close()
	time.Sleep(time.Second)
}
