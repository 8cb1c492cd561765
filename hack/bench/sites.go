package main

import (
	"fmt"
	"time"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (e *env) sites() {
	const count, goal = 2000, 500
	kubeconfig, link := e.link(e.cluster.Config.Host, 0)
	registrar, clusters := e.startServer("sites", noMonitoring), make([]kdumgr, count)
	inParallel(count, 4, func(i int) { clusters[i] = e.register(registrar, kubeconfig) })
	r := release{chart: e.podinfo, namespace: e.uniqueName("podinfo"), wait: true}
	clusters[0].install(r)
	stop(registrar)

	server := e.startServer("sites", noMonitoring)
	table("Status over 2,000 clusters in order, on a new server", "Pass", "Each call, ms", "New connections", "Goal", "Peak memory", "Goal")
	for pass, allowed := range []int64{count, 0} {
		var times samples
		before := link.Accepted.Load()
		peak := peakMemory(server, func() {
			for _, k := range clusters {
				k.Server = server
				times = append(times, timeOf(func() { k.status(r) }))
			}
		})
		opened := link.Accepted.Load() - before
		row("%d | %s | %d | %s | %.0f MiB | %s", pass+1, times, opened, goalCell(fmt.Sprint(allowed), opened <= allowed),
			peak, goalCell(fmt.Sprint(goal, " MiB"), peak <= goal))
	}
	e.saveProfile(server, "sites-heap", "heap")
}

func (e *env) watchers() {
	counter := e.newCounter()
	k := e.register(e.startServer("watchers", noMonitoring), e.kubeconfig(counter.url))
	r := release{chart: e.free5gc, namespace: e.uniqueName("free5gc"), wait: true}
	k.install(r)
	table("WatchStatus streams on one release of free5gc", "Streams", "Watches on the API server", "Goal", "Memory")
	var ofOne int64
	for i, more := range []int{1, 199} {
		for range more {
			must(must(k.WatchStatus(e.ctx, &kdumgrv1.WatchStatusRequest{ClusterId: k.cluster, Namespace: r.namespace, Name: releaseName})).Recv())
		}
		time.Sleep(3 * time.Second)
		if i == 0 {
			ofOne = counter.open.Load()
		}
		row("%d | %d | %s | %.0f MiB", i+more, counter.open.Load(), goalCell("one set", counter.open.Load() == ofOne), memory(k.Server))
	}
}
