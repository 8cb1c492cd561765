package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
)

const fleetFile = `name: upf                       # global; a fleet lives on no cluster
release_name: upf
namespace: upf
selector: tier=edge
clusters: [edge-*]
chart: vendor/upf:1.1.0
adopt: true
values:
  - file: common.yaml
overrides:
  - {selector: region=north, values: [{file: north.yaml}]}
  - {cluster_ids: [s07], values: [{set: mtu=1400}]}
label_values:
  n3.address: n3
rollout:
  waves:
    - {name: canary, selector: canary=true, soak: 30m, test: true}
    - {name: regions, group_by: region, order: [north, south], max_parallel: 5, soak: 1h, approval: true}
  max_failures: 1
  on_failure: FAILURE_POLICY_HALT
  max_offline_percent: 20
  window: {days: [TUE, WED], start: "01:00", duration: 4h, time_zone: UTC, time_zone_label: tz}
heal_drift: false
`

func newFleetFileFixture(t *testing.T, file string) *fixture {
	t.Helper()
	f := newFixture(t)
	f.write(map[string]string{"lab/fleet.yaml": file, "lab/common.yaml": "a: 1\n", "lab/north.yaml": "a: 2\n"})
	return f
}

func TestFleetFileBecomesTheRequestHoweverItIsSaved(t *testing.T) {
	for name, file := range map[string]string{
		"as it is":                   fleetFile,
		"with an unquoted time":      strings.Replace(fleetFile, `"01:00"`, "01:00", 1),
		"with an enum's word":        strings.Replace(fleetFile, "FAILURE_POLICY_HALT", "halt", 1),
		"with CRLF and a UTF-8 mark": "\ufeff" + strings.ReplaceAll(fleetFile, "\n", "\r\n"),
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleetFileFixture(t, file)
			f.succeeds("fleet apply --async -f lab/fleet.yaml")
			requireMessage(t, `name: "upf" release_name: "upf" namespace: "upf" selector: "tier=edge" clusters: "edge-*"
				chart {ref: "vendor/upf:1.1.0"} adopt: true values {yaml: "a: 1\n"}
				overrides {selector: "region=north" values {yaml: "a: 2\n"}} overrides {cluster_ids: "s07" values {set: "mtu=1400"}}
				label_values {key: "n3.address" value: "n3"}
				rollout {
					waves {name: "canary" selector: "canary=true" soak {seconds: 1800} test: true}
					waves {name: "regions" group_by: "region" order: ["north", "south"] max_parallel: 5 soak {seconds: 3600} approval: true}
					max_failures: 1 on_failure: FAILURE_POLICY_HALT max_offline_percent: 20
					window {days: ["TUE", "WED"] start: "01:00" duration {seconds: 14400} time_zone: "UTC" time_zone_label: "tz"}
				}`, f.firstSent("ApplyFleet", "request_id"))
		})
	}
}

func TestSelectorThatYAMLReadsAsATagIsRefused(t *testing.T) {
	f := newFleetFileFixture(t, "rollout:\n  waves:\n    - selector: !canary\n      name: first\n")
	require.Equal(t, `lab/fleet.yaml: line 3: selector must be in quotes, because it starts with "!"`, f.fails("fleet plan -f lab/fleet.yaml"))
	require.Empty(t, f.requests)
}

func TestFlagsWinOverTheFleetFile(t *testing.T) {
	const file = "{prune: true, description: file, expected_revision: 2, request_id: file}"
	for line, want := range map[string]string{
		"apply --async": `prune: true description: "file" expected_revision: 2 request_id: "file"`,
		"apply --async --prune=false --description flag --expected-revision 3 --request-id flag": `description: "flag" expected_revision: 3 request_id: "flag"`,
		"plan --reveal-secrets": `prune: true description: "file" expected_revision: 2 validate_only: true reveal_secrets: true`,
		"apply --dry-run":       `prune: true description: "file" expected_revision: 2 validate_only: true`,
	} {
		t.Run(line, func(t *testing.T) {
			f := newFixture(t)
			f.stdin = file
			f.succeeds("fleet " + line + " -f -")
			requireMessage(t, want, f.firstSent("ApplyFleet"))
		})
	}
}

func TestServersErrorsNameTheirPlaceInTheFleetFile(t *testing.T) {
	for field, want := range map[string]string{
		"selector":                    "lab/fleet.yaml: line 4: selector: bad",
		"chart.ref":                   "lab/fleet.yaml: line 6: chart.ref: bad",
		"rollout.waves[1].soak":       "lab/fleet.yaml: line 18: rollout.waves[1].soak: bad",
		"rollout.waves[0].order":      "lab/fleet.yaml: line 17: rollout.waves[0].order: bad",
		"rollout.window.days[1]":      "lab/fleet.yaml: line 22: rollout.window.days[1]: bad",
		"overrides[1].values[0].set":  "lab/fleet.yaml: line 12: overrides[1].values[0].set: bad",
		"overrides[0].values[0].yaml": "lab/north.yaml: bad",
		"values[0].yaml":              "lab/common.yaml: bad",
		"description":                 "lab/fleet.yaml: description: bad",
		"expected_revision":           "--expected-revision: bad",
	} {
		t.Run(field, func(t *testing.T) {
			f := newFleetFileFixture(t, fleetFile)
			f.on("ApplyFleet", refuse(codes.InvalidArgument, "INVALID_ARGUMENT", field, field+": bad"))
			require.Equal(t, want+" (INVALID_ARGUMENT)", f.fails("fleet apply -f lab/fleet.yaml --expected-revision 1"))
		})
	}
}

func TestServersWarningsNameTheirPlaceInTheFleetFile(t *testing.T) {
	f := newFleetFileFixture(t, fleetFile)
	f.on("ApplyFleet", respond(`warnings: ["overrides[1] matches no site", "selector: no cluster matches", "the fleet is paused"]`))
	_, stderr, err := f.run("fleet plan -f lab/fleet.yaml -o json")
	require.NoError(t, err)
	require.Equal(t, `warning: lab/fleet.yaml: line 12: overrides[1] matches no site
warning: lab/fleet.yaml: line 4: selector: no cluster matches
warning: the fleet is paused
`, stderr)
}
