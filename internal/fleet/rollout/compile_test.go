package rollout_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// requestWith returns a valid request, merged with fields in protobuf's text format.
func requestWith(t testing.TB, fields string) *kdumgrv1.ApplyFleetRequest {
	t.Helper()
	req, more := &kdumgrv1.ApplyFleetRequest{Name: "upf", Selector: "tier=edge", Clusters: []string{"*"}}, &kdumgrv1.ApplyFleetRequest{}
	require.NoError(t, prototext.Unmarshal([]byte(fields), more))
	proto.Merge(req, more)
	return req
}

func requireRefused(t *testing.T, req *kdumgrv1.ApplyFleetRequest, field, problem string) {
	t.Helper()
	_, err := rollout.Compile(req)
	require.ErrorContains(t, err, problem)
	require.Equal(t, kdu.InvalidArgument, kdu.AsError(err).Reason)
	require.Equal(t, field, kdu.AsError(err).Field)
}

func TestCompileNamesTheFieldAtFault(t *testing.T) {
	const value, hour = `values {set: "a=1"}`, `duration {seconds: 3600}`
	for _, tc := range []struct{ fields, field, problem string }{
		{`selector: " "`, "selector", "is required"},
		{`selector: "tier in edge"`, "selector", "is not a label selector"},
		{`clusters: "edge-["`, "clusters[1]", "invalid pattern"},
		{`overrides {` + value + `}`, "overrides[0]", "needs a selector or cluster_ids"},
		{`overrides {selector: "a=b"}`, "overrides[0].values", "is required"},
		{`overrides {selector: "a in" ` + value + `}`, "overrides[0].selector", "is not a label selector"},
		{`overrides {cluster_ids: ["s1", "s*"] ` + value + `}`, "overrides[0].cluster_ids[1]", "invalid cluster id"},
		{`label_values {key: "a=b" value: "n3"}`, "label_values", "invalid key"},
		{`label_values {key: "a" value: "n 3"}`, "label_values", "invalid label key"},
		{`rollout {max_failures: -1}`, "rollout.max_failures", "is negative"},
		{`rollout {max_offline_percent: 101}`, "rollout.max_offline_percent", "between 0 and 100"},
		{`rollout {on_failure: 9}`, "rollout.on_failure", "9"},
		{`rollout {waves {}}`, "rollout.waves[0].name", "invalid name"},
		{`rollout {waves {name: "a/b"}}`, "rollout.waves[0].name", "invalid name"},
		{`rollout {waves {name: "a" selector: "x"} waves {name: "a"}}`, "rollout.waves[1].name", "an earlier wave"},
		{`rollout {waves {name: "rest" selector: "x"}}`, "rollout.waves[0].name", "all remaining sites"},
		{`rollout {waves {name: "a"} waves {name: "b"}}`, "rollout.waves[1]", "can have no site"},
		{`rollout {waves {name: "a" order: "north"}}`, "rollout.waves[0].order", "needs group_by"},
		{`rollout {waves {name: "a" max_parallel: 501}}`, "rollout.waves[0].max_parallel", "between 1 and 500"},
		{`rollout {waves {name: "a" soak {seconds: -1}}}`, "rollout.waves[0].soak", "is not between"},
		{`rollout {waves {name: "a" group_by: "a b"}}`, "rollout.waves[0].group_by", "invalid label key"},
		{`rollout {waves {name: "a" selector: "a in"}}`, "rollout.waves[0].selector", "is not a label selector"},
		{`rollout {window {days: ["MON", "Tuesday"]}}`, "rollout.window.days[1]", "unknown day"},
		{`rollout {window {start: "24:00"}}`, "rollout.window.start", "not a time of day"},
		{`rollout {window {start: "01:00"}}`, "rollout.window.duration", "is required"},
		{`rollout {window {start: "01:00" duration {}}}`, "rollout.window.duration", "more than 0s"},
		{`rollout {window {start: "01:00" duration {seconds: 604801}}}`, "rollout.window.duration", "at most 168h"},
		{`rollout {window {start: "01:00" ` + hour + ` time_zone: "Berlin"}}`, "rollout.window.time_zone", "unknown time zone"},
		{`rollout {window {start: "01:00" ` + hour + ` time_zone: "Local"}}`, "rollout.window.time_zone", "unknown time zone"},
		{`rollout {window {start: "01:00" ` + hour + ` time_zone_label: "t z"}}`, "rollout.window.time_zone_label", "invalid label key"},
	} {
		t.Run(tc.fields, func(t *testing.T) { requireRefused(t, requestWith(t, tc.fields), tc.field, tc.problem) })
	}
}

func TestCompileLimitsEachList(t *testing.T) {
	type request = kdumgrv1.ApplyFleetRequest
	ids, values := slices.Repeat([]string{"s1"}, 10_001), []*kdumgrv1.ValuesLayer{{}}
	labelValues := map[string]string{}
	for i := range 65 {
		labelValues[fmt.Sprint("key", i)] = "n3"
	}
	for _, tc := range []struct {
		field string
		req   *request
	}{
		{"clusters", &request{Clusters: ids[:1001]}},
		{"overrides", &request{Overrides: make([]*kdumgrv1.Override, 2001)}},
		{"overrides", &request{Overrides: []*kdumgrv1.Override{{ClusterIds: ids, Values: values}}}},
		{"label_values", &request{LabelValues: labelValues}},
		{"rollout.waves", &request{Rollout: &kdumgrv1.Rollout{Waves: make([]*kdumgrv1.Wave, 51)}}},
		{"rollout.waves[0].order", &request{Rollout: &kdumgrv1.Rollout{Waves: []*kdumgrv1.Wave{{Name: "a", GroupBy: "region", Order: ids[:1001]}}}}},
	} {
		t.Run(tc.field, func(t *testing.T) {
			tc.req.Selector = "tier=edge"
			requireRefused(t, tc.req, tc.field, "the limit is")
		})
	}
}
