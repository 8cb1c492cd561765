package monitor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

var alertsFile = RepoPath("deploy/chart/monitoring/alerts.yaml")

type alertRule struct {
	Alert, Expr         string
	Labels, Annotations map[string]string
}

func alertRules(f *Fixture) map[string]alertRule {
	f.Helper()
	var file struct{ Groups []struct{ Rules []alertRule } }
	require.NoError(f, yaml.Unmarshal([]byte(f.ReadAll(alertsFile)), &file))
	rules := map[string]alertRule{}
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			rules[rule.Alert] = rule
		}
	}
	return rules
}

// alertCase is a history of some series, with a sample each minute, and what one alert does meanwhile.
type alertCase struct {
	// series has the values of each series in promtool's notation: "1x10" is eleven samples of 1, and "_" is none.
	series map[string]string
	// firing and quiet are minutes. summary is the alert's summary at each of the firing ones.
	firing, quiet []int
	summary       string
	// labels are those that the alert takes from its series, if more or fewer than the job.
	labels map[string]string
}

// onReplica adds the labels that Prometheus gives the series of a target.
func onReplica(replica, metric string, labels ...string) string {
	return fmt.Sprintf(`%s{%s}`, metric, strings.Join(append(labels, `job="kdumgr"`, fmt.Sprintf("instance=%q", replica)), ","))
}

// totalCase is a total that is fine until minute 10, too high until minute 60, and then fine again. In minute 50 the reporting replica
// dies, and the other takes over a minute later.
func totalCase(fine, high, waitMinutes int, summary, metric string, labels ...string) alertCase {
	return alertCase{
		series: map[string]string{
			onReplica("a", metric, labels...): fmt.Sprintf("%[1]dx2 %[2]dx1 %[1]dx4 %[2]dx39 stale", fine, high),
			onReplica("b", metric, labels...): fmt.Sprintf("_x51 %dx8 %dx10", high, fine),
		},
		quiet: []int{2, 4, 9, 9 + waitMinutes, 63}, firing: []int{10 + waitMinutes, 50, 51, 59}, summary: fmt.Sprintf(summary, high),
	}
}

func alertCases() map[string][]alertCase {
	const interval, age, expiry = "kdumgr_monitor_interval_seconds", "kdumgr_oldest_check_age_seconds",
		"kdumgr_cluster_credentials_expiry_timestamp_seconds"
	const fortnight = 14 * 86400
	internalError := func(metric string) alertCase {
		return alertCase{
			series: map[string]string{
				onReplica("a", metric, `reason="INTERNAL"`): "_x10 1x29 2x30", onReplica("a", metric, `reason="TIMEOUT"`): "0+1x70",
			},
			quiet: []int{9, 30, 60}, firing: []int{10, 20, 40, 50}, summary: "kdumgr had an internal error.",
		}
	}
	return map[string][]alertCase{
		"KdumgrInstancesDegraded": {totalCase(0, 3, 5, "Degraded instances: %d.", "kdumgr_instances", `condition="degraded"`)},
		"KdumgrInstancesMissing": {
			totalCase(0, 3, 5, "Instances whose release is gone from the cluster: %d.", "kdumgr_instances", `condition="missing"`),
		},
		"KdumgrInstancesDrifted": {totalCase(0, 3, 30, "Instances that differ from their manifest: %d.", "kdumgr_instances_drifted")},
		"KdumgrClustersOffline":  {totalCase(0, 3, 15, "Offline clusters: %d.", "kdumgr_clusters", `state="offline"`)},
		"KdumgrClustersUnauthorized": {
			totalCase(0, 3, 5, "Clusters for which kdumgr has no working credentials: %d.", "kdumgr_clusters", `state="unauthorized"`),
		},
		"KdumgrWebhooksFailing": {totalCase(0, 3, 15, "Subscriptions whose deliveries fail: %d.", "kdumgr_webhook_failing_subscriptions")},
		"KdumgrWebhookBacklog":  {totalCase(1000, 1001, 15, "Events that wait for delivery: %d.", "kdumgr_webhook_backlog_events")},
		"KdumgrCredentialsExpiring": {{
			// One replica learns of the renewal in minute 40.
			series: map[string]string{
				onReplica("a", expiry, `cluster="edge1"`): fmt.Sprintf("%dx60", fortnight+590),
				onReplica("b", expiry, `cluster="edge1"`): fmt.Sprintf("%dx39 %dx20", fortnight+590, 2*fortnight),
				onReplica("a", expiry, `cluster="edge2"`): fmt.Sprintf("%dx60", 2*fortnight),
			},
			quiet: []int{9, 24, 40}, firing: []int{25, 39}, labels: map[string]string{"job": "kdumgr", "cluster": "edge1"},
			summary: "The credentials of cluster edge1 expire within two weeks, or have expired.",
		}},
		"KdumgrDown": {{
			series: map[string]string{onReplica("a", interval): "60x9 stale", onReplica("b", interval): "60x19 stale _x9 60x5"},
			quiet:  []int{19, 24, 30}, firing: []int{25}, labels: map[string]string{}, summary: "Prometheus scrapes no kdumgr server.",
		}},
		"KdumgrTotalsAbsent": {{
			series: map[string]string{
				onReplica("a", interval): "60x30", onReplica("b", interval): "60x30",
				onReplica("a", "kdumgr_instances", `condition="healthy"`): "0x9 stale _x9 0x10",
			},
			quiet: []int{9, 14, 20}, firing: []int{15},
			summary: "No kdumgr server reports the instances and clusters, so their alerts cannot fire.",
		}},
		"KdumgrMonitoringBehind": {
			{
				series: map[string]string{onReplica("a", interval): "0x30", onReplica("b", interval): "60x30", onReplica("a", age): "180x9 240x9 60x10"},
				quiet:  []int{9, 14, 20}, firing: []int{15}, summary: "A cluster has not been checked for 4m 0s, so faults go unnoticed.",
			},
			{series: map[string]string{onReplica("a", interval): "0x30", onReplica("a", age): "0+60x30"}, quiet: []int{30}},
		},
		"KdumgrServerDied": {{
			series: map[string]string{
				onReplica("a", "kdumgr_takeovers_total", `cause="lease_lapsed"`): "0x9 1x30",
				onReplica("a", "kdumgr_takeovers_total", `cause="handed_over"`):  "0+1x40",
			},
			quiet: []int{9, 30}, firing: []int{10, 20}, summary: "A kdumgr server died or lost its leases, and its operations were resumed.",
		}},
		"KdumgrInternalErrors": {
			internalError("kdumgr_calls_total"), internalError("kdumgr_operations_total"), internalError("kdumgr_recovery_failures_total"),
		},
	}
}

