package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"testing/fstest"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/store/mongodb"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// compareSizes times a call in a small and a large setting by turns, and prints a row.
func (e *env) compareSizes(name string, goal float64, call func(setting int) time.Duration) {
	var times [2]samples
	interleave(3*e.rounds, 2, func(i int, counts bool) { times[i].add(counts, call(i)) })
	row("%s | %s | %s | %s", name, times[0], times[1], atMost(ratio(times[1].median(), times[0].median()), goal))
}

// fill stores count copies of a store's only instance, and for each of them some copies of its last operation. Fifty instances
// have failed, and have the label site=north.
func (e *env) fill(records *store.Store, count, operationsEach int) {
	model := must(records.Instances(e.ctx, store.InstanceFilter{}, store.Page{Limit: 1}))[0]
	ended, holder := must(records.Operations(e.ctx, store.OperationFilter{}, store.Page{Limit: 1}))[0], records.LeaseHolder("bench", time.Hour)
	inParallel(count, concurrency, func(i int) {
		instance, op := proto.CloneOf(model), proto.CloneOf(ended)
		instance.Instance.Namespace, instance.Instance.Labels = fmt.Sprintf("copy-%05d", i),
			map[string]string{"site": "south", "tier": "core"}
		if i%(count/50) == 0 {
			instance.Instance.Labels["site"], instance.Instance.State = "north", kdumgrv1.InstanceState_INSTANCE_STATE_FAILED
		}
		check(records.PutInstance(e.ctx, instance))
		for range operationsEach {
			op.Operation.Id, op.Operation.Namespace = must(uuid.NewV7()).String(), instance.GetInstance().GetNamespace()
			check(holder.Accept(e.ctx, op, store.RequestKey(rand.Text())))
			check(holder.End(e.ctx, op, store.FirstEpoch, time.Now().Add(24*time.Hour)))
		}
	})
}

func (e *env) records() {
	fresh := func() release { return release{chart: e.podinfo, namespace: e.uniqueName("podinfo"), set: noPods} }
	var servers []kdumgr
	for _, count := range []int{100, 10_000} {
		database := e.uniqueName("records")
		server := e.startServer(database, noMonitoring)
		k := e.register(server, e.cluster.Kubeconfig)
		k.install(fresh())
		db := must(mongodb.Connect(e.ctx, e.mongo, database))
		e.fill(must(store.OpenMongo(e.ctx, db)), count, 1)
		check(db.Client().Disconnect(e.ctx))
		servers = append(servers, k)
	}
	table("Recorded instances, in ms", "Call", "With 100", "With 10,000", "Ratio", "Goal")
	for _, filter := range []struct {
		name string
		req  *kdumgrv1.ListInstancesRequest
	}{
		{"by cluster and a rare state", &kdumgrv1.ListInstancesRequest{State: kdumgrv1.InstanceState_INSTANCE_STATE_FAILED}},
		{"by cluster and two labels, one of them rare",
			&kdumgrv1.ListInstancesRequest{Labels: map[string]string{"tier": "core", "site": "north"}}},
	} {
		e.compareSizes("ListInstances, 50 "+filter.name, 1.5, func(i int) time.Duration {
			filter.req.ClusterId, filter.req.PageSize = servers[i].cluster, 50
			return e.timed(func() {
				expect(len(must(servers[i].ListInstances(e.ctx, filter.req)).GetInstances()) == 50, "the page is not full")
			})
		})
	}
	e.compareSizes("Install", 1.5, func(i int) time.Duration { return e.timed(func() { servers[i].install(fresh()) }) })
}

