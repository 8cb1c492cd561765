package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestArgumentsAndFlagsBecomeTheRequest(t *testing.T) {
	for _, test := range []struct{ line, method, want string }{
		{"install north vendor/nrf -c edge1 -n core -l site=a --namespace-labels team=b", "Install",
			`cluster_id: "edge1" namespace: "core" name: "north" chart {ref: "vendor/nrf"}
			labels {key: "site" value: "a"} namespace_labels {key: "team" value: "b"}`},
		{"install vendor/nrf -g", "Install", `chart {ref: "vendor/nrf"}`},
		{"install a b --dry-run --reveal-secrets", "Install", `name: "a" chart {ref: "b"} validate_only: true reveal_secrets: true`},
		{"install a b --post-render post.yaml --registry-credentials logins.yaml", "Install",
			`name: "a" chart {ref: "b"} post_render {labels {key: "site" value: "a"}}
			registry_credentials {secret_name: "pull" password: "hunter2"}`},
		{"upgrade a", "Upgrade", `name: "a"`},
		{"upgrade a b -i --expected-revision 4", "Upgrade", `name: "a" chart {ref: "b"} install_if_absent: true expected_revision: 4`},
		{"upgrade a --reuse-values", "Upgrade", `name: "a" values_policy: VALUES_POLICY_REUSE`},
		{"upgrade a --reuse-values --reset-values", "Upgrade", `name: "a" values_policy: VALUES_POLICY_REPLACE`},
		{"upgrade a --reset-then-reuse-values", "Upgrade", `name: "a"`},
		{"diff a", "Upgrade", `name: "a" validate_only: true`},
		{"uninstall a --keep-history --delete-namespace", "Uninstall", `name: "a" keep_history: true delete_namespace: true`},
		{"rollback a", "Rollback", `name: "a"`},
		{"rollback a 3", "Rollback", `name: "a" revision: 3`},
		{"scale a amf --replicas 0", "Scale", `name: "a" resource: "amf" replicas: 0`},
		{"scale a amf", "GetScale", `name: "a" resource: "amf"`},
		{"heal a --restart Deployment/x,DaemonSet/y", "Heal", `name: "a" restart: ["Deployment/x", "DaemonSet/y"]`},
		{"test a ping dns", "Test", `name: "a" tests: ["ping", "dns"]`},
		{"adopt a b -n core", "Adopt", `namespace: "core" name: "a" chart {ref: "b"}`},
		{"status a --drift", "Status", `name: "a" check_drift: true`},
		{"status a --drift -w", "WatchStatus", `name: "a" check_drift: true heartbeat_interval {seconds: 2}`},
		{"get manifest a --reveal-secrets", "Status", `name: "a" include_manifest: true reveal_secrets: true`},
		{"get values a -a --revision 2 -o json", "GetValues", `name: "a" all: true revision: 2`},
		{"history a -n core", "History", `namespace: "core" name: "a"`},
		{"logs a", "GetLogs", `name: "a" heartbeat_interval {seconds: 2}`},
		{"logs a -fp --tail 0 --pod p --container c", "GetLogs",
			`name: "a" follow: true previous: true tail: 0 pod: "p" container: "c" heartbeat_interval {seconds: 2}`},
		{"ls -n core --state failed --chart nrf", "ListInstances", `namespace: "core" state: INSTANCE_STATE_FAILED chart_name: "nrf"`},
		{"list -n core -A", "ListInstances", ``},
		{"list --condition degraded,missing --condition unknown --drifted", "ListInstances",
			`conditions: [CONDITION_DEGRADED, CONDITION_MISSING, CONDITION_UNKNOWN] drifted: true`},
		{"list --drifted=false", "ListInstances", `drifted: false`},
		{"events", "ListEvents", `page_size: 20 newest_first: true`},
		{"events a -c edge1 -n core --type cluster.*,instance.missing --after 7", "ListEvents",
			`page_size: 1000 cluster_id: "edge1" namespace: "core" name: "a" types: ["cluster.*", "instance.missing"] after_cursor: "7"`},
		{"events --since 1970-01-01T00:01:00Z -m 5", "ListEvents", `page_size: 5 since_time {seconds: 60}`},
		{"subscription add noc https://noc.test --type instance.* -c a,b -c c", "CreateSubscription",
			`name: "noc" url: "https://noc.test" types: "instance.*" cluster_ids: ["a", "b", "c"]`},
		{"subscription delete noc", "DeleteSubscription", `name: "noc"`},
		{"operation list --caller alice --since 1970-01-01T00:01:00Z --until 1970-01-01T00:02:00Z", "ListOperations",
			`page_size: 20 caller: "alice" since_time {seconds: 60} until_time {seconds: 120}`},
		{"cluster connect - --monitor", "ConnectCluster", `kubeconfig: "typed\n" monitor: true`},
		{"template b", "Render", `chart {ref: "b"}`},
		{"template a b -a v1,v2 -s x --no-hooks", "Render",
			`name: "a" chart {ref: "b"} api_versions: ["v1", "v2"] show_only: "x" skip_hooks: true`},
		{"show crds b", "InspectChart", `chart {ref: "b"} include_crds: true`},
		{"show images b --set a=1", "InspectChart", `chart {ref: "b"} values {set: "a=1"}`},
		{"repo add v https://v.test", "AddRepository", `name: "v" url: "https://v.test"`},
		{"repo add v https://v.test --username u --password-stdin --ca-file password.txt", "AddRepository",
			`name: "v" url: "https://v.test" credentials {username: "u" password: "typed" ca: "hunter2"}`},
		{"cluster add edge1 --kubeconfig -", "InitCluster", `cluster_id: "edge1" kubeconfig: "typed\n"`},
		{"cluster add edge1 --kube-context lab --kube-apiserver=", "InitCluster", `cluster_id: "edge1" context: "lab" server: ""`},
		{"cluster label edge1 tier=a=b old-", "LabelCluster", `cluster_id: "edge1" labels {key: "tier" value: "a=b"} remove: "old"`},
		{"cluster list -l a=1 -l b=x/y", "ListClusters", `labels {key: "a" value: "1"} labels {key: "b" value: "x/y"}`},
		{"cluster list -l city=Oslo,Norway", "ListClusters", `labels {key: "city" value: "Oslo,Norway"}`},
		{"cluster list -l a=1,b!=2 -l !c", "ListClusters", `selector: "a=1,b!=2,!c"`},
		{"cluster list -l canary,a=1 -l a=1,b=2,c", "ListClusters", `selector: "canary,a=1,a=1,b=2,c"`},
		{"cluster remove edge1 --force --dry-run", "ResetCluster", `cluster_id: "edge1" force: true validate_only: true`},
		{"operation list a --kind init-cluster", "ListOperations", `name: "a" page_size: 20 kind: OPERATION_KIND_INIT_CLUSTER`},
		{"stack delete onap -c edge1", "DeleteStack", `cluster_id: "edge1" name: "onap"`},
	} {
		t.Run(test.line, func(t *testing.T) {
			f := newFixture(t)
			f.stdin = "typed\n"
			f.write(map[string]string{
				"post.yaml":    "labels: {site: a}",
				"logins.yaml":  "[{secret_name: pull, password_file: password.txt}]",
				"password.txt": "hunter2\r\n",
			})
			f.succeeds(test.line)
			requireMessage(t, test.want, f.firstSent(test.method, "request_id", "async", "options"))
		})
	}
}

