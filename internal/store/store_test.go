package store

import (
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store/mongodb"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// opener opens a test's store. Each call opens the same data again.
type opener func() *Store

func TestBolt(t *testing.T) {
	runConformanceSuite(t, func(t *testing.T) opener {
		path := filepath.Join(t.TempDir(), "new", "kdumgr.db")
		return func() *Store {
			s, err := OpenBolt(path)
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, s.Close()) })
			return s
		}
	})
}

func TestMongo(t *testing.T) {
	uri, err := sandbox.ForTest(t).StartMongo(t.Context(), sandbox.IndexesOnly)
	sandbox.Require(t, err)
	newDatabase := func(t *testing.T) opener {
		db, err := mongodb.Connect(t.Context(), uri, rand.Text())
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, db.Client().Disconnect(context.WithoutCancel(t.Context()))) })
		return func() *Store {
			s, err := OpenMongo(t.Context(), db)
			require.NoError(t, err)
			return s
		}
	}
	runConformanceSuite(t, newDatabase)

	t.Run("building the indexes may take longer than one request", func(t *testing.T) {
		client, err := mongo.Connect(options.Client().ApplyURI(uri).SetTimeout(time.Microsecond))
		require.NoError(t, err)
		defer func() { require.NoError(t, client.Disconnect(t.Context())) }()
		require.Error(t, client.Ping(t.Context(), nil))
		_, err = OpenMongo(t.Context(), client.Database(rand.Text()))
		require.NoError(t, err)
	})

	// --notablescan does not catch a sorted query that scans a whole index.
	t.Run("a filter reads little more than it returns", func(t *testing.T) {
		s := newDatabase(t)()
		for i := range 300 {
			labels := map[string]string{"a": "common", "b": fmt.Sprint(i % 100)}
			require.NoError(t, s.PutInstance(t.Context(), instance("edge1", fmt.Sprint("ns-", i), "amf", labels)))
		}
		db := s.db.(mongoDB).db
		require.NoError(t, db.RunCommand(t.Context(), bson.M{"profile": 2}).Err())
		filter := InstanceFilter{Target: kdu.Target{Cluster: "edge1"}, Labels: map[string]string{"a": "common", "b": "7"}}
		found, err := s.Instances(t.Context(), filter, Page{Limit: 50})
		require.NoError(t, err)
		require.Len(t, found, 3)
		var cost struct {
			Keys int `bson:"keysExamined"`
		}
		require.NoError(t, db.Collection("system.profile").FindOne(t.Context(), bson.M{"command.find": "instances"}).Decode(&cost))
		require.InDelta(t, len(found), cost.Keys, 1)
	})

	t.Run("a list by condition reads little more than it returns", func(t *testing.T) {
		s := newDatabase(t)()
		for i := range 300 {
			rec := instance(fmt.Sprint("edge", i/3), "core", fmt.Sprint("nf-", i), nil)
			rec.Instance.Observed = &kdumgrv1.Observed{Condition: kdumgrv1.Condition_CONDITION_HEALTHY}
			if i%100 == 99 {
				rec.Instance.Observed.Condition = kdumgrv1.Condition_CONDITION_DEGRADED
			}
			require.NoError(t, s.PutInstance(t.Context(), rec))
		}
		db := s.db.(mongoDB).db
		require.NoError(t, db.RunCommand(t.Context(), bson.M{"profile": 2}).Err())
		filter := InstanceFilter{Conditions: []kdumgrv1.Condition{kdumgrv1.Condition_CONDITION_DEGRADED}, OrClusters: []kdu.ClusterID{"edge7"}}
		found, err := s.Instances(t.Context(), filter, Page{Limit: 50})
		require.NoError(t, err)
		require.Len(t, found, 6)
		var cost struct {
			Documents int `bson:"docsExamined"`
		}
		require.NoError(t, db.Collection("system.profile").FindOne(t.Context(), bson.M{"command.find": "instances"}).Decode(&cost))
		require.Equal(t, len(found), cost.Documents)
	})

	t.Run("the first release cannot claim what it would mishandle", func(t *testing.T) {
		firstReleaseCannotClaimNewerOperations(t, newDatabase(t)())
	})

	t.Run("documents are readable", func(t *testing.T) {
		s := newDatabase(t)()
		require.NoError(t, s.PutInstance(t.Context(), instance("edge1", "core", "amf", map[string]string{"a.b/c": "d"})))
		filter := bson.M{"tags": "name=amf", "record.instance.name": "amf"}
		raw, err := s.db.(mongoDB).db.Collection("instances").FindOne(t.Context(), filter,
			options.FindOne().SetProjection(bson.M{"writer": false})).Raw()
		require.NoError(t, err)
		text, err := bson.MarshalExtJSON(raw, false, false)
		require.NoError(t, err)
		require.JSONEq(t, `{"_id": "edge1/core/amf", "format": 1,
			"tags": ["name=amf", "namespace=core", "cluster=edge1", "label:a.b/c=d", "state=INSTANCE_STATE_DEPLOYED"],
			"record": {"instance": {"cluster_id": "edge1", "namespace": "core", "name": "amf", "revision": 2147483647,
				"state": "INSTANCE_STATE_DEPLOYED", "labels": {"a.b/c": "d"}}}}`, string(text))
	})
}

