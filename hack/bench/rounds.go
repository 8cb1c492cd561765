package main

import (
	"fmt"
	"time"

	"github.com/kdumgr/kdumgr/internal/store/mongodb"
)

// roundCost is what some rounds of one cluster have used.
type roundCost struct {
	requests, sent, received, downloads, writes float64
}

// eachSince returns the mean cost of the rounds since an earlier reading.
func (c roundCost) eachSince(earlier roundCost, rounds float64) roundCost {
	return roundCost{
		(c.requests - earlier.requests) / rounds, (c.sent - earlier.sent) / rounds, (c.received - earlier.received) / rounds,
		(c.downloads - earlier.downloads) / rounds, (c.writes - earlier.writes) / rounds,
	}
}

func (c roundCost) minus(other roundCost) roundCost { return c.eachSince(other, 1) }

func (c roundCost) String() string {
	return fmt.Sprintf("%.3g | %.2f kB | %.1f kB | %.3g | %.3g", c.requests, c.sent/1000, c.received/1000, c.downloads, c.writes)
}

func (e *env) roundCosts() {
	table("One round of monitoring", "Work", "Round", "Requests", "Sent", "Received", "Reads of whole Secrets", "Instance records written", "Goal")
	firstProbe, probe := e.measureRounds()
	row("the probe of a cluster | a server's first | %s | ", firstProbe)
	row("the probe of a cluster | quiet | %s | ", probe)
	for _, c := range []chart{e.podinfo, e.free5gc} {
		first, quiet := e.measureRounds(c)
		row("an instance of %s | a server's first | %s | ", c.name, first.minus(firstProbe))
		row("an instance of %s | quiet | %s | %s", c.name, quiet.minus(probe), goalCell("none of either", quiet.downloads+quiet.writes == 0))
	}
}

// measureRounds returns the cost of a new server's first round, and of each later one, on a cluster with an instance of each chart.
func (e *env) measureRounds(charts ...chart) (first, quiet roundCost) {
	const interval, quietRounds = 2 * time.Second, 5
	database, counter := e.uniqueName("rounds"), e.newCounter()
	kubeconfig, link := e.link(counter.url, 0)
	k := e.register(e.startServer(database, noMonitoring), kubeconfig)
	for _, c := range charts {
		k.install(release{chart: c, namespace: e.uniqueName(c.name), wait: true})
	}
	stop(k.Server)
	e.awaitQuiet()
	db := must(mongodb.Connect(e.ctx, e.mongo, database))
	defer func() { check(db.Client().Disconnect(e.ctx)) }()
	read := func() roundCost {
		return roundCost{
			float64(counter.requests.Load()), float64(link.Sent.Load()), float64(link.Received.Load()),
			float64(counter.secretReads.Load()), float64(e.instanceWrites(db)),
		}
	}

	atStart := read()
	server := e.startServer(database, "--monitor-interval="+interval.String())
	defer stop(server)
	readAfter := func(rounds float64) roundCost {
		for must(server.Metric(e.ctx, `kdumgr_monitor_rounds_total{outcome="completed"}`)) < rounds {
			time.Sleep(interval / 20)
		}
		return read()
	}
	afterFirst, atEnd := readAfter(1), readAfter(1+quietRounds)
	found := int(must(server.Metric(e.ctx, `kdumgr_instances{condition="healthy"}`)))
	expect(found == len(charts), "%d of %d instances are healthy", found, len(charts))
	return afterFirst.minus(atStart), atEnd.eachSince(afterFirst, quietRounds)
}
