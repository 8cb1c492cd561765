package main

import (
	"errors"
	"syscall"
)

// first times kdumgr at its coldest: the server has seen neither the chart nor the cluster.
func (l *lab) first() {
	table("The first install of a server that has just started, in ms", "Chart", "Link", "kdumgr", "Helm 3", "Helm 4", "Ratio", "Goal")
	for _, c := range []chart{l.podinfo, l.free5gc} {
		for _, w := range l.ways() {
			var times race
			helms := l.helms(w.kubeconfig)
			interleave(l.rounds, len(times), func(i int, counts bool) {
				r := release{chart: c, namespace: l.fresh(c.name)}
				var t tool
				if i == 0 {
					server := l.startServer(l.fresh("first"))
					defer func() { check(errors.Join(server.Signal(syscall.SIGTERM), server.Wait())) }()
					t = l.register(server, w.kubeconfig)
				} else {
					t = helms[i-1]
				}
				times[i].add(counts, l.timed(func() { t.install(r) }))
				t.uninstall(r)
			})
			row("%s | %s | %s | %s | %s | %s", c.name, w.name, times[0], times[1], times[2], atLeast(times.speedup(), 1))
		}
	}
}