func TestHelmsFlagsBecomeOptions(t *testing.T) {
	const defaults = "timeout {seconds: 300} stuck_after {seconds: 120} max_history: 10 "
	for flags, want := range map[string]string{
		"":                           defaults,
		"--wait --atomic":            defaults,
		"--wait=false":               defaults + "skip_wait: true",
		"--atomic=false":             defaults + "keep_on_failure: true",
		"--create-namespace=false":   defaults + "skip_create_namespace: true",
		"--no-hooks --force-unlock":  defaults + "skip_hooks: true force_unlock: true",
		"--upgrade-crds":             defaults + "crds: CRD_POLICY_UPGRADE",
		"--upgrade-crds --skip-crds": defaults + "crds: CRD_POLICY_SKIP",

		"--timeout 1m --stuck-after 0 --history-max 0": "timeout {seconds: 60} stuck_after {} max_history: 0",
	} {
		t.Run(flags, func(t *testing.T) {
			f := newFixture(t)
			f.succeeds("upgrade a " + flags)
			requireMessage(t, want, f.firstSent("Upgrade").(*kdumgrv1.UpgradeRequest).GetOptions())
		})
	}
}

func TestValuesAreSentInHelmsOrderAndSensitiveOnesLast(t *testing.T) {
	f := newFixture(t)
	f.write(map[string]string{"site.yaml": "a: 1", "secret.yaml": "h: 8", "text": "x,\"y\"\n"})
	f.succeeds("template b --set-sensitive i=9 --sensitive-values secret.yaml --set-literal g=7 --set-file f=text " +
		"--set-string e=5 --set d=4 --set-json c=3 -f site.yaml,https://v.test/b.yaml")
	requireMessage(t, `values: [
		{yaml: "a: 1"}, {url: "https://v.test/b.yaml"}, {set_json: "c=3"}, {set: "d=4"}, {set_string: "e=5"},
		{set_json: 'f="x,\\"y\\"\\n"'}, {set_literal: "g=7"}, {yaml: "h: 8" sensitive: true}, {set_literal: "i=9" sensitive: true}
	]`, f.firstSent("Render", "chart"))
}

