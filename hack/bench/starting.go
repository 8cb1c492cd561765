package main

import (
	"slices"
	"sync"
	"time"
)

// starting times Status while the pods start, which is when an orchestrator asks. Each tool asks about its own install.
func (e *env) starting() {
	const title = "Status straight after an install that does not wait"
	table(title+", in ms", "Chart", "Link", "kdumgr", "Helm 3", "Helm 4", "Ratio", "Goal")
	servers, status := e.startServers(), verbs[1]
	var comparisons []comparison
	for _, c := range []chart{e.podinfo, e.free5gc} {
		for _, route := range e.routes() {
			times, tools := e.newResults(), e.tools(servers, route.kubeconfig)
			interleave(e.rounds, len(tools), func(i int, counts bool) {
				r := release{chart: c, namespace: e.uniqueName(c.name)}
				e.awaitQuiet()
				tools[i].install(r)
				times[i].add(counts, timeOf(func() { tools[i].status(r) }))
				tools[0].uninstall(r)
			})
			row("%s | %s | %s | %s", c.name, route.name, times, atLeast(times.speedup(), status.goal(route, c)))
			comparisons = append(comparisons, times.comparison(c.name+", "+route.name))
		}
	}
	e.printComparisons(title, comparisons)
	e.profileStarting(e.register(servers[0], e.cluster.Kubeconfig))
}

func (e *env) profileStarting(k kdumgr) {
	table("Processor time during such a Status on the local route, in ms", slices.Concat([]string{"Chart", "Elapsed"}, programs[:])...)
	var profiling sync.WaitGroup
	defer profiling.Wait()
	for _, c := range []chart{e.podinfo, e.free5gc} {
		if c.name == e.free5gc.name {
			profiling.Go(func() { e.saveProfile(k.Server, "starting-cpu", "profile?seconds=20") })
		}
		var elapsed time.Duration
		var used usage
		for range 2 * e.rounds {
			r := release{chart: c, namespace: e.uniqueName(c.name)}
			e.awaitQuiet()
			k.install(r)
			used.add(k.Server, func() { elapsed += timeOf(func() { k.status(r) }) })
			k.uninstall(r)
		}
		row("%s | %s | %s", c.name, millis(elapsed/time.Duration(2*e.rounds)), used.each(2*e.rounds))
	}
}
