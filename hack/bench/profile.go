package main

import (
	"slices"
	"time"
)

// profile shows which programs have the processors while a local call is under way.
func (l *lab) profile() {
	server := l.startServer("profile")
	k := l.register(server, l.cluster.Kubeconfig)
	table("Processor time during one of kdumgr's local calls, in ms", slices.Concat([]string{"Call", "Chart", "Elapsed"}, programs[:])...)
	for _, c := range []chart{l.podinfo, l.free5gc} {
		// The kernel counts in steps of 10 ms, so this takes means, and more rounds.
		rounds := 2 * l.rounds
		elapsed, used := make([]time.Duration, len(verbs)), make([]usage, len(verbs))
		interleave(rounds, 1, func(_ int, counts bool) {
			r := release{chart: c, namespace: l.fresh(c.name)}
			for j, v := range verbs {
				l.settle()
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
