package main

import (
	"fmt"
	"os"
	"time"

	"github.com/kdumgr/kdumgr/test/sandbox"
)

// verb is a call, with its goals: locally, then far for podinfo and for free5gc.
type verb struct {
	name  string
	do    func(tool, release)
	goals [3]float64
}

// verbs are a release's life.
var verbs = []verb{
	{"Install", tool.install, [3]float64{3, 2.5, 4}},
	{"Status", tool.status, [3]float64{10, 5, 25}},
	{"Upgrade", func(t tool, r release) {
		r.set = r.change
		t.upgrade(r)
	}, [3]float64{4, 3, 6}},
	{"Uninstall", tool.uninstall, [3]float64{1.5, 1.5, 1.5}},
}

func (v verb) goal(w way, c chart) float64 {
	switch {
	case w.roundTrip == 0:
		return v.goals[0]
	case c.name == "podinfo":
		return v.goals[1]
	}
	return v.goals[2]
}

// interleave gives each tool a turn in each round, and another the first. One round comes first that does not count.
func interleave(rounds, count int, turn func(i int, counts bool)) {
	for round := range rounds + 1 {
		for i := range count {
			turn((round+i)%count, round > 0)
		}
	}
}

func (s *samples) add(counts bool, took time.Duration) {
	if counts {
		*s = append(*s, took)
	}
}

// requests returns how many each verb makes, by tool, once their caches are warm.
func (l *lab) requests(server *sandbox.Server, c chart) [][3]int64 {
	counts, counter := make([][3]int64, len(verbs)), l.newCounter()
	for i, t := range l.tools(server, l.kubeconfig(counter.url)) {
		for range 2 {
			r := release{chart: c, namespace: l.fresh(c.name)}
			for j, v := range verbs {
				l.settle()
				counter.requests.Store(0)
				v.do(t, r)
				counts[j][i] = counter.requests.Load()
			}
		}
	}
	return counts
}

func (l *lab) calls() {
	server := l.startServer("calls")
	var bars []bar
	var cold []func()
	table("Calls that do not wait, in ms", "Call", "Chart", "Link", "kdumgr", "Helm 3", "Helm 4", "Requests", "Ratio", "Goal")
	for _, c := range []chart{l.podinfo, l.free5gc} {
		requests := l.requests(server, c)
		for _, w := range l.ways() {
			tools, races := l.tools(server, w.kubeconfig), make([]race, len(verbs))
			firsts := make([]samples, len(verbs))
			interleave(l.rounds, len(tools)+1, func(i int, counts bool) {
				r := release{chart: c, namespace: l.fresh(c.name)}
				for j, v := range verbs {
					if i < len(tools) {
						races[j][i].add(counts, l.timed(func() { v.do(tools[i], r) }))
						continue
					}
					// Under a new id the server has no connection to the cluster, and knows nothing of it.
					unused := l.register(server, w.kubeconfig)
					firsts[j].add(counts, l.timed(func() { v.do(unused, r) }))
				}
			})
			for j, v := range verbs {
				r, n := races[j], requests[j]
				row("%s | %s | %s | %s | %s | %s | %d, %d, %d | %s", v.name, c.name, w.name, r[0], r[1], r[2], n[0], n[1], n[2], atLeast(r.speedup(), v.goal(w, c)))
				bars = append(bars, bar{fmt.Sprintf("%s, %s, %s", v.name, c.name, w.name), r[0].median(), r.fasterHelm()})
				cold = append(cold, func() {
					row("%s | %s | %s | %s | %s", v.name, c.name, w.name, firsts[j], atLeast(ratio(r.fasterHelm(), firsts[j].median()), 1))
				})
			}
		}
	}
	table("The first call to a cold cluster, in ms, against the same Helm", "Call", "Chart", "Link", "kdumgr", "Ratio", "Goal")
	for _, show := range cold {
		show()
	}
	if l.plot != "" {
		check(os.WriteFile(l.plot, draw(bars), 0o644))
	}
}
