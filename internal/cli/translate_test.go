package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// serverError is an error that the fake server returns to a command, and what the user must read.
type serverError struct{ line, method, reason, field, message, want string }

func (e serverError) check(t *testing.T) {
	f := newFixture(t)
	f.write(map[string]string{
		"site.yaml":  "",
		"stack.yaml": "{name: lab, cluster_id: hub, apps: [{name: nrf}, {name: amf, cluster_id: edge9}, {}]}",
	})
	message := e.message
	if e.field != "" {
		message = e.field + ": " + message
	}
	f.on(e.method, refuse(codes.FailedPrecondition, e.reason, e.field, message))
	require.Equal(t, e.want+" ("+e.reason+")", f.fails(e.line))
}

func TestErrorNamesTheCommandInPlaceOfAnRPC(t *testing.T) {
	for _, test := range []serverError{
		{"upgrade north -c edge1 -n core", "Upgrade", "RELEASE_UNINSTALLED", "", "half gone: call Uninstall again",
			"half gone: run `kdumgr uninstall north -c edge1 -n core` again"},
		{"rollback north -c edge1", "Rollback", "REVISION_NOT_FOUND", "", "none is good. See History, and name a revision",
			"none is good. See `kdumgr history north -c edge1`, and name a revision"},
		{"status north -c edge1 -w", "WatchStatus", "CLUSTER_NOT_FOUND", "", "call InitCluster first",
			"run `kdumgr cluster add edge1 --kubeconfig FILE` first"},
		{"diff north -c edge1", "Upgrade", "CHART_NOT_KEPT", "", "send it with Adopt or Upgrade.",
			"send it with `kdumgr adopt north [CHART] -c edge1` or `kdumgr upgrade north [CHART] -c edge1`."},
		{"template v/amf", "Render", "REPOSITORY_NOT_FOUND", "", "call AddRepository, or use repository_url",
			"run `kdumgr repo add NAME URL`, or use --repo"},
		{"cluster get a;b", "GetCluster", "CLUSTER_NOT_FOUND", "", "call InitCluster", "run `kdumgr cluster add 'a;b' --kubeconfig FILE`"},
		{"stack apply -f stack.yaml", "ApplyStack", "CLUSTER_NOT_FOUND", "apps[1].cluster_id", "call InitCluster",
			"app \"amf\": cluster_id: run `kdumgr cluster add edge9 --kubeconfig FILE`"},
	} {
		t.Run(test.line, test.check)
	}
}

func TestErrorNamesTheFlagInPlaceOfAField(t *testing.T) {
	for _, test := range []serverError{
		{"upgrade a", "Upgrade", "TEMPLATE_ERROR", "", "set options.helm_version to 4", "set --helm-version to 4"},
		{"upgrade a", "Upgrade", "INVALID_OBJECT", "", "set options.apply_method to client-side", "set --apply-method to client-side"},
		{"upgrade a", "Upgrade", "RELEASE_PENDING", "", "wait, or set options.force_unlock", "wait, or use --force-unlock"},
		{"upgrade a", "Upgrade", "STUCK", "", "It stays, as keep_on_failure asks", "It stays, as --atomic=false asks"},
		{"template b", "Render", "SOURCE_UNREACHABLE", "", "send it in credentials.ca", "send it in --ca-file"},
		{"template b", "Render", "INVALID_ARGUMENT", "chart.ref", "use store_path", "the chart's reference: use store:PATH"},
		{"upgrade a", "Upgrade", "INVALID_ARGUMENT", "options.max_history", "-1 is negative", "--history-max: -1 is negative"},
		{"template b", "Render", "INVALID_ARGUMENT", "chart.keyring", "is required with verify", "--keyring is required with --verify"},
		{"template b", "Render", "VERSION_NOT_FOUND", "", "cannot verify: set devel", "cannot verify: use --devel"},
		{"status a -c A", "Status", "INVALID_ARGUMENT", "cluster_id", "bad", "--cluster: bad"},
		{"cluster get A", "GetCluster", "INVALID_ARGUMENT", "cluster_id", "bad", "the cluster's id: bad"},
		{"cluster add a", "InitCluster", "INVALID_ARGUMENT", "server", "bad", "--kube-apiserver: bad"},
		{"heal a", "Heal", "INVALID_ARGUMENT", "restart[1]", "bad", "--restart: bad"},
		{"upgrade a", "Upgrade", "INVALID_ARGUMENT", "post_render.patches[1].patch", "bad", "--post-render: patches[1].patch: bad"},
		{"upgrade a", "Upgrade", "INVALID_ARGUMENT", "registry_credentials[1].server", "bad", "--registry-credentials: [1].server: bad"},
		{"upgrade a --set-file k=site.yaml", "Upgrade", "INVALID_VALUES", "values[0].set_json", "bad", "--set-file: bad"},
		{"upgrade a --set-sensitive k", "Upgrade", "INVALID_VALUES", "values[0].set_literal", "bad", "--set-sensitive: bad"},
		{"upgrade a -f https://u:p@v.test", "Upgrade", "VALUES_NOT_FOUND", "values[0].url", "bad", "--values: bad"},
		{"upgrade a", "Upgrade", "SCHEMA_VIOLATION", "values", "bad", "values: bad"},
		{"status a", "Status", "INVALID_ARGUMENT", "cluster_id", "is required",
			"this command needs a cluster: name the cluster with -c, or in KDUMGR_CLUSTER"},
	} {
		t.Run(test.line+" "+test.field, test.check)
	}
}

