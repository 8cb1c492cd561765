package main

import (
	"fmt"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/store/mongodb"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

const (
	monitoredClusters, instancesOfEach = 1000, 3
	silentClusters                     = monitoredClusters / 10
	// monitorInterval is the server's default.
	monitorInterval = time.Minute
)

func (e *env) monitor() {
	const database, memoryGoal = "monitor", 500
	var outage sandbox.Outage
	proxy, counter := must(e.cluster.NewProxy(outage.Wrap)), e.newCounter()
	defer proxy.Close()
	db := must(mongodb.Connect(e.ctx, e.mongo, database))
	defer func() { check(db.Client().Disconnect(e.ctx)) }()
	registrar := e.startServer(database, noMonitoring)
	reachable := e.installSites(registrar, e.kubeconfig(proxy.URL()), e.kubeconfig(counter.url))
	caller := e.register(registrar, e.cluster.Kubeconfig)
	stop(registrar)
	expect(e.instanceWrites(db) >= monitoredClusters*instancesOfEach, "MongoDB has not counted the installs' writes")
	outage.Reads.Store(true)

	// Rounds load the API server for any other server too, so the calls are timed before and after them. The faster time counts.
	withoutMonitoring := func() [2]samples {
		caller.Server = e.startServer(database, noMonitoring)
		defer stop(caller.Server)
		return e.timeInstallAndStatus(caller, monitorInterval/2)
	}
	before := withoutMonitoring()

	server := e.startServer(database)
	caller.Server = server
	var meanwhile [2]samples
	var first, quiet usage
	var writes, downloads int64
	var peak float64
	longestGap := e.longestGap(must(store.OpenMongo(e.ctx, db)), reachable, func() {
		peak = peakMemory(server, func() {
			first.add(server, func() { time.Sleep(monitorInterval) })
			// The last of the first rounds end.
			time.Sleep(monitorInterval / 4)
			writes, downloads = e.instanceWrites(db), counter.secretReads.Load()
			quiet.add(server, func() {
				var profiling sync.WaitGroup
				defer profiling.Wait()
				profiling.Go(func() { e.saveProfile(server, "monitor-cpu", "profile?seconds=50") })
				time.Sleep(monitorInterval)
			})
			writes, downloads = e.instanceWrites(db)-writes, counter.secretReads.Load()-downloads
			meanwhile = e.timeInstallAndStatus(caller, 2*monitorInterval)
		})
	})
	e.saveProfile(server, "monitor-heap", "heap")
	metric := func(series string) int { return int(must(server.Metric(e.ctx, series))) }
	offline, unknownInstances := metric(`kdumgr_clusters{state="offline"}`), metric(`kdumgr_instances{condition="unknown"}`)
	expect(offline == silentClusters, "%d clusters are offline, and %d are silent", offline, silentClusters)
	unchecked := unknownInstances - silentClusters*instancesOfEach
	stop(server)
	after := withoutMonitoring()

	// A cluster that misses a turn has a gap of two intervals.
	missedNoTurn := longestGap < monitorInterval*3/2 && unchecked == 0
	table("One server monitors 1,000 clusters with 3 instances each, of which 100 are silent",
		"Longest time between two checks", "Reachable instances that are unknown", "Goal", "Peak memory", "Goal",
		"Instance records written in a quiet minute", "Release Secrets downloaded", "Goal")
	row("%.1f s | %d | %s | %.0f MiB | %s | %d | %d | %s", longestGap.Seconds(), unchecked, goalCell("no turn is missed", missedNoTurn),
		peak, goalCell(fmt.Sprint(memoryGoal, " MiB"), peak <= memoryGoal), writes, downloads, goalCell("none", writes+downloads == 0))
	table("Processor time in a minute of monitoring, in ms", append([]string{"Minute"}, programs[:]...)...)
	row("the server's first | %s", first.each(1))
	row("a quiet one | %s", quiet.each(1))
	table("Calls beside that monitoring, in ms", "Call", "Before", "Meanwhile", "After", "Ratio", "Goal")
	for j, v := range verbs[:2] {
		row("%s | %s | %s | %s | %s", v.name, before[j], meanwhile[j], after[j],
			atMost(ratio(meanwhile[j].median(), min(before[j].median(), after[j].median())), 1.5))
	}
}

// installSites registers the clusters, and installs their releases. A tenth of them get each of the two kubeconfigs, and the others
// reach the API server directly. It returns all but the silent ones.
func (e *env) installSites(server *sandbox.Server, silent, counted []byte) []kdu.ClusterID {
	ids := make([]kdu.ClusterID, monitoredClusters)
	inParallel(len(ids), 16, func(i int) {
		kubeconfig := e.cluster.Kubeconfig
		if i < silentClusters {
			kubeconfig = silent
		} else if i < 2*silentClusters {
			kubeconfig = counted
		}
		k := e.register(server, kubeconfig)
		for range instancesOfEach {
			k.install(release{chart: e.podinfo, namespace: e.uniqueName("podinfo"), set: noPods, wait: true})
		}
		ids[i] = kdu.ClusterID(k.cluster)
	})
	return ids[silentClusters:]
}

// timeInstallAndStatus repeats those calls for some time, after a first pair that warms the caches.
func (e *env) timeInstallAndStatus(k kdumgr, duration time.Duration) (times [2]samples) {
	for end, counts := time.Now().Add(duration), false; time.Now().Before(end); counts = true {
		r := release{chart: e.podinfo, namespace: e.uniqueName("podinfo"), set: noPods}
		for j, v := range verbs[:2] {
			times[j].add(counts, e.timed(func() { v.do(k, r) }))
		}
		// The monitored instances must not grow in number.
		k.uninstall(r)
	}
	return times
}

// longestGap returns the longest time that one of the clusters goes without a complete round while work runs.
func (e *env) longestGap(records *store.Store, ids []kdu.ClusterID, work func()) (longest time.Duration) {
	last := map[kdu.ClusterID]time.Time{}
	for _, id := range ids {
		last[id] = time.Now()
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for ended := false; !ended; {
		select {
		case <-done:
			ended = true
		case <-time.After(monitorInterval / 3):
		}
		now, checks := time.Now(), must(records.AllChecks(e.ctx))
		for _, id := range ids {
			if at := checks[id].GetRoundTime().AsTime(); at.After(last[id]) {
				longest, last[id] = max(longest, at.Sub(last[id])), at
			}
			longest = max(longest, now.Sub(last[id]))
		}
	}
	return longest
}

// instanceWrites returns how many writes MongoDB has counted in the collection of instances. A deletion is the update to a
// tombstone. The only removals are the searches for expired tombstones, so they are left out.
func (e *env) instanceWrites(db *mongo.Database) (sum int64) {
	top := must(db.Client().Database("admin").RunCommand(e.ctx, bson.M{"top": 1}).Raw())
	for _, kind := range []string{"insert", "update"} {
		sum += must(top.LookupErr("totals", db.Name()+".instances", kind, "count")).AsInt64()
	}
	return sum
}
