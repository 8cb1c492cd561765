package store

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func summariesAgreeWithTheRecords(t *testing.T, open opener) {
	s := open()
	var want, got []*kdumgrv1.Instance
	for i, observed := range []*kdumgrv1.Observed{
		nil,
		{Condition: kdumgrv1.Condition_CONDITION_HEALTHY, Drifted: true, CheckTime: timestamppb.Now()},
		{Condition: kdumgrv1.Condition_CONDITION_MISSING},
	} {
		rec := instance(fmt.Sprint("edge", i), "core", "amf", map[string]string{"condition": "x"})
		rec.Instance.Observed, rec.Instance.Fleet = observed, "upf"
		require.NoError(t, s.PutInstance(t.Context(), rec))
		want = append(want, &kdumgrv1.Instance{ClusterId: rec.GetInstance().GetClusterId(), State: rec.GetInstance().GetState(), Observed: observed})
	}
	require.NoError(t, s.DeleteInstance(t.Context(), kdu.Target{Cluster: "edge0", Namespace: "core", Name: "gone"}))
	for summary, err := range s.InstanceSummaries(t.Context()) {
		require.NoError(t, err)
		got = append(got, summary)
	}
	require.Empty(t, cmp.Diff(want, got, protocmp.Transform()))

	require.NoError(t, s.PutInstance(t.Context(), instance("edge0", "core", "plain", nil)))
	got, err := s.ObservedOfFleet(t.Context(), "upf")
	require.NoError(t, err)
	require.Empty(t, cmp.Diff(want, got, protocmp.Transform()))
}
