package main

import (
	"fmt"
	"sync"
	"time"

	"github.com/kdumgr/kdumgr/test/sandbox"
)

// concurrency is how many calls run at once in the parts that put the server under load.
const concurrency = 32

// throughputRounds is how often --compare measures each build at most. Helm takes minutes, and is measured once.
const throughputRounds = 3

// throughput gives each measurement a new cluster, and runs nothing else meanwhile.
func (e *env) throughput() {
	builds, rounds := len(e.builds()), 1
	if builds > 1 {
		rounds = min(e.rounds, throughputRounds)
	}
	times, peaks, used := e.newResults(), make([]float64, builds), make([]usage, builds)
	for round := range rounds {
		for turn := range builds {
			i := (round + turn) % builds
			server := e.startBuild(e.builds()[i], "throughput")
			installAll := e.prepareInstalls(e.register(server, e.cluster.Kubeconfig))
			var profiling sync.WaitGroup
			if i == 0 {
				profiling.Go(func() { e.saveLoadProfiles(server) })
			}
			measure := func() { times[i].add(true, installAll()) }
			peaks[i] = max(peaks[i], peakMemory(server, func() { used[i].add(server, measure) }))
			profiling.Wait()
			e.reopen()
		}
	}
	times[builds].add(true, e.prepareInstalls(e.helms(e.cluster.Kubeconfig)[0])())
	e.reopen()
	times[builds+1].add(true, e.prepareInstalls(e.helms(e.cluster.Kubeconfig)[1])())

	title := fmt.Sprintf("%d installs of podinfo with no pods, %d at a time", e.installs, concurrency)
	table(title, "kdumgr", "Helm 3", "Helm 4", "Ratio", "Goal", "Peak memory", "Goal")
	row("%.1f s | %.1f s | %.1f s | %s | %.0f MiB | %s",
		times[0].median().Seconds(), times.helm3().median().Seconds(), times.helm4().median().Seconds(),
		atLeast(times.speedup(), 4), peaks[0], goalCell("200 MiB", peaks[0] <= 200))
	table("Processor time for each of kdumgr's installs, in ms", programs[:]...)
	row("%s", used[0].each(rounds*e.installs))
	e.printComparisons(title, []comparison{times.comparison("all installs")})
	if builds > 1 {
		table("Peak memory, and processor time per install in ms, for each build",
			append([]string{"Build", "Peak memory"}, programs[:]...)...)
		for i, b := range e.builds() {
			row("%s | %.0f MiB | %s", b.name, peaks[i], used[i].each(rounds*e.installs))
		}
	}
}

// prepareInstalls makes one install to warm the tool's caches. The function that it returns makes the measured installs,
// and returns how long they took.
func (e *env) prepareInstalls(t tool) func() time.Duration {
	install := func(int) { t.install(release{chart: e.podinfo, namespace: e.uniqueName("podinfo"), set: noPods}) }
	install(0)
	e.awaitQuiet()
	return func() time.Duration { return inParallel(e.installs, concurrency, install) }
}

func (e *env) saveLoadProfiles(server *sandbox.Server) {
	e.saveProfile(server, "cpu", "profile?seconds=10")
	e.saveProfile(server, "heap", "heap")
}
