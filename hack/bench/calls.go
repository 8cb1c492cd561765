package main

import (
	"fmt"
	"os"
	"time"

	"github.com/kdumgr/kdumgr/test/sandbox"
)

// verb is a kind of call. Its goals are ratios against Helm: on the local route, and on the far route for podinfo and for free5gc.
type verb struct {
	name  string
	do    func(tool, release)
	goals [3]float64
}

// verbs are the calls on one release, in their order.
var verbs = []verb{
	{"Install", tool.install, [3]float64{3, 2.5, 4}},
	{"Status", tool.status, [3]float64{10, 5, 25}},
	{"Upgrade", func(t tool, r release) {
		r.set = r.change
		t.upgrade(r)
	}, [3]float64{4, 3, 6}},
	{"Uninstall", tool.uninstall, [3]float64{1.5, 1.5, 1.5}},
}

func (v verb) goal(route route, c chart) float64 {
	switch {
	case route.roundTrip == 0:
		return v.goals[0]
	case c.name == "podinfo":
		return v.goals[1]
	}
	return v.goals[2]
}

// interleave calls turn for each i below count in each round, and begins each round with another i.
// An extra round comes first to warm the caches. In that round counts is false.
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

// requests returns how many requests each verb sends to the cluster with kdumgr, Helm 3 and Helm 4, once their caches are warm.
func (e *env) requests(c chart) [][3]int64 {
	server := e.startServer(e.uniqueName("requests"), noMonitoring)
	defer stop(server)
	counts, counter := make([][3]int64, len(verbs)), e.newCounter()
	for i, t := range e.tools([]*sandbox.Server{server}, e.kubeconfig(counter.url)) {
		for range 2 {
			r := release{chart: c, namespace: e.uniqueName(c.name)}
			for j, v := range verbs {
				e.awaitQuiet()
				counter.requests.Store(0)
				v.do(t, r)
				counts[j][i] = counter.requests.Load()
			}
		}
	}
	return counts
}

func (e *env) calls() {
	const title, coldTitle = "Calls that do not wait", "The first call to a cold cluster"
	servers := e.startServers()
	var bars []bar
	var coldRows []string
	var comparisons, coldComparisons []comparison
	table(title+", in ms", "Call", "Chart", "Link", "kdumgr", "Helm 3", "Helm 4", "Requests", "Ratio", "Goal")
	for _, c := range []chart{e.podinfo, e.free5gc} {
		requests := e.requests(c)
		for _, route := range e.routes() {
			warm, cold := e.timeVerbs(servers, c, route)
			for j, v := range verbs {
				name, cells := fmt.Sprintf("%s, %s, %s", v.name, c.name, route.name),
					fmt.Sprintf("%s | %s | %s", v.name, c.name, route.name)
				helm, n := warm[j].fasterHelm(), requests[j]
				row("%s | %s | %d, %d, %d | %s", cells, warm[j], n[0], n[1], n[2], atLeast(warm[j].speedup(), v.goal(route, c)))
				coldRows = append(coldRows, fmt.Sprintf("%s | %s | %s", cells, cold[j][0], atLeast(ratio(helm, cold[j][0].median()), 1)))
				bars = append(bars, bar{name, warm[j][0].median(), helm})
				comparisons = append(comparisons, warm[j].comparison(name))
				coldComparisons = append(coldComparisons, comparison{name, cold[j], helm})
			}
		}
	}
	table(coldTitle+", in ms, against the same Helm", "Call", "Chart", "Link", "kdumgr", "Ratio", "Goal")
	for _, cells := range coldRows {
		row("%s", cells)
	}
	e.printComparisons(title, comparisons)
	e.printComparisons(coldTitle, coldComparisons)
	if e.plot != "" {
		check(os.WriteFile(e.plot, draw(bars), 0o644))
	}
}

// timeVerbs returns the times of each verb. warm has those of each tool.
// cold has those of each server when the cluster is new to the server.
func (e *env) timeVerbs(servers []*sandbox.Server, c chart, route route) (warm []results, cold [][]samples) {
	for range verbs {
		warm, cold = append(warm, e.newResults()), append(cold, make([]samples, len(servers)))
	}
	tools := e.tools(servers, route.kubeconfig)
	interleave(e.rounds, len(tools)+len(servers), func(i int, counts bool) {
		r := release{chart: c, namespace: e.uniqueName(c.name)}
		for j, v := range verbs {
			if i < len(tools) {
				warm[j][i].add(counts, e.timed(func() { v.do(tools[i], r) }))
				continue
			}
			// Under a new cluster id, the server has no connection to the cluster and nothing in its caches.
			server := i - len(tools)
			unused := e.register(servers[server], route.kubeconfig)
			cold[j][server].add(counts, e.timed(func() { v.do(unused, r) }))
		}
	})
	return warm, cold
}
