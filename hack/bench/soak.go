package main

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/kdumgr/kdumgr/test/sandbox"
)

// resources is what a server uses at one moment.
type resources struct {
	goroutines, descriptors, heap, memory, connections float64
}

func (e *env) resources(server *sandbox.Server, link *sandbox.Link) resources {
	metric := func(name string) float64 { return must(server.Metric(e.ctx, name)) }
	return resources{heap: e.heap(server), goroutines: metric("go_goroutines"), descriptors: metric("process_open_fds"),
		memory: memory(server), connections: float64(link.Open.Load())}
}

var resourceColumns = []string{"When", "Goroutines", "Open files", "Connections to the cluster", "Heap", "Memory", "Goal"}

func (v resources) show(when, goal string) {
	row("%s | %.0f | %.0f | %.0f | %.0f MiB | %.0f MiB | %s", when, v.goroutines, v.descriptors, v.connections, v.heap, v.memory, goal)
}

// within returns the cell of the goal that no figure has grown by more than a percentage.
func (v resources) within(percent float64, earlier resources) string {
	growth := max(v.goroutines/earlier.goroutines, v.descriptors/earlier.descriptors, (v.connections+1)/(earlier.connections+1),
		v.heap/earlier.heap, v.memory/earlier.memory)
	return goalCell(fmt.Sprintf("at most %g%% more", percent), growth <= 1+percent/100)
}

// restTime is longer than the time for which idle workers and connections are kept.
const restTime = 100 * time.Second

// cyclesToFillCaches is how many times the verbs run before the soak. During the soak, a cache that is still filling
// would look like a leak.
const cyclesToFillCaches = 400

func (e *env) soak() {
	server := e.startServer("soak")
	kubeconfig, link := e.link(e.cluster.Config.Host, 0)
	k := e.register(server, kubeconfig)
	var cycles atomic.Int64
	load := func(more func() bool) {
		inParallel(8, 8, func(int) {
			for ; more(); cycles.Add(1) {
				r := release{chart: e.podinfo, namespace: e.uniqueName("soak"), wait: true}
				for _, v := range verbs {
					v.do(k, r)
				}
			}
		})
		time.Sleep(restTime)
	}
	table(fmt.Sprintf("A soak of %s: eight callers install, read, upgrade and uninstall podinfo, waiting each time", e.soakTime),
		resourceColumns...)
	load(func() bool { return cycles.Load() < cyclesToFillCaches })
	before := e.resources(server, link)
	before.show(fmt.Sprintf("at rest after %d such lives", cycles.Load()), "")
	e.saveProfile(server, "soak-heap-before", "heap")
	cycles.Store(0)
	end := time.Now().Add(e.soakTime)
	load(func() bool { return time.Now().Before(end) })
	after := e.resources(server, link)
	after.show(fmt.Sprintf("at rest after the soak's %d more", cycles.Load()), after.within(15, before))
	e.saveProfile(server, "soak-heap", "heap")
}

// closedConnectionTime is longer than the 30 s for which HTTP/2's health check keeps a closed connection's buffers.
const closedConnectionTime = 35 * time.Second

func (e *env) clusters() {
	server, counter := e.startServer("clusters", "--cached-clusters=128", noMonitoring), e.newCounter()
	kubeconfig, link := e.link(counter.url, 0)
	table("Registered clusters, each used for one install; the memory is its peak on the way", resourceColumns...)
	var idleSince time.Time
	var requests, watches int64
	use := func(more int) resources {
		peak := peakMemory(server, func() {
			inParallel(more, 4, func(int) {
				e.register(server, kubeconfig).install(release{chart: e.podinfo, namespace: e.uniqueName("podinfo"), set: noPods})
			})
		})
		idleSince, requests = time.Now(), counter.requests.Load()
		time.Sleep(closedConnectionTime)
		watches = counter.open.Load()
		held := e.resources(server, link)
		held.memory = peak
		return held
	}
	// The cache of histories takes some thousands of releases to fill, and only a full cache shows that its size is bounded.
	use(500).show("after 500", "")
	half := use(3000)
	half.show("after 3,500", "")
	all := use(3500)
	all.show("after 7,000", all.within(25, half))
	e.saveProfile(server, "clusters-heap", "heap")
	time.Sleep(restTime)
	requests, watches = counter.requests.Load()-requests, max(watches, counter.open.Load())
	e.resources(server, link).show(fmt.Sprintf("after %.0f s idle, with %d requests and %d watches", time.Since(idleSince).Seconds(),
		requests, watches), goalCell("none of either", requests+watches == 0))
}
