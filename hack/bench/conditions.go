package main

import (
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/store/mongodb"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	healthy  = kdumgrv1.Condition_CONDITION_HEALTHY
	degraded = kdumgrv1.Condition_CONDITION_DEGRADED
	missing  = kdumgrv1.Condition_CONDITION_MISSING
	unknown  = kdumgrv1.Condition_CONDITION_UNKNOWN
)

const copiedClusters = 1000

func copiedClusterID(i int) string { return fmt.Sprintf("copy-%04d", i) }

// fillClusters stores 1,000 copies of a store's only cluster, each with so many copies of the only instance. Every tenth cluster is
// offline. On the others, 50 instances are degraded, 50 are missing and 50 have drifted.
func (e *env) fillClusters(records *store.Store, instancesEach int) {
	clusterModel, instanceModel := must(records.AllClusters(e.ctx))[0], must(records.AllInstances(e.ctx, store.InstanceFilter{}))[0]
	inParallel(copiedClusters, concurrency, func(i int) {
		cluster, id := proto.CloneOf(clusterModel), copiedClusterID(i)
		cluster.Cluster.Id = id
		check(records.CreateCluster(e.ctx, cluster))
		connection := &kdumgrv1.Connection{State: kdumgrv1.ConnectionState_CONNECTION_STATE_ONLINE, CheckTime: timestamppb.Now()}
		if i%10 == 0 {
			connection.State = kdumgrv1.ConnectionState_CONNECTION_STATE_OFFLINE
		}
		check(records.UpdateCheck(e.ctx, kdu.ClusterID(id), func(last *recordv1.ClusterCheck) []*recordv1.Event {
			last.Connection, last.RoundTime = connection, connection.GetCheckTime()
			return nil
		}))
		for j := range instancesEach {
			record := proto.CloneOf(instanceModel)
			record.Instance.ClusterId, record.Instance.Namespace, record.Instance.Observed.Condition = id, fmt.Sprint("copy-", j), healthy
			switch observed := record.Instance.Observed; {
			case j == 0 && i%20 == 1:
				observed.Condition = degraded
			case j == 0 && i%20 == 2:
				observed.Condition = missing
			case j == 0 && i%20 == 3:
				observed.Drifted = true
			}
			check(records.PutInstance(e.ctx, record))
		}
	})
}

func (e *env) conditions() {
	const database, pageSize = "conditions", 50
	onMongo := e.register(e.startServer(database, noMonitoring), e.cluster.Kubeconfig)
	onMongo.install(release{chart: e.podinfo, namespace: e.uniqueName("podinfo"), set: noPods})
	db := must(mongodb.Connect(e.ctx, e.mongo, database))
	defer func() { check(db.Client().Disconnect(e.ctx)) }()
	fill := func(records *store.Store) { e.fillClusters(records, 10) }
	fill(must(store.OpenMongo(e.ctx, db)))
	servers := []kdumgr{e.filledEmbeddedServer(fill), onMongo}
	onBoth := func(rounds int, call func(kdumgr)) (times [2]samples) {
		interleave(rounds, 2, func(i int, counts bool) { times[i].add(counts, timeOf(func() { call(servers[i]) })) })
		return times
	}

	table("ListInstances among 10,000 instances on 1,000 clusters, in ms", "Filter", "Embedded store", "MongoDB",
		"MongoDB's keys examined", "Its instances examined", "Goal")
	for _, filter := range []struct {
		name string
		req  *kdumgrv1.ListInstancesRequest
	}{
		{"none", &kdumgrv1.ListInstancesRequest{}},
		{"degraded, of which there are 50", &kdumgrv1.ListInstancesRequest{Conditions: []kdumgrv1.Condition{degraded}}},
		{"degraded or missing, 100", &kdumgrv1.ListInstancesRequest{Conditions: []kdumgrv1.Condition{degraded, missing}}},
		{"drifted, 50", &kdumgrv1.ListInstancesRequest{Drifted: new(true)}},
		{"healthy, 8,900", &kdumgrv1.ListInstancesRequest{Conditions: []kdumgrv1.Condition{healthy}}},
		{"unknown, 1,000", &kdumgrv1.ListInstancesRequest{Conditions: []kdumgrv1.Condition{unknown}}},
	} {
		filter.req.PageSize = pageSize
		list := func(k kdumgr) {
			expect(len(must(k.ListInstances(e.ctx, filter.req)).GetInstances()) == pageSize, "the page of %s is not full", filter.name)
		}
		times := onBoth(3*e.rounds, list)
		keys, documents := e.examined(db, func() { list(onMongo) })
		row("%s | %s | %s | %d | %d | %s", filter.name, times[0], times[1], keys, documents, goalCell("at most 500", max(keys, documents) <= 500))
	}
	listAll := func(k kdumgr) {
		for req, more := (&kdumgrv1.ListInstancesRequest{PageSize: 1000}), true; more; more = req.GetPageToken() != "" {
			req.PageToken = must(k.ListInstances(e.ctx, req)).GetNextPageToken()
		}
	}
	times := onBoth(3, listAll)
	keys, documents := e.examined(db, func() { listAll(onMongo) })
	row("none, and all pages | %s | %s | %d | %d | ", times[0], times[1], keys, documents)

	table("A scrape of the metrics with those records, in ms", "The totals are", "Embedded store", "MongoDB")
	scrape := func(k kdumgr) {
		expect(must(k.Metric(e.ctx, `kdumgr_instances{condition="unknown"}`)) == 1000, "the metrics have another count")
	}
	var counted [2]samples
	for range 3 {
		// A server reuses its totals for no longer than this.
		time.Sleep(30 * time.Second)
		for i, k := range servers {
			counted[i].add(true, timeOf(func() { scrape(k) }))
		}
	}
	reused := onBoth(e.rounds, scrape)
	row("counted | %s | %s", counted[0], counted[1])
	row("reused | %s | %s", reused[0], reused[1])
}

// examined returns how many index keys and documents of instances MongoDB reads while work runs.
func (e *env) examined(db *mongo.Database, work func()) (keys, documents int) {
	const off, everyQuery = 0, 2
	check(db.RunCommand(e.ctx, bson.M{"profile": everyQuery}).Err())
	work()
	check(db.RunCommand(e.ctx, bson.M{"profile": off}).Err())
	var queries []struct {
		Keys      int `bson:"keysExamined"`
		Documents int `bson:"docsExamined"`
	}
	profile := db.Collection("system.profile")
	check(must(profile.Find(e.ctx, bson.M{"ns": db.Name() + ".instances"})).All(e.ctx, &queries))
	check(profile.Drop(e.ctx))
	for _, query := range queries {
		keys, documents = keys+query.Keys, documents+query.Documents
	}
	return keys, documents
}
