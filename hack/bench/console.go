package main

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/store/mongodb"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// consolePages has each timed page, and a text that shows that the page has the records that it should have.
var consolePages = []struct{ path, shows string }{
	{"/", "/instances/copy-0103/"},
	{"/clusters", "copy-0090"},
	{"/clusters?connection=offline,unauthorized", "copy-0990"},
	{"/clusters?q=copy-0999", "/clusters/copy-0999"},
	{"/instances", "copy-0030"},
	{"/instances?condition=degraded,missing", "copy-0981"},
	{"/instances?condition=unknown", "copy-0300"},
	{"/instances?drifted=yes", "copy-0983"},
	{"/instances?q=copy-0999", "/instances/copy-0999/"},
	{"/fleets", "/fleets/" + releaseName},
	{"/fleets/" + releaseName, "copy-0999"},
	{"/operations", "/clusters/copy-"},
	{"/events", "/clusters/copy-"},
}

func (e *env) console() {
	const database, goal = "console", 300 * time.Millisecond
	// Every copy of the cluster has a kubeconfig that works, so a page that asked a cluster would be counted.
	counter, files := e.newCounter(), must(os.MkdirTemp(e.box.Dir, "files-"))
	kubeconfig := e.kubeconfig(counter.url)
	for i := range copiedClusters {
		dir := filepath.Join(files, copiedClusterID(i), ".kube")
		check(os.MkdirAll(dir, 0o700))
		check(os.WriteFile(filepath.Join(dir, "config"), kubeconfig, 0o600))
	}
	flags := []string{"--http-listen=127.0.0.1:0", "--files=" + files}
	onMongo := e.register(e.startServer(database, append(flags, noMonitoring)...), e.cluster.Kubeconfig)
	onMongo.install(release{chart: e.podinfo, namespace: e.uniqueName("podinfo"), set: noPods})
	db := must(mongodb.Connect(e.ctx, e.mongo, database))
	defer func() { check(db.Client().Disconnect(e.ctx)) }()
	e.fillForConsole(must(store.OpenMongo(e.ctx, db)))
	servers := []kdumgr{e.filledEmbeddedServer(e.fillForConsole, flags...), onMongo}
	for _, k := range servers {
		e.applyWaitingFleet(k)
	}

	table("The console with 1,000 clusters and 3,000 instances, in ms", "Page", "Embedded store", "MongoDB", "Slowest", "Goal", "Size",
		"Requests to clusters")
	for _, page := range consolePages {
		var times [2]samples
		var body string
		before := counter.requests.Load()
		interleave(3*e.rounds, 2, func(i int, counts bool) {
			times[i].add(counts, timeOf(func() { body = servers[i].getPage(page.path) }))
			expect(strings.Contains(body, page.shows), "%s does not show %s", page.path, page.shows)
		})
		slowest, requests := slices.Max(slices.Concat(times[0], times[1])), counter.requests.Load()-before
		row("`%s` | %s | %s | %s | %s | %d kB | %s", page.path, times[0], times[1], millis(slowest),
			goalCell("under "+millis(goal), slowest < goal), len(body)/1000, goalCell(fmt.Sprint(requests), requests == 0))
	}
	before := counter.requests.Load()
	onMongo.getPage("/instances/copy-0001/copy-0/" + releaseName)
	expect(counter.requests.Load() > before, "an instance's own page asks its cluster, but no request was counted")
}

// fillForConsole stores 1,000 clusters with three instances each, and an ended operation and an event for each instance.
func (e *env) fillForConsole(records *store.Store) {
	model, holder := must(records.Operations(e.ctx, store.OperationFilter{}, store.Page{Limit: 1}))[0], records.LeaseHolder("bench", time.Hour)
	e.fillClusters(records, instancesOfEach)
	inParallel(copiedClusters*instancesOfEach, concurrency, func(i int) {
		op := proto.CloneOf(model)
		op.Operation.Id = must(uuid.NewV7()).String()
		op.Operation.ClusterId, op.Operation.Namespace = copiedClusterID(i/instancesOfEach), fmt.Sprint("copy-", i%instancesOfEach)
		check(holder.Accept(e.ctx, op, store.RequestKey(rand.Text())))
		event := &recordv1.Event{Event: kdu.NewEvent(kdu.OperationSucceeded, kdu.Target{}, "install succeeded")}
		event.Event.ClusterId, event.Event.Namespace, event.Event.Name = op.GetOperation().GetClusterId(), op.GetOperation().GetNamespace(), releaseName
		check(holder.End(e.ctx, op, store.FirstEpoch, time.Now().Add(24*time.Hour), event))
	})
	for more := true; more; {
		more = must(records.PublishEvents(e.ctx, 24*time.Hour))
	}
}

// applyWaitingFleet makes a fleet of the 900 copied clusters that are online, whose only wave waits for an approval.
// On a server without monitoring a fleet probes its offline sites itself, and those requests would be counted.
func (e *env) applyWaitingFleet(k kdumgr) {
	var online []string
	for digit := 1; digit <= 9; digit++ {
		online = append(online, fmt.Sprint("copy-*", digit))
	}
	must(k.ApplyFleet(e.ctx, &kdumgrv1.ApplyFleetRequest{
		Name: releaseName, Selector: "!absent", Clusters: online, Namespace: "fleet",
		Chart:   &kdumgrv1.Chart{Source: &kdumgrv1.Chart_Archive{Archive: e.podinfo.archive}},
		Rollout: &kdumgrv1.Rollout{Waves: []*kdumgrv1.Wave{{Name: "all", Approval: true}}},
	}))
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(200 * time.Millisecond) {
		fleet := must(k.GetFleet(e.ctx, &kdumgrv1.GetFleetRequest{Name: releaseName})).GetFleet()
		if fleet.GetState() == kdumgrv1.FleetState_FLEET_STATE_AWAITING_APPROVAL {
			return
		}
		expect(time.Now().Before(deadline), "the fleet does not wait for its approval: %v", fleet)
	}
}

// getPage returns the HTML of one of the console's pages.
func (k kdumgr) getPage(path string) string {
	resp, err := http.Get(k.HTTPURL + path)
	check(err)
	defer func() { check(resp.Body.Close()) }()
	return string(must(io.ReadAll(resp.Body)))
}