func TestChartArgumentPicksTheSource(t *testing.T) {
	for arguments, want := range map[string]string{
		"vendor/amf --version 1.x --devel": `ref: "vendor/amf" version: "1.x" devel: true`,
		"oci://r.test/amf:1":               `ref: "oci://r.test/amf:1"`,
		"https://v.test/amf.tgz":           `ref: "https://v.test/amf.tgz"`,
		"sha256:abc":                       `digest: "sha256:abc"`,
		"store:vnf/amf":                    `store_path: "vnf/amf"`,
		"nrf":                              `archive: "packed nrf"`,
		"nrf --repo https://v.test":        `ref: "nrf" repository_url: "https://v.test"`,
		"nrf.tgz":                          `archive: "gzip"`,
		"nrf.tgz --verify --keyring keys":  `archive: "gzip" verify: true keyring: "public" provenance: "signed"`,
	} {
		t.Run(arguments, func(t *testing.T) {
			f := newFixture(t)
			f.write(map[string]string{"nrf/Chart.yaml": "", "nrf.tgz": "gzip", "nrf.tgz.prov": "signed", "keys": "public"})
			f.succeeds("template " + arguments)
			requireMessage(t, want, f.firstSent("Render").(*kdumgrv1.RenderRequest).GetChart())
		})
	}
}

func TestDirectoryWithoutChartYAMLIsSentAsManifests(t *testing.T) {
	f := newFixture(t)
	f.write(map[string]string{
		"plain/a.YAML": "a", "plain/sub/b.json": "b", "plain/notes.txt": "", "plain/old.yaml": "",
		"plain/.helmignore": "old.yaml", "plain/.git/c.yaml": "", "plain/.d.yaml": "",
	})
	_, stderr, err := f.run("template plain")
	require.NoError(t, err)
	requireMessage(t, `chart {files {key: "a.YAML" value: "a"} files {key: "sub/b.json" value: "b"}}`, f.firstSent("Render"))
	require.Regexp(t, `^warning: plain/notes.txt .*\.helmignore.*\n$`, stderr)
}

func TestLargeArchiveIsUploadedAndNamedByItsDigest(t *testing.T) {
	f := newFixture(t)
	archive := strings.Repeat("a", 1<<20) + "b"
	f.write(map[string]string{"large.tgz": archive})
	f.on("UploadChart", respond(`digest: "sha256:abc"`))
	f.succeeds("template large.tgz")
	var uploaded []byte
	for _, req := range f.sent("UploadChart") {
		uploaded = append(uploaded, req.(*kdumgrv1.UploadChartRequest).GetChunk()...)
	}
	require.Equal(t, archive, string(uploaded))
	requireMessage(t, `chart {digest: "sha256:abc"}`, f.firstSent("Render"))
}

