package cli

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestStackFileBecomesTheRequest(t *testing.T) {
	for name, test := range map[string]struct{ file, want string }{
		"paths start from the file's directory": {
			"apps: [{chart: ./nrf, values: [{file: site.yaml}]}]",
			`apps {chart {archive: "packed lab/nrf"} values {yaml: "a: 1\n"}}`,
		},
		"a chart may be a reference": {"apps: [{chart: vendor/amf:1.2}]", `apps {chart {ref: "vendor/amf:1.2"}}`},
		"a local chart may have more fields": {
			"init: {chart: {path: nrf, dependency_update: true}}",
			`init {chart {archive: "packed lab/nrf" dependency_update: true}}`,
		},
		"text stays as it was written": {
			"init: {env: {MNC: 01, VERSION: 1.10}, values: [{yaml: {mnc: '01', version: 1.10}}]}",
			`init {env {key: "MNC" value: "01"} env {key: "VERSION" value: "1.10"} values {yaml: "{mnc: '01', version: 1.10}\n"}}`,
		},
		"a password's file loses its line break": {
			"registry_credentials: [{password_file: site.yaml}]", `registry_credentials {password: "a: 1"}`,
		},
		"durations, enums and JSON names": {
			"{maxParallel: 2, options: {timeout: 1m30s, crds: upgrade, strict: yes}}",
			`max_parallel: 2 options {timeout {seconds: 90} crds: CRD_POLICY_UPGRADE strict: true}`,
		},
		"an entry's own keys win over merged ones": {
			"apps: [&a {name: a, namespace: upf}, {<<: *a, name: b}]",
			`apps: [{name: "a" namespace: "upf"}, {name: "b" namespace: "upf"}]`,
		},
		"values in place resolve their aliases": {
			"{name: &n upf, init: {values: [{yaml: {owner: *n}}]}}", `name: "upf" init {values {yaml: "{owner: upf}\n"}}`,
		},
		"null leaves a field out":       {"{name: a, init: ~, apps: ~}", `name: "a"`},
		"an empty document may follow":  {"name: a\n---\n", `name: "a"`},
		"an app may repeat what is off": {"apps: [{options: {skip_wait: false}}]", `apps {options {}}`},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.write(map[string]string{"lab/stack.yaml": test.file, "lab/nrf/Chart.yaml": "", "lab/site.yaml": "a: 1\n"})
			f.succeeds("stack apply -f lab/stack.yaml")
			requireMessage(t, test.want, f.firstSent("ApplyStack", "request_id", "async"))
		})
	}
}

func TestStackFileErrorsHaveTheirLine(t *testing.T) {
	for file, want := range map[string]string{
		"name: a\ntitle: b":                              `line 2: unknown key "title".* namespace, init`,
		"name: a\nprune_file: b":                         `line 2: unknown key "prune_file"`,
		"name: a\nname: b":                               `line 2: .*"name" already defined`,
		"name: a\n---\nname: b":                          `only one`,
		"name: a\n---\n---\nname: b":                     `only one`,
		"name:\u00a0a # no-break space\nprune: true":     `yaml: line \d`,
		"\napps: a":                                      `line 2: apps must be a list`,
		"\napps: [a]":                                    `line 2: .*such as name`,
		"\ninit: {env: [a]}":                             `line 2: env must be a map`,
		"\ninit: {env: {A: ~}}":                          `line 2: .*must be a value, or ""`,
		"\nname: [a]":                                    `line 2: name must be a single value`,
		"\nprune: 2":                                     `line 2: prune must be true or false`,
		"\nmax_parallel: 1.5":                            `line 2: max_parallel must be a whole number`,
		"\noptions: {crds: always}":                      `line 2: crds must be one of create, skip, upgrade`,
		"\noptions: {timeout: 60}":                       `line 2: .*"60"`,
		"\ninit: {chart: ''}":                            `line 2: the chart is empty`,
		"\ninit: {chart: {path: a, ref: b}}":             `line 2: .*not both`,
		"\ninit: {chart: ./none}":                        `line 2: .*no such file`,
		"\ninit: {values: [{set: a=1, url: b}]}":         `line 2: url .* set`,
		"\ninit: {values: [{file: 'https://v.test/a'}]}": "line 2: .*`url`",

		"options: {strict: true}\napps: [{options: {strict: false}}]": `line 2: an app cannot turn off the stack's strict`,
	} {
		t.Run(file, func(t *testing.T) {
			f := newFixture(t)
			f.write(map[string]string{"stack.yaml": file})
			require.Regexp(t, `(?s)^stack\.yaml.*`+want, f.fails("stack apply -f stack.yaml"))
			require.Empty(t, f.requests)
		})
	}
}

func TestFlagsWinOverTheStackFileAndTheFileOverTheVariable(t *testing.T) {
	const full = "{name: file, cluster_id: file, namespace: file, prune: true, max_parallel: 3}"
	for _, test := range []struct{ file, flags, want string }{
		{"name: file", "", `name: "file" cluster_id: "variable"`},
		{full, "", `name: "file" cluster_id: "file" namespace: "file" prune: true max_parallel: 3`},
		{full, "flag -c flag -n flag --prune=false --max-parallel 0", `name: "flag" cluster_id: "flag" namespace: "flag"`},
	} {
		t.Run(test.file+test.flags, func(t *testing.T) {
			f := newFixture(t)
			t.Setenv("KDUMGR_CLUSTER", "variable")
			f.stdin = test.file
			f.succeeds("stack apply -f - " + test.flags)
			requireMessage(t, test.want, f.firstSent("ApplyStack", "request_id", "async"))
		})
	}
}
