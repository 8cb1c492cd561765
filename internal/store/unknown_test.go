package store

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/seal"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func unknownFieldsSurviveARewrite(t *testing.T, open opener) {
	ctx, s := t.Context(), open()
	keys, err := seal.Parse([]byte(seal.NewKey()))
	require.NoError(t, err)
	s.keys = keys
	amf := instance("edge1", "core", "amf", nil)
	key := kdu.TargetOf(amf.GetInstance()).Key()
	require.NoError(t, s.db.compareAndSwap(ctx, instances, document{
		Key: key, Writer: "newer", Format: format, Tags: []tag{"label:old=1", "future=yes"},
		Record: []byte(`{"monitor": {"checks": 12345678901234567}, "instance": {"name": "amf", "labels": {"old": "1"}, "engine": "HELM_4"}}`),
		Sealed: keys.Seal([]byte(`{"token": "hunter2", "revisions": [{"number": 1, "by": "ada"}, {"number": 2, "by": "bob"}]}`),
			sealLocation(amf, key)),
	}, ""))

	amf.Revisions = []*recordv1.Revision{{Number: 2, SecretUid: "u"}, {Number: 3}}
	require.NoError(t, s.PutInstance(ctx, amf))
	requireRecord(t, amf)(s.Instance(ctx, kdu.TargetOf(amf.GetInstance())))
	doc, err := s.db.get(ctx, instances, key)
	require.NoError(t, err)
	require.JSONEq(t, `{"monitor": {"checks": 12345678901234567}, "instance": {"cluster_id": "edge1", "namespace": "core", "name": "amf",
		"revision": 2147483647, "state": "INSTANCE_STATE_DEPLOYED", "engine": "HELM_4"}}`, string(doc.Record))
	secret, err := keys.Open(doc.Sealed, sealLocation(amf, key))
	require.NoError(t, err)
	require.JSONEq(t, `{"token": "hunter2", "revisions": [{"number": 2, "secret_uid": "u", "by": "bob"}, {"number": 3}]}`, string(secret))
	require.Contains(t, doc.Tags, tag("future=yes"))
	require.NotContains(t, doc.Tags, tag("label:old=1"))
}

func unknownOperationsAreListedAndNotClaimed(t *testing.T, open opener) {
	ctx, s := t.Context(), open()
	const install = `"kind": "OPERATION_KIND_INSTALL"`
	records := []string{
		`"operation": {"id": "ID", "kind": "OPERATION_KIND_ROLL_OUT"}`,
		`"operation": {"id": "ID", ` + install + `}, "request": {"@type": "type.googleapis.com/kdumgr.v1.RollOutRequest", "fleet": "upf"}`,
		`"operation": {"id": "ID", ` + install + `}, "request": {"@type": "type.googleapis.com/kdumgr.v1.InstallRequest", "soak": "1h"}`,
		`"operation": {"id": "ID", ` + install + `}, "journal": {"wave": 2}`,
		`"operation": "ID"`,
		`"operation": {"id": "ID", ` + install + `}`,
	}
	for i, record := range records {
		id := fmt.Sprint(i)
		doc := document{Key: id, Lock: id, Format: format, Record: []byte("{" + strings.Replace(record, `"ID"`, `"`+id+`"`, 1) + "}")}
		doc.Lease = leaseState{Owner: "newer", Epoch: 1}
		require.NoError(t, s.db.accept(ctx, doc, -time.Second))
	}

	listed, err := s.Operations(ctx, OperationFilter{}, Page{Limit: 10})
	require.NoError(t, err)
	require.Len(t, listed, len(records))
	require.Equal(t, "4", listed[1].GetOperation().GetId())
	require.Contains(t, listed[1].GetOperation().GetWarnings()[0], "ask a newer kdumgr")

	h := holder(s)
	var skipped []kdu.OperationID
	h.OnSkip = func(id kdu.OperationID) { skipped = append(skipped, id) }
	claimed, err := h.Claim(ctx, nil)
	require.NoError(t, err)
	require.Equal(t, "5", claimed.Record.GetOperation().GetId())
	requireReason(t, kdu.OperationNotFound, errOf(h.Claim(ctx, nil)))
	require.ElementsMatch(t, []kdu.OperationID{"0", "1", "2", "3", "4"}, skipped)
	doc, err := s.db.get(ctx, operations, "0")
	require.NoError(t, err)
	require.EqualValues(t, 1, doc.Lease.Epoch, "a claim would count as a crash")
}

