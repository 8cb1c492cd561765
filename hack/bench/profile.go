package main

import (
	"slices"
	"time"
)

// profile shows how much processor time each program uses during a call on the local route.
func (e *env) profile() {
	server := e.startServer("profile")
	k := e.register(server, e.cluster.Kubeconfig)
	table("Processor time during one of kdumgr's local calls, in ms", slices.Concat([]string{"Call", "Chart", "Elapsed"}, programs[:])...)
	for _, c := range []chart{e.podinfo, e.free5gc} {
		// The kernel counts in steps of 10 ms, so this part reports means, over twice as many rounds.
		rounds := 2 * e.rounds
		elapsed, used := make([]time.Duration, len(verbs)), make([]usage, len(verbs))
		interleave(rounds, 1, func(_ int, counts bool) {
			r := release{chart: c, namespace: e.uniqueName(c.name)}
			for j, v := range verbs {
				e.awaitQuiet()
				used[j].add(server, func() {
					began := time.Now()
					v.do(k, r)
					elapsed[j] += time.Since(began)
				})
			}
			if !counts {
				clear(elapsed)
				clear(used)
			}
		})
		for j, v := range verbs {
			row("%s | %s | %s | %s", v.name, c.name, millis(elapsed[j]/time.Duration(rounds)), used[j].each(rounds))
		}
	}
}
