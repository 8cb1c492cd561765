package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kdumgr/kdumgr/internal/store/mongodb"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// fleetRun is one server with one fleet of podinfo. Each site is a far cluster id with a namespace of its own.
type fleetRun struct {
	*env
	server   *sandbox.Server
	database string
	// namespaces has the namespace of each reachable site.
	namespaces []string
	revision   int
}

// fleetCosts is what one upgrade of all sites has cost.
type fleetCosts struct {
	elapsed    time.Duration
	storeBytes int64
	peak       float64
	used       usage
}

func (e *env) fleet() {
	const memoryGoal = 500
	far, _ := e.link(e.cluster.Config.Host, farRoundTrip)
	small := e.newFleetRun(far, e.installs/10)
	ofSmall := small.measure()
	stop(small.server)

	f := e.newFleetRun(far, e.installs)
	plan := timeOf(f.plan)
	costs := f.measure()
	// The two fleets are read in turns, so that both reads meet the same load on the machine.
	var getSmall, getAll samples
	small.server = e.startServer(small.database)
	for range 20 * e.rounds {
		getSmall, getAll = append(getSmall, timeOf(func() { small.get() })), append(getAll, timeOf(func() { f.get() }))
	}
	stop(small.server)
	second := e.startServer(f.database)
	var ofSecond usage
	var withReplica time.Duration
	ofSecond.add(second, func() { withReplica = f.upgrade() })
	stop(second)
	withOffline := f.upgradeWithSilentSites(e.installs / 10)
	stop(f.server)

	var helms []time.Duration
	for _, t := range e.helms(far) {
		upgrade := func(i int) {
			t.upgrade(release{chart: e.podinfo, namespace: f.namespaces[i], set: fmt.Sprint(noPods, ",ui.message=helm", len(helms))})
		}
		e.awaitQuiet()
		helms = append(helms, inParallel(len(f.namespaces), concurrency, upgrade))
	}

	table(fmt.Sprintf("An upgrade of %d far sites of podinfo with no pods, %d at a time", e.installs, concurrency),
		"kdumgr", "Helm 3", "Helm 4", "Ratio", "Goal", "Peak memory", "Goal", "Plan")
	row("%.1f s | %.1f s | %.1f s | %s | %.0f MiB | %s | %.1f s", costs.elapsed.Seconds(), helms[0].Seconds(), helms[1].Seconds(),
		atLeast(ratio(min(helms[0], helms[1]), costs.elapsed), 4), costs.peak, goalCell(fmt.Sprint(memoryGoal, " MiB"), costs.peak <= memoryGoal), plan.Seconds())
	table("Processor time for each site, in ms", programs[:]...)
	row("%s", costs.used.each(e.installs))
	table("That upgrade in other settings", "Figure", "Base", "Other", "Ratio", "Goal")
	row("time, of a tenth of the sites and of all | %.1f s | %.1f s | %s", ofSmall.elapsed.Seconds(), costs.elapsed.Seconds(),
		atMost(ratio(costs.elapsed, ofSmall.elapsed), 12))
	row("growth of the store, likewise | %d kB | %d kB | %s", ofSmall.storeBytes/1000, costs.storeBytes/1000,
		atMost(float64(costs.storeBytes)/float64(ofSmall.storeBytes), 12))
	row("GetFleet in ms, likewise | %s | %s | %s", getSmall, getAll, atMost(ratio(getAll.median(), getSmall.median()), 1.5))
	row("time, without and with a tenth more sites that are silent | %.1f s | %.1f s | %s", costs.elapsed.Seconds(), withOffline.Seconds(),
		atMost(ratio(withOffline, costs.elapsed), 1.1))
	row("time, without and with a second replica, which used %.1f s of processor time | %.1f s | %.1f s | %.2f× | ",
		ofSecond[0]+ofSecond[1], costs.elapsed.Seconds(), withReplica.Seconds(), ratio(withReplica, costs.elapsed))
}

// newFleetRun registers the sites, and rolls the first revision out.
func (e *env) newFleetRun(kubeconfig []byte, sites int) *fleetRun {
	f := &fleetRun{env: e, database: e.uniqueName("fleet"), namespaces: make([]string, sites)}
	f.server = e.startServer(f.database)
	inParallel(sites, concurrency, func(i int) { f.namespaces[i] = f.addSite(kubeconfig) })
	f.upgrade()
	return f
}

