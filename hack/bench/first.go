package main

// first times kdumgr's slowest case: the server has seen neither the chart nor the cluster.
func (e *env) first() {
	const title = "The first install of a server that has just started"
	table(title+", in ms", "Chart", "Link", "kdumgr", "Helm 3", "Helm 4", "Ratio", "Goal")
	var comparisons []comparison
	builds := e.builds()
	for _, c := range []chart{e.podinfo, e.free5gc} {
		for _, route := range e.routes() {
			times, helms := e.newResults(), e.helms(route.kubeconfig)
			interleave(e.rounds, len(times), func(i int, counts bool) {
				r := release{chart: c, namespace: e.uniqueName(c.name)}
				var t tool
				if i < len(builds) {
					server := e.startBuild(builds[i], e.uniqueName("first"))
					defer stop(server)
					t = e.register(server, route.kubeconfig)
				} else {
					t = helms[i-len(builds)]
				}
				times[i].add(counts, e.timed(func() { t.install(r) }))
				t.uninstall(r)
			})
			row("%s | %s | %s | %s", c.name, route.name, times, atLeast(times.speedup(), 1))
			comparisons = append(comparisons, times.comparison(c.name+", "+route.name))
		}
	}
	e.printComparisons(title, comparisons)
}
