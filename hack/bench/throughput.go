package main

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kdumgr/kdumgr/test/sandbox"
)

// atATime is how many calls are under way in the parts that load the server.
const atATime = 32

func (l *lab) throughput() {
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
		install := func(int) { t.install(release{chart: l.podinfo, namespace: l.fresh("podinfo"), set: noPods}) }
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
	goroutines, descriptors, heap, memory, connections float64
}

func (l *lab) level(server *sandbox.Server, link *sandbox.Link) level {
	metric := func(name string) float64 { return must(server.Metric(l.ctx, name)) }
	return level{heap: l.heap(server), goroutines: metric("go_goroutines"), descriptors: metric("process_open_fds"), memory: memory(server), connections: float64(link.Open.Load())}
}

var levelColumns = []string{"When", "Goroutines", "Open files", "Connections to the cluster", "Heap", "Memory", "Goal"}

func (v level) show(when, goal string) {
	row("%s | %.0f | %.0f | %.0f | %.0f MiB | %.0f MiB | %s", when, v.goroutines, v.descriptors, v.connections, v.heap, v.memory, goal)
}

// within judges whether no figure has grown by more than a share of an earlier level's.
func (v level) within(percent float64, earlier level) string {
	growth := max(v.goroutines/earlier.goroutines, v.descriptors/earlier.descriptors, (v.connections+1)/(earlier.connections+1), v.heap/earlier.heap, v.memory/earlier.memory)
	return judged(fmt.Sprintf("at most %g%% more", percent), growth <= 1+percent/100)
}

// restTime outlasts the time for which idle workers and connections are kept.
const restTime = 100 * time.Second

// livesToFillCaches come before the soak, in which a cache that is still filling would pass for a leak.
const livesToFillCaches = 400

func (l *lab) endure() {
	server := l.startServer("soak")
	kubeconfig, link := l.link(l.cluster.Config.Host, 0)
	k := l.register(server, kubeconfig)
	var lives atomic.Int64
	load := func(more func() bool) {
		inParallel(8, 8, func(int) {
			for ; more(); lives.Add(1) {
				r := release{chart: l.podinfo, namespace: l.fresh("soak"), wait: true}
				for _, v := range verbs {
					v.do(k, r)
				}
			}
		})
		time.Sleep(restTime)
	}
	table(fmt.Sprintf("A soak of %s: eight callers install, read, upgrade and uninstall podinfo, waiting each time", l.soak), levelColumns...)
	load(func() bool { return lives.Load() < livesToFillCaches })
	before := l.level(server, link)
	before.show(fmt.Sprintf("at rest after %d such lives", lives.Load()), "")
	l.saveProfile(server, "soak-heap-before", "heap")
	lives.Store(0)
	end := time.Now().Add(l.soak)
	load(func() bool { return time.Now().Before(end) })
	after := l.level(server, link)
	after.show(fmt.Sprintf("at rest after the soak's %d more", lives.Load()), after.within(15, before))
	l.saveProfile(server, "soak-heap", "heap")
}

// closedFor outlasts the 30 s for which the timer of HTTP/2's health check holds on to a closed connection's buffers.
const closedFor = 35 * time.Second

func (l *lab) clusters() {
	server, counter := l.startServer("clusters"), l.newCounter()
	kubeconfig, link := l.link(counter.url, 0)
	table("Registered clusters, each used for one install; the memory is its peak on the way", levelColumns...)
	var idleSince time.Time
	var requests, watches int64
	use := func(more int) level {
		peak := peakMemory(server, func() {
			inParallel(more, 4, func(int) {
				l.register(server, kubeconfig).install(release{chart: l.podinfo, namespace: l.fresh("podinfo"), set: noPods})
			})
		})
		idleSince, requests = time.Now(), counter.requests.Load()
		time.Sleep(closedFor)
		watches = counter.open.Load()
		held := l.level(server, link)
		held.memory = peak
		return held
	}
	// The cache of histories takes some thousands of releases to fill, and only then can a bound be told from growth.
	use(500).show("after 500", "")
	half := use(3000)
	half.show("after 3,500", "")
	all := use(3500)
	all.show("after 7,000", all.within(25, half))
	l.saveProfile(server, "clusters-heap", "heap")
	time.Sleep(restTime)
	requests, watches = counter.requests.Load()-requests, max(watches, counter.open.Load())
	l.level(server, link).show(fmt.Sprintf("after %.0f s idle, with %d requests and %d watches", time.Since(idleSince).Seconds(), requests, watches), judged("none of either", requests+watches == 0))
}