// addSite returns the site's id, which is also its namespace.
func (f *fleetRun) addSite(kubeconfig []byte) string {
	id, config := f.uniqueName("site"), must(clientcmd.Load(kubeconfig))
	config.Contexts[sandbox.Entry].Namespace = id
	must(f.server.InitCluster(f.ctx, &kdumgrv1.InitClusterRequest{
		ClusterId: id, Kubeconfig: string(must(clientcmd.Write(*config))), Labels: map[string]string{"tier": "edge"},
	}))
	return id
}

func (f *fleetRun) nextRequest() *kdumgrv1.ApplyFleetRequest {
	f.revision++
	set := &kdumgrv1.ValuesLayer_Set{Set: fmt.Sprint(noPods, ",ui.message=revision", f.revision)}
	return &kdumgrv1.ApplyFleetRequest{
		Name: releaseName, Selector: "tier=edge", Values: []*kdumgrv1.ValuesLayer{{Source: set}},
		Chart:   &kdumgrv1.Chart{Source: &kdumgrv1.Chart_Archive{Archive: f.podinfo.archive}},
		Rollout: &kdumgrv1.Rollout{Waves: []*kdumgrv1.Wave{{Name: "all", MaxParallel: concurrency}}},
	}
}

func (f *fleetRun) plan() {
	req := f.nextRequest()
	req.ValidateOnly = true
	groups := must(f.server.ApplyFleet(f.ctx, req)).GetPlan().GetGroups()
	expect(len(groups) == 1 && len(groups[0].GetClusterIds()) == len(f.namespaces), "the plan has %d groups", len(groups))
}

func (f *fleetRun) get() *kdumgrv1.Fleet {
	return must(f.server.GetFleet(f.ctx, &kdumgrv1.GetFleetRequest{Name: releaseName})).GetFleet()
}

// upgrade applies the next revision and follows it, as the command line does. It returns how long it took until every reachable site was current.
func (f *fleetRun) upgrade() time.Duration {
	return f.timed(func() {
		fleet := must(f.server.ApplyFleet(f.ctx, f.nextRequest())).GetFleet()
		ctx, cancel := context.WithCancel(f.ctx)
		defer cancel()
		watch := must(f.server.WatchFleet(ctx, &kdumgrv1.WatchFleetRequest{Name: releaseName}))
		for fleet.GetState() == kdumgrv1.FleetState_FLEET_STATE_ROLLING_OUT {
			fleet = must(watch.Recv()).GetFleet()
		}
		expect(int(fleet.GetSitesByState()["SITE_STATE_CURRENT"]) == len(f.namespaces), "the rollout has ended as %v", fleet)
	})
}

func (f *fleetRun) measure() (costs fleetCosts) {
	before := f.storeBytes()
	go f.saveProfile(f.server, fmt.Sprint("fleet-", len(f.namespaces), "-cpu"), fmt.Sprint("profile?seconds=", max(1, len(f.namespaces)/20)))
	costs.peak = peakMemory(f.server, func() { costs.used.add(f.server, func() { costs.elapsed = f.upgrade() }) })
	costs.storeBytes = f.storeBytes() - before
	return costs
}

func (f *fleetRun) storeBytes() int64 {
	db := must(mongodb.Connect(f.ctx, f.mongo, f.database))
	defer func() { check(db.Client().Disconnect(f.ctx)) }()
	var stats struct {
		DataSize float64 `bson:"dataSize"`
	}
	check(db.RunCommand(f.ctx, bson.M{"dbStats": 1}).Decode(&stats))
	return int64(stats.DataSize)
}

// upgradeWithSilentSites adds sites that get the fleet and then stop answering. It upgrades the fleet once monitoring has noticed that.
func (f *fleetRun) upgradeWithSilentSites(count int) time.Duration {
	var outage sandbox.Outage
	proxy := must(f.cluster.NewProxy(outage.Wrap))
	defer proxy.Close()
	inParallel(count, concurrency, func(int) { f.addSite(f.kubeconfig(proxy.URL())) })
	await := func(state kdumgrv1.SiteState, sites int) {
		for deadline := time.Now().Add(5 * monitorInterval); int(f.get().GetSitesByState()[state.String()]) != sites; time.Sleep(time.Second) {
			expect(time.Now().Before(deadline), "%d sites do not become %s", sites, strings.TrimPrefix(state.String(), "SITE_STATE_"))
		}
	}
	await(kdumgrv1.SiteState_SITE_STATE_CURRENT, len(f.namespaces)+count)
	outage.Reads.Store(true)
	await(kdumgrv1.SiteState_SITE_STATE_OFFLINE, count)
	return f.upgrade()
}
