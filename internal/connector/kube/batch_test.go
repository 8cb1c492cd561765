package kube

import (
	"net/http"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

func configMap(name string) map[string]any {
	metadata := map[string]any{"namespace": "core", "name": name, "labels": map[string]any{"app": name}}
	return map[string]any{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
}

func writeList(w http.ResponseWriter, metadata map[string]any, items ...map[string]any) {
	writeJSON(w, http.StatusOK, map[string]any{
		"apiVersion": "v1", "kind": "ConfigMapList", "metadata": metadata, "items": append([]map[string]any{}, items...),
	})
}

func listAll(w http.ResponseWriter) { writeList(w, nil, configMap("a"), configMap("b")) }

// serveObjects serves the objects "a" and "b" by name, and answers each list with list.
func serveObjects(list func(http.ResponseWriter)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch name := path.Base(r.URL.Path); name {
		case "a", "b":
			writeJSON(w, http.StatusOK, configMap(name))
		case "absent":
			writeStatus(w, apierrors.NewNotFound(schema.GroupResource{Resource: "configmaps"}, name))
		default:
			list(w)
		}
	}
}

// readThree reads "a", "b" and "absent" with a new batch, after it has announced a number of reads.
func readThree(t *testing.T, client *Client, resource Resource, announced int) {
	t.Helper()
	batch := client.NewBatch()
	var queries []Query
	for _, name := range []string{"a", "b", "absent"}[:announced] {
		queries = append(queries, Ref{Resource: resource, Namespace: "core", Name: name}.Query())
	}
	batch.Expect(queries...)
	for _, name := range []string{"a", "b"} {
		object, err := batch.Get(t.Context(), Ref{Resource: resource, Namespace: "core", Name: name})
		require.NoError(t, err)
		require.Equal(t, name, object.GetName())
	}
	object, err := batch.Get(t.Context(), Ref{Resource: resource, Namespace: "core", Name: "absent"})
	require.NoError(t, err)
	require.Nil(t, object)
}

func countLists(uris []string) (lists, gets int) {
	for _, uri := range uris {
		if strings.Contains(uri, "limit=") {
			lists++
		}
	}
	return lists, len(uris) - lists
}

func TestBatchListsThreeOrMoreObjectsOfABuiltInKind(t *testing.T) {
	for name, c := range map[string]struct {
		resource               Resource
		announced, lists, gets int
	}{
		"three ConfigMaps": {ConfigMaps, 3, 1, 0},
		"two ConfigMaps":   {ConfigMaps, 2, 0, 3},
		"Secrets":          {Secrets, 3, 0, 3},
		"custom resources": {Resource{sliceKind.WithVersion("v1"), "slices", true}, 3, 0, 3},
	} {
		t.Run(name, func(t *testing.T) {
			client, log := newTestClient(t, serveObjects(listAll))
			readThree(t, client, c.resource, c.announced)
			lists, gets := countLists(log.take())
			require.Equal(t, c.lists, lists, "lists")
			require.Equal(t, c.gets, gets, "gets")
		})
	}
}

func TestBatchFallsBackToSingleReads(t *testing.T) {
	large := configMap("other")
	large["data"] = map[string]any{"key": strings.Repeat("x", 8<<20)}
	for name, list := range map[string]func(http.ResponseWriter){
		"forbidden list":   func(w http.ResponseWriter) { writeStatus(w, statusError(403, "forbidden")) },
		"failing list":     func(w http.ResponseWriter) { writeStatus(w, statusError(500, "cannot decrypt")) },
		"too many objects": func(w http.ResponseWriter) { writeList(w, map[string]any{"continue": "next"}, configMap("a")) },
		"too many bytes":   func(w http.ResponseWriter) { writeList(w, nil, large) },
	} {
		t.Run(name, func(t *testing.T) {
			client, log := newTestClient(t, serveObjects(list))
			readThree(t, client, ConfigMaps, 3)
			lists, _ := countLists(log.take())
			require.Equal(t, 1, lists)
		})
	}
}

func TestBatchAnswersLabelSelectorsFromOneList(t *testing.T) {
	client, log := newTestClient(t, serveObjects(listAll))
	batch := client.NewBatch()
	labelled := func(name string) Query { return Query{Resource: ConfigMaps, Namespace: "core", Labels: "app=" + name} }
	batch.Expect(labelled("a"), labelled("b"))
	for _, name := range []string{"a", "b", "a"} {
		list, err := batch.List(t.Context(), labelled(name))
		require.NoError(t, err)
		require.Len(t, list.Objects, 1)
		require.Equal(t, name, list.Objects[0].GetName())
	}
	require.Len(t, log.take(), 1)
}

func TestBatchSendsEachQueryOnce(t *testing.T) {
	client, log := newTestClient(t, serveObjects(listAll))
	batch := client.NewBatch()
	for range 2 {
		_, err := batch.List(t.Context(), Ref{Resource: ConfigMaps, Namespace: "core", Name: "a"}.Query())
		require.NoError(t, err)
	}
	require.Equal(t, []string{"/api/v1/namespaces/core/configmaps?fieldSelector=metadata.name%3Da"}, log.take())
}

func TestMergedSelectorMatchesAllThatItsPartsMatch(t *testing.T) {
	for want, selectors := range map[string][]string{
		"app in (amf,smf),release in (nf)": {"app=amf,release=nf", "app=smf,release=nf,tier=core"},
		"app in (amf,smf,upf)":             {"app in (amf,upf)", "app=smf"},
		"tier in (core)":                   {"app!=amf,tier=core", "app=smf,tier=core"},
		"":                                 {"app=amf", "name=smf"},
	} {
		var queries []Query
		for _, selector := range selectors {
			queries = append(queries, Query{Labels: selector})
		}
		require.Equal(t, want, commonSelector(queries))
	}
}

func TestListInPagesStopsAtItsLimit(t *testing.T) {
	client, log := newTestClient(t, func(w http.ResponseWriter, r *http.Request) {
		next := map[string]string{"": "b", "b": "c"}[r.URL.Query().Get("continue")]
		writeList(w, map[string]any{"continue": next}, configMap("before-"+next))
	})
	all := Query{Resource: ConfigMaps, Namespace: "core"}
	var read kdu.Bytes
	count := func(size kdu.Bytes) error {
		read += size
		return nil
	}
	list, err := client.ListInPages(t.Context(), all, kdu.MiB, count)
	require.NoError(t, err)
	require.Len(t, list.Objects, 3)
	require.Equal(t, list.Size, read)
	require.Contains(t, log.take()[2], "continue=c&limit=100")

	_, err = client.ListInPages(t.Context(), all, list.Size/2, count)
	require.ErrorIs(t, err, ErrTooLarge)
	require.Len(t, log.take(), 2)
}