// runConformanceSuite runs the tests that every database must pass.
func runConformanceSuite(t *testing.T, newDatabase func(*testing.T) opener) {
	t.Helper()
	for name, test := range map[string]func(*testing.T, opener){
		"records survive reopening":                       recordsSurviveReopening,
		"absent records are not found":                    absentRecordsAreNotFound,
		"filters take text as text":                       filtersTakeTextAsText,
		"pages are stable":                                pagesAreStable,
		"listing all crosses pages":                       listingAllCrossesPages,
		"a target has one active operation":               targetHasOneActiveOperation,
		"an ended operation stays ended":                  endedOperationStaysEnded,
		"a request key is used once":                      requestKeyIsUsedOnce,
		"an expired lease goes to one claimant":           expiredLeaseGoesToOneClaimant,
		"a delayed instance write is refused":             delayedInstanceWriteIsRefused,
		"repositories are kept by scope":                  repositoriesAreKeptByScope,
		"a chart gains readers":                           chartGainsReaders,
		"a chart goes with its last hold":                 chartGoesWithItsLastHold,
		"a read restarts retention but holds nothing":     readRestartsRetentionButHoldsNothing,
		"retention spares the charts in use":              retentionSparesChartsInUse,
		"a chart is not held while it goes":               chartIsNotHeldWhileItGoes,
		"concurrent requests never lose their chart":      concurrentRequestsNeverLoseTheirChart,
		"filters agree with a scan":                       filtersAgreeWithAScan,
		"unknown fields survive a rewrite":                unknownFieldsSurviveARewrite,
		"unknown operations are listed and not claimed":   unknownOperationsAreListedAndNotClaimed,
		"an event outlasts later writes of its record":    eventOutlastsLaterWritesOfItsRecord,
		"each event gets one cursor, with no gap":         eachEventGetsOneCursorWithNoGap,
		"cursors go on after all events have expired":     cursorsGoOnAfterAllEventsHaveExpired,
		"summaries agree with the records":                summariesAgreeWithTheRecords,
		"only the specs that no revision names are swept": onlyUnnamedSpecsAreSwept,
		"a newer format is refused":                       newerFormatIsRefused,
	} {
		t.Run(name, func(t *testing.T) { test(t, newDatabase(t)) })
	}
}

func instance(cluster, namespace, name string, labels map[string]string) *recordv1.Instance {
	return &recordv1.Instance{Instance: &kdumgrv1.Instance{
		ClusterId: cluster, Namespace: namespace, Name: name, Labels: labels,
		Revision: 1<<31 - 1, State: kdumgrv1.InstanceState_INSTANCE_STATE_DEPLOYED,
	}}
}

func operation(id, name string) *recordv1.Operation {
	return &recordv1.Operation{Operation: &kdumgrv1.Operation{
		Id: id, ClusterId: "edge1", Namespace: "core", Name: name,
		Kind: kdumgrv1.OperationKind_OPERATION_KIND_INSTALL, State: kdumgrv1.OperationState_OPERATION_STATE_RUNNING,
	}}
}

func holder(s *Store) *LeaseHolder { return s.LeaseHolder("first", time.Hour) }

func ended(rec *recordv1.Operation) *recordv1.Operation {
	rec.Operation.State, rec.Operation.EndTime = kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED, timestamppb.Now()
	return rec
}

func requireRecord[R any](t *testing.T, want R) func(R, error) {
	t.Helper()
	return func(got R, err error) {
		t.Helper()
		require.NoError(t, err)
		require.Empty(t, cmp.Diff(want, got, protocmp.Transform()))
	}
}