func (e *env) waiting() {
	busy, times := e.register(e.startServer("waiting"), e.cluster.Kubeconfig), make([][3]samples, len(verbs))
	// A busy and an idle server cannot take turns, since the waiting operations' watches would load the API server for both.
	// So the calls are also timed before and after the waiting, and the faster of those two times counts.
	measure := func(setting int) {
		interleave(2*e.rounds, 1, func(_ int, counts bool) {
			r := release{chart: e.podinfo, namespace: e.uniqueName("podinfo")}
			for j, v := range verbs {
				times[j][setting].add(counts, e.timed(func() { v.do(busy, r) }))
			}
		})
	}
	measure(0)
	held := make([]string, 200)
	inParallel(len(held), 4, func(i int) {
		req := busy.installRequest(release{chart: e.podinfo, namespace: e.uniqueName("held"), set: "image.tag=creating", wait: true})
		req.Async, req.Options.Timeout = true, durationpb.New(time.Hour)
		ctx, cancel := context.WithCancel(e.ctx)
		defer cancel()
		held[i] = must(busy.Install(e.ctx, req)).GetOperation().GetId()
		events := must(busy.WatchOperation(ctx, &kdumgrv1.WatchOperationRequest{OperationId: held[i]}))
		for waits := false; !waits; {
			waits = len(must(events.Recv()).GetEvent().GetAwaited()) > 0
		}
	})
	measure(1)
	unfinished := func() int { return int(must(busy.Metric(e.ctx, "kdumgr_operations_unfinished"))) }
	expect(unfinished() == len(held), "the operations have stopped waiting")
	inParallel(len(held), 4, func(i int) {
		must(busy.CancelOperation(e.ctx, &kdumgrv1.CancelOperationRequest{OperationId: held[i]}))
	})
	for unfinished() > 0 {
		time.Sleep(time.Second)
	}
	measure(2)
	table("Other calls while 200 operations wait for pods, in ms", "Call", "Before", "Meanwhile", "After", "Ratio", "Goal")
	for j, v := range verbs {
		before, meanwhile, after := times[j][0], times[j][1], times[j][2]
		row("%s | %s | %s | %s | %s", v.name, before, meanwhile, after,
			atMost(ratio(meanwhile.median(), min(before.median(), after.median())), 2))
	}
}

// manyObjects is a chart of `count` groups of four objects.
var manyObjects = fstest.MapFS{
	"Chart.yaml": {Data: []byte("{apiVersion: v2, name: many, version: 1.0.0}")},
	"templates/all.yaml": {Data: []byte(`{{ range until (int .Values.count) }}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: nf-{{ . }} }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: nf-{{ . }} }, data: {config: {{ repeat 50 "setting " }} }}
---
{apiVersion: v1, kind: Service, metadata: {name: nf-{{ . }} }, spec: {selector: {app: nf-{{ . }} }, ports: [{port: 80}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: nf-{{ . }} }
spec:
  replicas: 0
  selector: {matchLabels: {app: nf-{{ . }} }}
  template:
    metadata: {labels: {app: nf-{{ . }} }}
    spec: {containers: [{name: main, image: nf}]}
{{ end }}`)},
}

func (e *env) size() {
	server, many := e.startServer("size"), chart{archive: must(sandbox.PackChart(manyObjects))}
	k, times := e.register(server, e.cluster.Kubeconfig), make([][2]samples, len(verbs))
	interleave(e.rounds, 2, func(i int, counts bool) {
		r := release{chart: many, namespace: e.uniqueName("many"), set: []string{"count=10", "count=100"}[i]}
		r.change = r.set
		for j, v := range verbs {
			times[j][i].add(counts, e.timed(func() { v.do(k, r) }))
		}
	})
	table("A chart's size, in ms; the upgrade changes nothing", "Call", "40 objects", "400 objects", "Ratio", "Goal")
	for j, v := range verbs {
		row("%s | %s | %s | %s", v.name, times[j][0], times[j][1], atMost(ratio(times[j][1].median(), times[j][0].median()), 12))
	}
	counter := e.newCounter()
	k, r := e.register(server, e.kubeconfig(counter.url)), release{chart: many, namespace: e.uniqueName("many"), set: "count=100"}
	k.install(r)
	before := counter.writes.Load()
	k.upgrade(r)
	writes := counter.writes.Load() - before
	table("Writes to the cluster for 400 objects, beside the release's records", "Install", "Upgrade that changes nothing", "Goal")
	row("%d | %d | %s", before, writes, goalCell("0", writes == 0))
}