func TestErrorAboutAStackKeepsTheFilesKeysAndNamesTheApp(t *testing.T) {
	const apply = "stack apply -f stack.yaml"
	for _, test := range []serverError{
		{apply, "ApplyStack", "INVALID_ARGUMENT", "apps[0]", "set options.force_unlock", `app "nrf": set options.force_unlock`},
		{apply, "ApplyStack", "INVALID_ARGUMENT", "apps[1].depends_on", `bad (in app "amf")`, `app "amf": depends_on: bad`},
		{apply, "ApplyStack", "INVALID_ARGUMENT", "apps[2].name", "is required", "apps[2].name is required"},
		{apply, "ApplyStack", "INVALID_ARGUMENT", "max_parallel", "bad", "max_parallel: bad"},
		{apply + " --max-parallel -1", "ApplyStack", "INVALID_ARGUMENT", "max_parallel", "bad", "--max-parallel: bad"},
	} {
		t.Run(test.line+" "+test.field, test.check)
	}
}

func TestTextFromUsersChartsAndClustersIsNotTranslated(t *testing.T) {
	for reason, message := range map[string]string{
		"TEMPLATE_ERROR":   "a.yaml:3: call Heal, and set options.force_unlock or keep_on_failure",
		"SCHEMA_VIOLATION": "cluster_id is required; options.timeout must be a number",
		"HOOK_FAILED":      "the log ends: request_id unknown, call InstallX or call Rollback",
		"CHART_NOT_FOUND":  `no chart "call Heal \" cluster_id" and no ` + "`with InitCluster`" + ` in v/cluster_id`,
		"KIND_NOT_SERVED":  "the kind Test is unknown. Install its CRD, or wait for the timeout",
	} {
		t.Run(reason, serverError{"upgrade a -c edge1", "Upgrade", reason, "", message, message}.check)
	}
}

func TestResetOfAnUnreachableClusterNamesTheForceFlag(t *testing.T) {
	const message = "no instance was uninstalled (a reset with %s unregisters the cluster anyway)"
	serverError{
		"cluster reset edge1", "ResetCluster", "CLUSTER_UNREACHABLE", "", fmt.Sprintf(message, "force"), fmt.Sprintf(message, "--force"),
	}.check(t)
}

func TestHintSaysWhatToTypeNext(t *testing.T) {
	for _, test := range []struct{ line, method, reason, want string }{
		{"list", "ListInstances", "UNAUTHENTICATED", "KDUMGR_TOKEN"},
		{"list --token-file token", "ListInstances", "UNAUTHENTICATED", ""},
		{"cluster add edge2", "InitCluster", "KUBECONFIG_NOT_FOUND", "--kubeconfig was not given"},
		{"status a -c edge2", "Status", "KUBECONFIG_NOT_FOUND", ""},
		{"status a -c edge1", "Status", "INSTANCE_NOT_FOUND", "use -n"},
		{"status a -c edge1 -n core", "Status", "INSTANCE_NOT_FOUND", ""},
		{"heal a", "Heal", "BUSY", "kdumgr operation watch op7"},
	} {
		t.Run(test.line, func(t *testing.T) {
			f := newFixture(t)
			f.write(map[string]string{"token": "t"})
			info := &errdetails.ErrorInfo{Reason: test.reason, Metadata: map[string]string{"operation_id": "op7"}}
			refusal, err := status.New(codes.Aborted, "no").WithDetails(info)
			require.NoError(t, err)
			f.on(test.method, reply{err: refusal.Err()})
			message, hint, _ := strings.Cut(f.fails(test.line), "\n")
			require.Equal(t, "no ("+test.reason+")", message)
			require.Contains(t, hint, test.want)
			require.Equal(t, test.want == "", hint == "", hint)
		})
	}
}