func TestTextFilesMayBeUTF16OrStartWithAByteOrderMark(t *testing.T) {
	f := newFixture(t)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("a: é")
	require.NoError(t, err)
	f.write(map[string]string{"wide.yaml": wide, "marked.yaml": "\ufeffb: é"})
	f.succeeds("template b -f wide.yaml -f marked.yaml")
	requireMessage(t, `values: [{yaml: "a: é"}, {yaml: "b: é"}]`, f.firstSent("Render", "chart"))
}

func TestBadInputIsRefusedBeforeAnyCall(t *testing.T) {
	for line, want := range map[string]string{
		"install vendor/nrf":                       "--generate-name",
		"install a vendor/nrf -g":                  "--generate-name",
		"install a ./none":                         "no such file",
		"install a none.tgz":                       "no such file",
		"install a ./docs":                         "docs has neither a Chart.yaml nor manifests",
		"install a b -f latin1.yaml":               "latin1.yaml is neither UTF-8 nor UTF-16",
		"install a b --set-file key":               `--set-file: "key"`,
		"install a b --post-render empty":          "empty is empty",
		"upgrade a --version 2":                    "--version",
		"rollback a last":                          `"last"`,
		"cluster add a --kubeconfig empty":         "empty is empty",
		"cluster label a tier":                     "KEY=VALUE",
		"list --state gone":                        "deployed",
		"list --condition healthy,ill":             "healthy, progressing, degraded, missing, unknown",
		"events --since yesterday":                 "such as 90m",
		"events --since -1h":                       "before now",
		"events --max -1":                          "0 or more",
		"events -f --after 1 --max 5":              "leave out --max",
		"subscription add a b --secret-file empty": "--secret-file: empty is empty",
		"subscription add a b --secret-file=":      "--secret-file: give a file's name",
		"list -o xml":                              "json, yaml or table",
		"list --server-ca empty":                   "--server-ca",
		"list --client-cert empty":                 "--client-key",
		"list --token-file none":                   "no such file",
		"stack aply":                               "aply",
		"template b -f none.yaml -f second":        "none.yaml",
	} {
		t.Run(line, func(t *testing.T) {
			f := newFixture(t)
			f.write(map[string]string{"docs/a.txt": "", "latin1.yaml": "a: \xe9", "empty": ""})
			require.Contains(t, f.fails(line), want)
			require.Empty(t, f.requests)
		})
	}
}

func TestClusterFlagWinsOverTheVariable(t *testing.T) {
	f := newFixture(t)
	t.Setenv("KDUMGR_CLUSTER", "edge1")
	f.succeeds("list")
	f.succeeds("list -c edge2")
	requireMessage(t, `cluster_id: "edge1"`, f.sent("ListInstances")[0])
	requireMessage(t, `cluster_id: "edge2"`, f.sent("ListInstances")[1])
}

func TestTokenFileWinsOverTheVariable(t *testing.T) {
	f := newFixture(t)
	f.write(map[string]string{"token": "from-file\n"})
	f.succeeds("list")
	require.Empty(t, f.authorization)
	t.Setenv("KDUMGR_TOKEN", "from-variable")
	f.succeeds("list")
	require.Equal(t, []string{"Bearer from-variable"}, f.authorization)
	f.succeeds("list --token-file token")
	require.Equal(t, []string{"Bearer from-file"}, f.authorization)
}

func TestShellCompletesNamesFromTheServer(t *testing.T) {
	f := newFixture(t)
	f.on("ListInstances", respond(`instances: [{name: "north"}, {name: "nrf"}]`))
	f.on("ListClusters", respond(`clusters {id: "edge1"}`))
	require.Equal(t, "north\nnrf\n:4\n", f.succeeds("__complete status n"))
	require.Equal(t, "edge1\n:4\n", f.succeeds("__complete status north -c e"))
}