func requireReason(t *testing.T, reason kdu.Reason, err error) {
	t.Helper()
	require.Error(t, err)
	require.Equal(t, reason, kdu.AsError(err).Reason, err)
}

func errOf[T any](_ T, err error) error { return err }

// specialCharacters has what MongoDB could mistake for an operator, extended JSON, a string's end or a regular expression.
const specialCharacters = "$gt {\"$date\":1} \x00 é\n.*"

func recordsSurviveReopening(t *testing.T, open opener) {
	ctx, s := t.Context(), open()
	cluster := &recordv1.Cluster{
		Cluster:       &kdumgrv1.Cluster{Id: "edge1", CreateTime: timestamppb.Now(), Labels: map[string]string{"a.b": specialCharacters}},
		KubeSystemUid: "u",
	}
	amf := instance("edge1", "core", "amf", nil)
	amf.Revisions = []*recordv1.Revision{{Number: 1, SecretUid: "u", Recipe: &recordv1.Recipe{ChartDigest: "sha256:0"}}}
	op := operation("1", "amf")
	var err error
	op.Request, err = anypb.New(&kdumgrv1.InstallRequest{NamespaceLabels: map[string]string{"$oid": specialCharacters}})
	require.NoError(t, err)
	require.NoError(t, s.CreateCluster(ctx, &recordv1.Cluster{Cluster: &kdumgrv1.Cluster{Id: "edge1", Context: "replaced"}}))
	require.NoError(t, s.UpdateCluster(ctx, "edge1", func(stored *recordv1.Cluster) (*recordv1.Cluster, error) {
		require.Equal(t, "replaced", stored.GetCluster().GetContext())
		return cluster, nil
	}))
	require.NoError(t, s.PutInstance(ctx, amf))
	require.NoError(t, holder(s).Accept(ctx, op, ""))
	require.NoError(t, s.Close())

	s = open()
	target := kdu.TargetOf(amf.GetInstance())
	requireRecord(t, cluster)(s.Cluster(ctx, "edge1"))
	requireRecord(t, amf)(s.Instance(ctx, target))
	requireRecord(t, op)(s.Operation(ctx, "1"))
	requireRecord(t, op)(s.ActiveOperation(ctx, target))
}

func absentRecordsAreNotFound(t *testing.T, open opener) {
	ctx, s := t.Context(), open()
	amf := instance("edge1", "core", "amf", nil)
	target := kdu.TargetOf(amf.GetInstance())
	require.NoError(t, s.PutInstance(ctx, amf))
	require.NoError(t, s.DeleteInstance(ctx, target))
	require.NoError(t, s.DeleteInstance(ctx, target))
	requireReason(t, kdu.InstanceNotFound, errOf(s.Instance(ctx, target)))
	requireReason(t, kdu.ClusterNotFound, errOf(s.Cluster(ctx, "edge1")))
	requireReason(t, kdu.OperationNotFound, errOf(s.Operation(ctx, "1")))
	requireReason(t, kdu.OperationNotFound, errOf(s.ActiveOperation(ctx, target)))
	requireRecord(t, []*recordv1.Operation{})(s.Operations(ctx, OperationFilter{}, Page{Limit: 1}))
}

func filtersTakeTextAsText(t *testing.T, open opener) {
	ctx, s := t.Context(), open()
	all := []*recordv1.Instance{
		instance("edge", "core", "amf", map[string]string{"a.b": specialCharacters, "empty": ""}),
		instance("edge", "ran", "amf", map[string]string{"a.b": "x"}),
		instance("edge1", "core", "smf", map[string]string{"name": "amf"}),
	}
	for _, rec := range all {
		require.NoError(t, s.PutInstance(ctx, rec))
	}
	for _, c := range []struct {
		filter InstanceFilter
		want   []*recordv1.Instance
	}{
		{InstanceFilter{}, all},
		{InstanceFilter{Target: kdu.Target{Cluster: "edge"}}, all[:2]},
		{InstanceFilter{Target: kdu.Target{Name: "amf"}}, all[:2]},
		{InstanceFilter{Target: kdu.Target{Namespace: "core", Name: "amf"}}, all[:1]},
		{InstanceFilter{Labels: map[string]string{"a.b": specialCharacters}}, all[:1]},
		{InstanceFilter{Labels: map[string]string{"empty": ""}}, all[:1]},
		{InstanceFilter{Labels: map[string]string{"a.b": ".*"}}, all[:0]},
		{InstanceFilter{Labels: map[string]string{"a.b": "x", "empty": ""}}, all[:0]},
		{InstanceFilter{State: kdumgrv1.InstanceState_INSTANCE_STATE_FAILED}, all[:0]},
		{InstanceFilter{Search: Search{"mf"}, Target: kdu.Target{Name: "amf"}}, all[:2]},
		{InstanceFilter{Search: Search{"core/am", "empty="}}, all[:1]},
		{InstanceFilter{Search: Search{"am.*"}}, all[:0]},
	} {
		requireRecord(t, c.want)(s.Instances(ctx, c.filter, Page{Limit: 10}))
	}
}

