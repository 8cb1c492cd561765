package store

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

func filtersAgreeWithAScan(t *testing.T, open opener) {
	ctx, s, random := t.Context(), open(), rand.New(rand.NewPCG(1, 1))
	randomTags := func(odds int) []tag {
		return slices.DeleteFunc([]tag{"name=a", "name=ab", "name=b", "name=c"}, func(tag) bool { return random.IntN(odds) != 0 })
	}
	stored := map[string][]tag{}
	for range 80 {
		key := fmt.Sprint(random.IntN(40))
		stored[key] = randomTags(2)
		require.NoError(t, s.put(ctx, instances, key, stored[key], &recordv1.Instance{}))
		if random.IntN(5) == 0 {
			delete(stored, key)
			require.NoError(t, s.update(ctx, instances, key, func(document) (*document, error) { return tombstone(key), nil }))
		}
	}
	for range 200 {
		q := query{Tags: randomTags(3), Descending: random.IntN(2) == 0}
		q.Limit, q.After = 1+random.IntN(10), []string{"", fmt.Sprint(random.IntN(50))}[random.IntN(2)]
		q.Until = []string{"", fmt.Sprint(random.IntN(50))}[random.IntN(2)]
		for range random.IntN(3) {
			q.AnyOf = append(q.AnyOf, randomTags(2))
		}
		var want, got []string
		for key, has := range stored {
			beyond := q.After == "" || q.Descending && key < q.After || !q.Descending && key > q.After
			within := q.Until == "" || q.Descending && key > q.Until || !q.Descending && key < q.Until
			missesGroup := slices.ContainsFunc(q.AnyOf, func(group tags) bool {
				return !slices.ContainsFunc(group, func(wanted tag) bool { return slices.Contains(has, wanted) })
			})
			if beyond && within && !missesGroup && !slices.ContainsFunc(q.Tags, func(wanted tag) bool { return !slices.Contains(has, wanted) }) {
				want = append(want, key)
			}
		}
		slices.Sort(want)
		if q.Descending {
			slices.Reverse(want)
		}
		docs, err := s.db.find(ctx, instances, q)
		require.NoError(t, err)
		for _, doc := range docs {
			got = append(got, doc.Key)
		}
		require.Equal(t, want[:min(len(want), q.Limit)], got, "%+v", q)
	}
}

// editBolt changes the file without kdumgr's indexes, as the first release does.
func editBolt(t *testing.T, path string, edit func(*bbolt.Tx) error) {
	t.Helper()
	db, err := bbolt.Open(path, 0o600, nil)
	require.NoError(t, err)
	require.NoError(t, db.Update(edit))
	require.NoError(t, db.Close())
}

func TestIndexesAreRebuiltAfterTheFirstReleaseHasUsedTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "kdumgr.db")
	s, err := OpenBolt(path)
	require.NoError(t, err)
	require.NoError(t, s.PutInstance(t.Context(), instance("edge1", "core", "amf", nil)))
	smf := instance("edge1", "core", "smf", nil)
	doc, err := s.instanceDocument(smf)
	require.NoError(t, err)
	require.NoError(t, s.Close())
	editBolt(t, path, func(tx *bbolt.Tx) error {
		value, err := json.Marshal(doc)
		require.NoError(t, err)
		require.NoError(t, tx.Bucket([]byte(instances)).Delete([]byte("edge1/core/amf")))
		return tx.Bucket([]byte(instances)).Put([]byte(doc.Key), value)
	})

	s, err = OpenBolt(path)
	require.NoError(t, err)
	defer func() { require.NoError(t, s.Close()) }()
	requireRecord(t, []*recordv1.Instance{smf})(s.AllInstances(t.Context(), InstanceFilter{Target: kdu.Target{Cluster: "edge1"}}))
}

// The ended operation's document is made unreadable, so any scan would fail.
func TestEmbeddedStoreReadsNoRecordThatItIsNotAskedFor(t *testing.T) {
	ctx := t.Context()
	s, err := OpenBolt(filepath.Join(t.TempDir(), "kdumgr.db"))
	require.NoError(t, err)
	defer func() { require.NoError(t, s.Close()) }()
	h, active := holder(s), operation("2", "smf")
	require.NoError(t, h.Accept(ctx, operation("1", "amf"), ""))
	require.NoError(t, h.End(ctx, ended(operation("1", "amf")), FirstEpoch, time.Now().Add(time.Hour)))
	require.NoError(t, h.Accept(ctx, active, ""))
	db := s.db.(*boltDB)
	require.NoError(t, db.update(func(tx *bbolt.Tx) error { return tx.Bucket([]byte(operations)).Put([]byte("1"), []byte("{")) }))
	require.Error(t, errOf(s.AllOperations(ctx, OperationFilter{})))

	requireRecord(t, []*recordv1.Operation{active})(s.ActiveOperations(ctx, kdu.Target{Cluster: "edge1"}))
	requireRecord(t, []*recordv1.Operation{active})(s.AllOperations(ctx, OperationFilter{Target: kdu.Target{Cluster: "edge1", Name: "smf"}}))
	// The rest is what a server does without any call.
	stats := db.db.Stats()
	require.NoError(t, errOf(s.AllOperations(ctx, OperationFilter{NeedsRecovery: true})))
	requireReason(t, kdu.OperationNotFound, errOf(h.Claim(ctx, nil)))
	require.NoError(t, h.Renew(ctx, []kdu.OperationID{"2"}))
	require.NoError(t, s.Expire(ctx))
	require.NoError(t, s.SweepCharts(ctx, 0, nil))
	after := db.db.Stats()
	require.Equal(t, stats.TxStats.GetWrite(), after.TxStats.GetWrite(), "nor does it write")
}
