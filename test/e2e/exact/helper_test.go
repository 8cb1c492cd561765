package exact

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/jsonpath"
	"sigs.k8s.io/yaml"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

const (
	deployments  = "Deployment.apps"
	statefulSets = "StatefulSet.apps"
	claims       = "PersistentVolumeClaim"
)

// failFast makes a change fail as soon as one of its images cannot be pulled.
var failFast = StuckAfter(time.Second)

func recreateImmutable(r *kdumgrv1.UpgradeRequest) { r.Options.RecreateImmutable = true }

func methodOption(serverSide bool) Option {
	if serverSide {
		return ServerSide
	}
	return ClientSide
}

// privateFile returns a file of a case in which the names that are global to the cluster are the test's own.
func privateFile(f *Fixture, name string) string {
	return strings.NewReplacer("cases.example.com", f.APIGroup(), "expandable", f.Namespace).Replace(f.CaseFile(name))
}

// privateChart is CaseChart with the names of privateFile.
func privateChart(f *Fixture, name string) []byte {
	return f.Pack(Files{"templates/all.yaml": privateFile(f, name+"/templates/all.yaml"), "values.yaml": f.CaseFile(name + "/values.yaml")})
}

// query returns what `kubectl get -o jsonpath` would print for a live object.
func query(f *Fixture, kind, name, template string) string {
	f.Helper()
	object := f.Get(kind, name)
	require.NotNil(f, object, "%s %s", kind, name)
	path := jsonpath.New(name).AllowMissingKeys(true)
	require.NoError(f, path.Parse(template))
	var out strings.Builder
	require.NoError(f, path.Execute(&out, object.Object))
	return strings.TrimSpace(out.String())
}

// managedByHelm returns the fields that Helm manages, by the operation that has set them.
func managedByHelm(live *unstructured.Unstructured) map[string]any {
	entries, _, _ := unstructured.NestedSlice(live.Object, "metadata", "managedFields")
	managed := map[string]any{}
	for _, entry := range entries {
		if entry, _ := entry.(map[string]any); entry["manager"] == "helm" {
			managed[fmt.Sprint(entry["operation"])] = entry["fieldsV1"]
		}
	}
	return managed
}

// requireApplied checks that Helm manages fields of a live object, and all of them by server-side apply.
func requireApplied(f *Fixture, kind string, names ...string) {
	f.Helper()
	for _, name := range names {
		require.Equal(f, []string{"Apply"}, slices.Collect(maps.Keys(managedByHelm(f.Get(kind, name)))), "%s %s", kind, name)
	}
}

func imageTag(f *Fixture, deployment string) string {
	f.Helper()
	_, tag, _ := strings.Cut(query(f, deployments, deployment, "{.spec.template.spec.containers[0].image}"), ":")
	return tag
}

func replicas(f *Fixture, deployment string) string {
	f.Helper()
	return f.Field(deployments, deployment, "spec", "replicas")
}

// editPodSpec changes a live Deployment's pod spec, as another tool would.
func editPodSpec(f *Fixture, deployment string, edit func(spec map[string]any)) {
	f.Helper()
	spec, _, err := unstructured.NestedMap(f.Get(deployments, deployment).Object, "spec", "template", "spec")
	require.NoError(f, err)
	edit(spec)
	f.Patch(deployments, deployment, toJSON(f, map[string]any{"spec": map[string]any{"template": map[string]any{"spec": spec}}}))
}

// editContainer is editPodSpec for the first container.
func editContainer(f *Fixture, deployment string, edit func(container map[string]any)) {
	f.Helper()
	editPodSpec(f, deployment, func(spec map[string]any) {
		containers, _ := spec["containers"].([]any)
		container, _ := containers[0].(map[string]any)
		edit(container)
	})
}

// appendTo adds an item, written in YAML, to a list in a map.
func appendTo(f *Fixture, parent map[string]any, list, item string) {
	f.Helper()
	items, _ := parent[list].([]any)
	parent[list] = append(items, parseYAML(f, item))
}

// response is what every call that changes a release returns.
type response interface{ GetOperation() *kdumgrv1.Operation }

// requireWarning checks that one of the warnings has all the parts.
func requireWarning(f *Fixture, warnings []string, parts ...string) {
	f.Helper()
	hasAll := func(warning string) bool {
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(warning, part) })
	}
	require.True(f, slices.ContainsFunc(warnings, hasAll), "no warning has %q: %q", parts, warnings)
}

func warningsOf(resp response) []string { return resp.GetOperation().GetWarnings() }

// requireFailure checks a failed call's reason and message. It returns the call's operation, if there is one.
func requireFailure(f *Fixture, err error, reason kdu.Reason, parts ...string) *kdumgrv1.Operation {
	f.Helper()
	failure := f.RequireError(err, reason.Code(), reason, parts...)
	if failure.OperationID == "" {
		return nil
	}
	return f.Operation(failure.OperationID)
}

// requireUndone is requireFailure for a change that must have been undone.
func requireUndone(f *Fixture, err error, reason kdu.Reason, parts ...string) {
	f.Helper()
	op := requireFailure(f, err, reason, parts...)
	require.Equal(f, kdumgrv1.UndoState_UNDO_STATE_SUCCEEDED, op.GetUndo(), op.GetError())
}

func rollback(f *Fixture, revision int32, opts ...Option) *kdumgrv1.RollbackResponse {
	f.Helper()
	resp, err := f.TryRollback(revision, opts...)
	require.NoError(f, err)
	return resp
}

func toJSON(f *Fixture, value any) string {
	f.Helper()
	text, err := json.Marshal(value)
	require.NoError(f, err)
	return string(text)
}

func parseYAML(f *Fixture, text string) (value any) {
	f.Helper()
	require.NoError(f, yaml.Unmarshal([]byte(text), &value))
	return value
}
