package cli

import (
	"cmp"
	"regexp"
	"strings"

	"google.golang.org/protobuf/proto"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// commandForRPC has the command that makes each call of the API. A word in braces is filled from the target.
var commandForRPC = map[string]string{
	"InitCluster":    "cluster add {cluster} --kubeconfig FILE",
	"ConnectCluster": "cluster connect FILE",
	"GetCluster":     "cluster get {cluster}",
	"ListClusters":   "cluster list",
	"LabelCluster":   "cluster label {cluster} KEY=VALUE",
	"ListReleases":   "cluster releases {cluster}",
	"ResetCluster":   "cluster reset {cluster}",

	"AddRepository":    "repo add NAME URL -c {cluster}",
	"ListRepositories": "repo list -c {cluster}",
	"UpdateRepository": "repo update -c {cluster}",
	"RemoveRepository": "repo remove NAME -c {cluster}",
	"UploadChart":      "upload CHART",
	"InspectChart":     "show chart CHART",
	"ListCharts":       "repo charts URL",
	"DownloadChart":    "pull REF ARCHIVE",
	"Render":           "template CHART",

	"Install":       "install {instance} CHART -c {cluster} -n {namespace}",
	"Upgrade":       "upgrade {instance} [CHART] -c {cluster} -n {namespace}",
	"Adopt":         "adopt {instance} [CHART] -c {cluster} -n {namespace}",
	"Uninstall":     "uninstall {instance} -c {cluster} -n {namespace}",
	"Rollback":      "rollback {instance} -c {cluster} -n {namespace}",
	"Scale":         "scale {instance} --replicas COUNT -c {cluster} -n {namespace}",
	"GetScale":      "scale {instance} -c {cluster} -n {namespace}",
	"Heal":          "heal {instance} -c {cluster} -n {namespace}",
	"Test":          "test {instance} -c {cluster} -n {namespace}",
	"Status":        "status {instance} -c {cluster} -n {namespace}",
	"WatchStatus":   "status {instance} --watch -c {cluster} -n {namespace}",
	"History":       "history {instance} -c {cluster} -n {namespace}",
	"GetValues":     "get values {instance} -c {cluster} -n {namespace}",
	"GetRelease":    "get hooks {instance} -c {cluster} -n {namespace}",
	"GetLogs":       "logs {instance} -c {cluster} -n {namespace}",
	"ListInstances": "list -c {cluster}",

	"GetOperation":    "operation get {operation}",
	"WatchOperation":  "operation watch {operation}",
	"CancelOperation": "operation cancel {operation}",
	"ListOperations":  "operation list -c {cluster}",

	"ListEvents":         "events -c {cluster}",
	"WatchEvents":        "events --follow -c {cluster}",
	"CreateSubscription": "subscription add NAME URL",
	"ListSubscriptions":  "subscription list",
	"DeleteSubscription": "subscription delete NAME",

	"GetVersion": "version",
	"GetCaller":  "whoami",

	"ApplyStack":  "stack apply {stack} -f FILE -c {cluster}",
	"GetStack":    "stack get {stack} -c {cluster}",
	"DeleteStack": "stack delete {stack} -c {cluster}",
	"ListStacks":  "stack list -c {cluster}",

	"ApplyFleet":         "fleet apply -f FILE",
	"GetFleet":           "fleet status {fleet}",
	"WatchFleet":         "fleet status {fleet} --watch",
	"ListSites":          "fleet status {fleet} --sites",
	"ListFleets":         "fleet list",
	"ApproveWave":        "fleet approve {fleet} {wave} --revision {revision}",
	"PauseFleet":         "fleet pause {fleet}",
	"ResumeFleet":        "fleet resume {fleet}",
	"HoldSite":           "fleet hold {fleet} {cluster}",
	"RollbackFleet":      "fleet rollback {fleet}",
	"ListFleetRevisions": "fleet history {fleet}",
	"DeleteFleet":        "fleet delete {fleet}",
}

// target is what a command acts on. Any part may be unknown, and is then empty.
type target struct {
	cluster, namespace, instance, stack, operation string
	// wave and revision are the fleet's.
	fleet, wave, revision string
}

// targetOf returns what a request or an operation names.
func targetOf(message proto.Message) target {
	var t target
	if named, ok := message.(interface{ GetClusterId() string }); ok {
		t.cluster = named.GetClusterId()
	}
	isFleetRequest := message.ProtoReflect().Descriptor().ParentFile() == kdumgrv1.File_kdumgr_v1_fleet_service_proto
	if named, ok := message.(interface{ GetName() string }); ok && isFleetRequest {
		t.fleet = named.GetName()
		return t
	}
	switch named := message.(type) {
	case *kdumgrv1.ApplyStackRequest:
		t.stack = named.GetName()
	case *kdumgrv1.GetStackRequest:
		t.stack = named.GetName()
	case *kdumgrv1.DeleteStackRequest:
		t.stack = named.GetName()
	case interface {
		GetNamespace() string
		GetName() string
	}:
		t.namespace, t.instance = named.GetNamespace(), named.GetName()
	}
	return t
}

// fill returns a command of commandForRPC for the target. It leaves out a flag whose value is unknown,
// and writes a placeholder, such as NAME, for an unknown argument.
func (t target) fill(command string) string {
	if t.stack != "" && strings.Contains(command, "{instance}") {
		// The command is for one of the stack's apps, which may be on another cluster than the stack.
		t = target{cluster: "CLUSTER", namespace: "NAMESPACE"}
	}
	if t.cluster == "" {
		command = strings.Replace(command, " -c {cluster}", "", 1)
	}
	if t.namespace == "" {
		command = strings.Replace(command, " -n {namespace}", "", 1)
	}
	return strings.NewReplacer(
		"{cluster}", shellWord(cmp.Or(t.cluster, "ID")),
		"{namespace}", shellWord(t.namespace),
		"{instance}", shellWord(cmp.Or(t.instance, "NAME")),
		"{stack}", shellWord(cmp.Or(t.stack, "NAME")),
		"{fleet}", shellWord(cmp.Or(t.fleet, "NAME")),
		"{wave}", shellWord(cmp.Or(t.wave, "WAVE")),
		"{revision}", cmp.Or(t.revision, "NUMBER"),
		"{operation}", shellWord(cmp.Or(t.operation, "ID")),
	).Replace(command)
}

var safeInShell = regexp.MustCompile(`^[\w.:/@-]+$`)

// shellWord quotes text only if a shell would need that.
func shellWord(text string) string {
	if safeInShell.MatchString(text) {
		return text
	}
	return shellQuote(text)
}

// flagUse is a flag, and the value to give it if the flag's name alone is not enough.
type flagUse struct{ name, value string }

func (f flagUse) String() string {
	if f.value == "" {
		return "--" + f.name
	}
	return "--" + f.name + "=" + f.value
}

// upgradeCRDsPhrase is how the server advises to update CRDs. The field and its value together correspond to one flag.
const upgradeCRDsPhrase = "crds to CRD_POLICY_UPGRADE"

// renamedFields has the request fields whose flags are not named after them.
var renamedFields = map[string]flagUse{
	"cluster_id":            {name: "cluster"},
	"validate_only":         {name: "dry-run"},
	"install_if_absent":     {name: "install"},
	"check_drift":           {name: "drift"},
	"chart_name":            {name: "chart"},
	"cluster_ids":           {name: "cluster"},
	"states":                {name: "state"},
	"conditions":            {name: "condition"},
	"types":                 {name: "type"},
	"after_cursor":          {name: "after"},
	"since_time":            {name: "since"},
	"until_time":            {name: "until"},
	"secret":                {name: "secret-file"},
	"page_size":             {name: "max"},
	"context":               {name: "kube-context"},
	"server":                {name: "kube-apiserver"},
	"tls_server_name":       {name: "kube-tls-server-name"},
	"repository_url":        {name: "repo"},
	"token":                 {name: "repo-token"},
	"ca":                    {name: "ca-file"},
	"cert":                  {name: "cert-file"},
	"key":                   {name: "key-file"},
	"max_history":           {name: "history-max"},
	"skip_hooks":            {name: "no-hooks"},
	"subchart_notes":        {name: "render-subchart-notes"},
	upgradeCRDsPhrase:       {name: "upgrade-crds"},
	"skip_wait":             {name: "wait", value: "false"},
	"keep_on_failure":       {name: "atomic", value: "false"},
	"skip_create_namespace": {name: "create-namespace", value: "false"},
	// The field has the layers of all the value flags together, so --values would mislead.
	"values": {},
}

// ownFieldName drops the messages that group a request's flags: it returns "plain_http" for chart.credentials.plain_http.
func ownFieldName(field string) string {
	for _, group := range []string{"options.", "chart.", "credentials."} {
		field = strings.TrimPrefix(field, group)
	}
	return field
}

// flagForField returns the flag that would set a request field. A given command may not have that flag.
func flagForField(field string) flagUse {
	name := ownFieldName(field)
	if flag, ok := renamedFields[name]; ok {
		return flag
	}
	return flagUse{name: flagNameOf(name)}
}

// argumentForField says how the user gives the request fields that have no flag.
var argumentForField = map[string]string{
	"cluster_id":   "the cluster's id",
	"operation_id": "the operation's id",
	"ref":          "the chart's reference",
	"archive":      "the chart",
	"digest":       "the chart's digest",
	"store_path":   "store:PATH",
	"provenance":   "the chart's .prov file",
	"resource":     "RESOURCE",
	"chunk":        "the chart",
}