func pagesAreStable(t *testing.T, open opener) {
	ctx, s := t.Context(), open()
	var clusters []*recordv1.Cluster
	var newestFirst []*recordv1.Operation
	for _, key := range []string{"2", "4", "6"} {
		clusters = append(clusters, &recordv1.Cluster{Cluster: &kdumgrv1.Cluster{Id: key}})
		newestFirst = append([]*recordv1.Operation{operation(key, key)}, newestFirst...)
		require.NoError(t, s.CreateCluster(ctx, clusters[len(clusters)-1]))
		require.NoError(t, holder(s).Accept(ctx, newestFirst[0], ""))
	}
	// An odd key stands for a record that was deleted after the previous page was read.
	for after, want := range map[string][]*recordv1.Cluster{
		"": clusters[:2], "1": clusters[:2], "2": clusters[1:], "5": clusters[2:], "6": {}, "7": {},
	} {
		requireRecord(t, want)(s.Clusters(ctx, ClusterFilter{}, Page{After: after, Limit: 2}))
	}
	notTheFirst := ClusterFilter{IDs: map[kdu.ClusterID]bool{"4": true, "6": true}}
	for after, want := range map[string][]*recordv1.Cluster{"": clusters[1:2], "4": clusters[2:]} {
		requireRecord(t, want)(s.Clusters(ctx, notTheFirst, Page{After: after, Limit: 1}))
	}
	for after, want := range map[string][]*recordv1.Operation{
		"": newestFirst[:2], "7": newestFirst[:2], "6": newestFirst[1:], "3": newestFirst[2:], "2": {}, "1": {},
	} {
		requireRecord(t, want)(s.Operations(ctx, OperationFilter{}, Page{After: after, Limit: 2}))
	}
}

func targetHasOneActiveOperation(t *testing.T, open opener) {
	ctx, s := t.Context(), open()
	var accepted atomic.Int32
	var callers sync.WaitGroup
	for i := range 20 {
		callers.Go(func() {
			if err := holder(s).Accept(ctx, operation(fmt.Sprint(i), "amf"), ""); err == nil {
				accepted.Add(1)
			} else {
				assert.True(t, kdu.Is(err, kdu.Busy), err)
			}
		})
	}
	callers.Wait()
	require.EqualValues(t, 1, accepted.Load())
	require.NoError(t, holder(s).Accept(ctx, operation("other target", "smf"), ""))

	active, err := s.ActiveOperation(ctx, kdu.Target{Cluster: "edge1", Namespace: "core", Name: "amf"})
	require.NoError(t, err)
	require.NoError(t, holder(s).Save(ctx, active, FirstEpoch))
	requireReason(t, kdu.Busy, holder(s).Accept(ctx, operation("next", "amf"), ""))
	require.NoError(t, holder(s).End(ctx, ended(active), FirstEpoch, time.Now().Add(time.Hour)))
	require.NoError(t, holder(s).Accept(ctx, operation("next", "amf"), ""))
	succeeded := OperationFilter{State: kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED}
	requireRecord(t, []*recordv1.Operation{active})(s.Operations(ctx, succeeded, Page{Limit: 9}))
}

func newerFormatIsRefused(t *testing.T, open opener) {
	ctx, s := t.Context(), open()
	sameFormat := document{Key: "same", Format: format, Record: []byte(`{"kube_system_uid": "u", "added": 1}`)}
	newerFormat := document{Key: "newer", Format: format + 1, Record: []byte(`{"kube_system_uid": "u"}`)}
	require.NoError(t, s.db.compareAndSwap(ctx, clusters, sameFormat, ""))
	require.NoError(t, s.db.compareAndSwap(ctx, clusters, newerFormat, ""))
	requireRecord(t, &recordv1.Cluster{KubeSystemUid: "u"})(s.Cluster(ctx, "same"))
	require.ErrorContains(t, errOf(s.Cluster(ctx, "newer")), "run a newer kdumgr")
}