func TestFirstReleaseIsComparedFieldByField(t *testing.T) {
	request, err := anypb.New(&kdumgrv1.InstallRequest{Options: &kdumgrv1.Options{SkipWait: true}})
	require.NoError(t, err)
	laterRequest, err := anypb.New(&recordv1.ChartHold{})
	require.NoError(t, err)
	require.False(t, needsNewerServer(&recordv1.Operation{Request: request, ChartHold: "ignorable"}))
	require.True(t, needsNewerServer(&recordv1.Operation{Request: laterRequest}))
	require.True(t, needsNewerServer(&recordv1.Operation{Operation: &kdumgrv1.Operation{Kind: 99}}))
	require.True(t, isInFirstRelease((&recordv1.Chart{Readers: []string{"a"}}).ProtoReflect()))
	require.False(t, isInFirstRelease((&recordv1.Chart{HeldReaders: []string{"a"}}).ProtoReflect()))
}

func TestFirstReleaseMayFinishOnlyARevisionOfEngine3ThatIsAppliedClientSide(t *testing.T) {
	deploying := func(helm kdu.HelmVersion, method kdumgrv1.ApplyMethod) *recordv1.Operation {
		instance := &kdumgrv1.Instance{HelmVersion: int32(helm), ApplyMethod: method}
		return &recordv1.Operation{Result: &recordv1.Operation_Instance{Instance: instance}}
	}
	require.False(t, needsNewerServer(deploying(kdu.Helm3, kdumgrv1.ApplyMethod_APPLY_METHOD_CLIENT_SIDE)))
	require.True(t, needsNewerServer(deploying(kdu.Helm4, kdumgrv1.ApplyMethod_APPLY_METHOD_CLIENT_SIDE)))
	require.True(t, needsNewerServer(deploying(kdu.Helm3, kdumgrv1.ApplyMethod_APPLY_METHOD_SERVER_SIDE)))
}

func firstReleaseCannotClaimNewerOperations(t *testing.T, s *Store) {
	ctx, expiring := t.Context(), s.LeaseHolder("first", -time.Second)
	claimableByFirstRelease := func() int64 {
		count, err := s.db.(mongoDB).operations().CountDocuments(ctx,
			bson.M{"lock": bson.M{"$exists": true}, "$expr": bson.M{"$lt": bson.A{"$lease.until", "$$NOW"}}})
		require.NoError(t, err)
		return count
	}
	op := operation("1", "amf")
	op.Operation.Kind, op.ChartHold = kdumgrv1.OperationKind_OPERATION_KIND_APPLY_STACK, "hold"
	var err error
	op.Request, err = anypb.New(&kdumgrv1.ApplyStackRequest{Name: "core"})
	require.NoError(t, err)
	require.NoError(t, expiring.Accept(ctx, op, ""))
	require.Zero(t, claimableByFirstRelease())

	claimed, err := expiring.Claim(ctx, nil)
	requireRecord(t, op)(claimed.Record, err)
	require.NoError(t, expiring.Release(ctx, "1", claimed.Epoch))
	require.Zero(t, claimableByFirstRelease())

	claimed, err = expiring.Claim(ctx, nil)
	require.NoError(t, err)
	op.ChartHold, op.Sequence = "", 1
	require.NoError(t, expiring.Save(ctx, op, claimed.Epoch))
	require.NoError(t, expiring.Renew(ctx, []kdu.OperationID{"1"}))
	require.EqualValues(t, 1, claimableByFirstRelease(), "the operation no longer has anything new")
}