// promtoolTest returns the case in the format of `promtool test rules`.
func (c alertCase) promtoolTest(rule alertRule) map[string]any {
	var series, checks []map[string]any
	for name, values := range c.series {
		series = append(series, map[string]any{"series": name, "values": values})
	}
	labels := map[string]string{"job": "kdumgr"}
	if c.labels != nil {
		labels = maps.Clone(c.labels)
	}
	labels["severity"] = cmp.Or(rule.Labels["severity"], "the rule has none")
	alert := map[string]any{
		"exp_labels": labels, "exp_annotations": map[string]string{"summary": c.summary, "description": rule.Annotations["description"]},
	}
	for _, minute := range slices.Concat(c.quiet, c.firing) {
		check := map[string]any{"alertname": rule.Alert, "eval_time": fmt.Sprint(minute, "m")}
		if slices.Contains(c.firing, minute) {
			check["exp_alerts"] = []any{alert}
		}
		checks = append(checks, check)
	}
	return map[string]any{"interval": "1m", "input_series": series, "alert_rule_test": checks}
}

func TestEachAlertFiresAndResolves(t *testing.T) {
	f := NewFixture(t)
	f.MustRun(f.Tool(sandbox.Promtool, "check", "rules", alertsFile))
	cases, manual := alertCases(), f.ReadAll(RepoPath("docs/monitoring.md"))
	rules := alertRules(f)
	require.ElementsMatch(t, slices.Collect(maps.Keys(rules)), slices.Collect(maps.Keys(cases)))
	var tests []map[string]any
	for name, rule := range rules {
		require.Contains(t, manual, "| `"+name+"` | "+rule.Labels["severity"]+" |")
		require.NotEmpty(t, cases[name][0].firing, name)
		require.NotEmpty(t, cases[name][0].quiet, name)
		for _, c := range cases[name] {
			tests = append(tests, c.promtoolTest(rule))
		}
	}
	file, err := yaml.Marshal(map[string]any{"rule_files": []string{"alerts.yaml"}, "tests": tests})
	require.NoError(t, err)
	dir := f.WriteDir(Files{"alerts.yaml": f.ReadAll(alertsFile), "tests.yaml": string(file)})
	require.Contains(t, f.MustRun(f.Tool(sandbox.Promtool, "test", "rules", dir+"/tests.yaml")), "SUCCESS")
}

func TestChartHasTheSameAlertsForThePrometheusOperator(t *testing.T) {
	f := NewFixture(t)
	render := func(template string) (object struct {
		Metadata struct{ Labels map[string]string }
		Spec     map[string]any
	},
	) {
		text := f.HelmOffline("template", "nf", RepoPath("deploy/chart"), "--show-only=templates/"+template, "--set=insecure=true,secrets.mongodb=db",
			"--set=prometheusRule.enabled=true,prometheusRule.labels.release=rules,podMonitor.enabled=true,podMonitor.labels.release=pods")
		require.NoError(t, yaml.Unmarshal([]byte(text), &object))
		return object
	}
	var plain map[string]any
	require.NoError(t, yaml.Unmarshal([]byte(f.ReadAll(alertsFile)), &plain))
	rule, pods := render("prometheusrule.yaml"), render("podmonitor.yaml")
	require.Equal(t, plain, rule.Spec)
	require.Equal(t, []string{"rules", "pods"}, []string{rule.Metadata.Labels["release"], pods.Metadata.Labels["release"]})
	require.Equal(t, render("deployment.yaml").Spec["selector"], pods.Spec["selector"])
}