func TestWarningsAreTranslatedForTheOperationsOwnTarget(t *testing.T) {
	f := newFixture(t)
	f.write(map[string]string{"site.yaml": ""})
	f.on("WatchOperation", respond(`operation {kind: OPERATION_KIND_INSTALL cluster_id: "edge1" namespace: "default" name: "nrf-42"
		warnings: [
			"send the chart with Adopt", "set options.crds to CRD_POLICY_UPGRADE to update it",
			"values[0].yaml: options.timeout is not in the chart", "Pod/a: the label cluster_id is deprecated"]}`))
	_, stderr, err := f.run("install v/nrf -g -f site.yaml --server " + f.address)
	require.NoError(t, err)
	require.Equal(t, ""+
		"warning: send the chart with `kdumgr adopt nrf-42 [CHART] -c edge1 -n default --server='"+f.address+"'`\n"+
		"warning: use --upgrade-crds to update it\n"+
		"warning: site.yaml: options.timeout is not in the chart\n"+
		"warning: Pod/a: the label cluster_id is deprecated\n", stderr)
}

func TestOperationsErrorNamesTheFlagsOfTheCommandThatStartedIt(t *testing.T) {
	f := newFixture(t)
	f.on("GetOperation", respond(`operation {kind: OPERATION_KIND_UPGRADE
		error {reason: "RELEASE_PENDING" message: "set options.force_unlock"}}`))
	require.Contains(t, f.succeeds("operation get op1"), "\nuse --force-unlock\n")
	require.Equal(t, "use --force-unlock (RELEASE_PENDING)", f.fails("operation watch op1"))
	require.Contains(t, f.succeeds("operation get op1 -o json"), `"set options.force_unlock"`)
}

func TestFailedAppsAdviceIsForThatApp(t *testing.T) {
	f := newFixture(t)
	f.on("GetOperation", respond(`operation {kind: OPERATION_KIND_APPLY_STACK cluster_id: "hub" name: "lab"
		error {reason: "APP_FAILED" message: "amf failed: call Heal; smf failed: chart says call Heal. See GetStack"}
		apps: [
			{name: "amf" cluster_id: "edge9" namespace: "lab-amf" error {reason: "OBJECT_FAILED" message: "call Heal"}},
			{name: "smf" error {reason: "TEMPLATE_ERROR" message: "chart says call Heal"}}]}`))
	const heal = "run `kdumgr heal amf -c edge9 -n lab-amf`"
	stdout, _, err := f.run("operation watch op1")
	require.Contains(t, stdout, heal)
	require.EqualError(t, err, "amf failed: "+heal+"; smf failed: chart says call Heal. See `kdumgr stack get lab -c hub` (APP_FAILED)")
}

func TestBadFlagValueSaysWhatTheFlagAccepts(t *testing.T) {
	for line, want := range map[string]string{
		"upgrade a --dry-run=server":  `invalid value "server" for --dry-run: write --dry-run without a value`,
		"upgrade a --wait=watcher":    `invalid value "watcher" for --wait: use true or false`,
		"upgrade a --timeout 300":     `invalid value "300" for --timeout: use a duration with a unit`,
		"scale a --replicas many":     `invalid value "many" for --replicas: use a whole number`,
		"upgrade a -l site":           `invalid value "site" for --labels: use key=value`,
		`upgrade a -f a"b`:            `invalid value "a\"b" for --values: use a list with commas`,
		"operation list --state gone": `invalid value "gone" for --state: use one of pending, running, succeeded, failed, cancelled`,
		"get values":                  "wrong number of arguments (0): the usage is `kdumgr get values NAME`",
	} {
		t.Run(line, func(t *testing.T) { require.Contains(t, newFixture(t).fails(line), want) })
	}
}
