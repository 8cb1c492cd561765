package helmcompat

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"strings"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/kdu"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// snapshot maps a path to a value, for each line of a release's record and each field of the release's live objects.
type snapshot map[string]string

func (shot snapshot) add(path string, value any) {
	switch value := value.(type) {
	case map[string]any:
		shot[path] = "map"
		for key, inner := range value {
			shot.add(path+"."+key, inner)
		}
	case []any:
		shot[path] = "list"
		for i, inner := range value {
			shot.add(fmt.Sprintf("%s[%d]", path, i), inner)
		}
	default:
		for i, line := range strings.Split(fmt.Sprintf("%T %[1]v", value), "\n") {
			shot[fmt.Sprintf("%s:%d", path, i)] = line
		}
	}
}

func takeSnapshot(f *Fixture, version kdu.HelmVersion) snapshot {
	f.Helper()
	var record map[string]any
	require.NoError(f, json.Unmarshal([]byte(f.Helm3().Run("status", "--output=json")), &record))
	if version == kdu.Helm4 {
		trimDocuments(record)
	}
	shot := snapshot{}
	shot.add("record", record)
	maps.DeleteFunc(shot, func(path, _ string) bool { return strings.HasPrefix(path, "record.labels") })

	objects := manifestObjects(f)
	require.NotEmpty(f, objects)
	for _, object := range objects {
		kind := object.GroupVersionKind().GroupKind().String()
		live := f.InNamespace(cmp.Or(object.GetNamespace(), f.Namespace)).Get(kind, object.GetName())
		require.NotNil(f, live, "%s %s", kind, object.GetName())
		for _, entry := range live.GetManagedFields() {
			if entry.Manager != "helm" {
				continue
			}
			var managed map[string]any
			require.NoError(f, json.Unmarshal([]byte(entry.FieldsV1.String()), &managed))
			if version == kdu.Helm4 {
				removeNullFields(managed, object.Object)
			}
			shot.add(kind+"/"+object.GetName()+" is managed by helm's "+string(entry.Operation), managed)
		}
		live.SetManagedFields(nil)
		delete(live.Object, "status")
		for _, field := range []string{"uid", "resourceVersion", "creationTimestamp"} {
			unstructured.RemoveNestedField(live.Object, "metadata", field)
		}
		shot.add(kind+"/"+object.GetName(), live.Object)
	}
	return shot
}

var documentEnd = regexp.MustCompile(`\s*(\n---\n|$)`)

// trimDocuments removes the white space at the end of a record's documents. The Helm 4.2.0 CLI does so, and later versions do not.
func trimDocuments(record map[string]any) {
	hooks, _ := record["hooks"].([]any)
	for _, holder := range append(hooks, record) {
		fields, _ := holder.(map[string]any)
		fields["manifest"] = documentEnd.ReplaceAllString(fmt.Sprint(fields["manifest"]), "$1")
	}
}

// removeNullFields removes from a set of managed fields those that are null in the chart's value. Only Helm 4 applies such a null.
func removeNullFields(managed map[string]any, chartValue any) {
	switch chartValue := chartValue.(type) {
	case map[string]any:
		for name, inner := range chartValue {
			innerManaged, _ := managed["f:"+name].(map[string]any)
			if inner == nil && len(innerManaged) == 0 {
				delete(managed, "f:"+name)
			}
			removeNullFields(innerManaged, inner)
		}
	case []any:
		for element, itemManaged := range managed {
			var key map[string]any
			if json.Unmarshal([]byte(strings.TrimPrefix(element, "k:")), &key) != nil {
				continue
			}
			for _, item := range chartValue {
				if fields, _ := item.(map[string]any); hasKey(fields, key) {
					inner, _ := itemManaged.(map[string]any)
					removeNullFields(inner, item)
				}
			}
		}
	}
}

// hasKey reports whether a list's item has a key. The item may leave a part of the key to its default.
func hasKey(item, key map[string]any) bool {
	for name, value := range key {
		if item[name] != nil && fmt.Sprint(item[name]) != fmt.Sprint(value) {
			return false
		}
	}
	return true
}
