package main

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kdumgr/kdumgr/internal/sandbox"
)

// atATime is how many calls are under way in the parts that load the server.
const atATime = 32

func (l *lab) throughput() {
	podinfo := publicChart("podinfo")
	var took [3]time.Duration
	var peak float64
	var used usage
	for i := range toolNames {
		// Each tool starts on an empty cluster, and has the machine to itself.
		if i > 0 {
			check(l.box.Close())
			l.open()
		}
		server := l.startServer("throughput")
		t := l.tools(server, l.cluster.Kubeconfig)[i]
		install := func(int) { t.install(release{chart: podinfo, namespace: l.fresh("podinfo"), set: noPods}) }
		install(0)
		l.settle()
		if i > 0 {
			took[i] = inParallel(l.installs, atATime, install)
			continue
		}
		var profiling sync.WaitGroup
		profiling.Go(func() {
			l.saveProfile(server, "cpu", "profile?seconds=10")
			l.saveProfile(server, "heap", "heap")
		})
		peak = peakMemory(server, func() { used.add(server, func() { took[i] = inParallel(l.installs, atATime, install) }) })
		profiling.Wait()
	}
	table(fmt.Sprintf("%d installs of podinfo with no pods, %d at a time", l.installs, atATime), "kdumgr", "Helm 3", "Helm 4", "Ratio", "Goal", "Peak memory", "Goal")
	row("%.1f s | %.1f s | %.1f s | %s | %.0f MiB | %s", took[0].Seconds(), took[1].Seconds(), took[2].Seconds(),
		atLeast(ratio(min(took[1], took[2]), took[0]), 4), peak, judged("200 MiB", peak <= 200))
	table("Processor time for each of kdumgr's installs, in ms", programs[:]...)
	row("%s", used.each(l.installs))
}

// level is what a server holds.
type level struct {
	goroutines, descriptors, heap, memory float64
	connections                           int32
}

func (l *lab) level(server *sandbox.Server, link *sandbox.Link) level {
	// This collects the garbage first.
	_, _, err := server.Monitor(l.ctx, "/debug/pprof/heap?gc=1")
	check(err)
	metric := func(name string) float64 { return must(server.Metric(l.ctx, name)) }
	return level{metric("go_goroutines"), metric("process_open_fds"), metric("go_memstats_heap_alloc_bytes") / (1 << 20), memory(server), link.Open.Load()}
}

var levelColumns = []string{"When", "Goroutines", "Open files", "Connections to the cluster", "Heap", "Memory"}

func (v level) show(when string) {
	row("%s | %.0f | %.0f | %d | %.0f MiB | %.0f MiB", when, v.goroutines, v.descriptors, v.connections, v.heap, v.memory)
}

// restTime outlasts the time for which idle workers and connections are kept.
const restTime = 100 * time.Second

func (l *lab) endure() {
	server, podinfo := l.startServer("soak"), publicChart("podinfo")
	kubeconfig, link := l.link(l.cluster.Config.Host, 0)
	k := l.register(server, kubeconfig)
	var lives atomic.Int64
	load := func(duration time.Duration) {
		end := time.Now().Add(duration)
		inParallel(8, 8, func(i int) {
			for r := (release{chart: podinfo, namespace: fmt.Sprint("soak-", i), wait: true}); time.Now().Before(end); lives.Add(1) {
				for _, v := range verbs {
					v.do(k, r)
				}
			}
		})
		time.Sleep(restTime)
	}
	table(fmt.Sprintf("A soak of %s: eight callers install, read, upgrade and uninstall podinfo, waiting each time", l.soak), levelColumns...)
	load(l.soak / 30)
	l.level(server, link).show("at rest before")
	lives.Store(0)
	load(l.soak)
	l.level(server, link).show(fmt.Sprintf("at rest after %d such lives", lives.Load()))
}

func (l *lab) clusters() {
	server, counter := l.startServer("clusters"), l.newCounter()
	kubeconfig, link := l.link(counter.url, 0)
	podinfo := publicChart("podinfo")
	table("Registered clusters, each used for one install", levelColumns...)
	for _, total := range []int{250, 500} {
		inParallel(250, 4, func(int) {
			l.register(server, kubeconfig).install(release{chart: podinfo, namespace: l.fresh("podinfo"), set: noPods})
		})
		l.level(server, link).show(fmt.Sprint("after ", total))
	}
	l.saveProfile(server, "clusters-heap", "heap")
	before, watches := counter.requests.Load(), counter.open.Load()
	time.Sleep(restTime)
	l.level(server, link).show(fmt.Sprintf("after %s idle, with %d requests and %d watches", restTime, counter.requests.Load()-before, max(watches, counter.open.Load())))
}
