package rerender

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/connector/manifest"
)

// widgets turns each "name: spec" into an object.
func widgets(specs ...string) (manifests []manifest.Manifest) {
	for _, spec := range specs {
		name, spec, _ := strings.Cut(spec, ": ")
		text := "apiVersion: v1\nkind: Widget\nmetadata: {name: " + name + "}\nspec: " + spec
		manifests = append(manifests, manifest.Manifest{Source: "widgets.yaml", Text: text})
	}
	return manifests
}

func parse(t *testing.T, manifests []manifest.Manifest) []manifest.Document {
	t.Helper()
	documents, err := manifest.ParseAll(manifests)
	require.NoError(t, err)
	return documents
}

func TestKeepDeployedMakesOnlyTheChangesBetweenTheRenders(t *testing.T) {
	for name, test := range map[string]struct{ deployed, before, after, want []string }{
		"a field that renders otherwise stays": {
			[]string{"a: {count: 1, image: mirror, added: x}"}, []string{"a: {count: 1, image: public, gone: x}"},
			[]string{"a: {count: 2, image: public, gone: x}"}, []string{"a: {count: 2, image: mirror, added: x}"},
		},
		"fields come and go with the count": {
			[]string{"a: {single: x}"}, []string{"a: {single: x}"}, []string{"a: {many: x}"}, []string{"a: {many: x}"},
		},
		"objects come and go with the count": {
			[]string{"single: {}"}, []string{"single: {}"}, []string{"many: {}"}, []string{"many: {}"},
		},
		"an item is found beside an added one": {
			[]string{"a: [{name: sidecar}, {name: main, peers: 1, image: mirror}]"}, []string{"a: [{name: main, peers: 1, image: public}]"},
			[]string{"a: [{name: main, peers: 2, image: public}]"}, []string{"a: [{name: sidecar}, {name: main, peers: 2, image: mirror}]"},
		},
		"a list grows with the count": {[]string{"a: [p0]"}, []string{"a: [p0]"}, []string{"a: [p0, p1]"}, []string{"a: [p0, p1]"}},
		"added objects keep their places, and removed ones stay away": {
			[]string{"first: {}", "a: {}", "middle: {}", "b: {}"}, []string{"a: {}", "removed: {}", "b: {}"},
			[]string{"a: {}", "removed: {}", "b: {}"}, []string{"first: {}", "a: {}", "middle: {}", "b: {}"},
		},
		"an object with a generated name is replaced": {
			[]string{"job-x: {}"}, []string{"job-w: {}"}, []string{"job-z: {}"}, []string{"job-z: {}"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			kept, err := KeepDeployed(parse(t, widgets(test.deployed...)), parse(t, widgets(test.before...)), widgets(test.after...))
			require.NoError(t, err)
			require.Equal(t, parse(t, widgets(test.want...)), parse(t, kept))
		})
	}
}

func TestKeepDeployedKeepsTheRenderedText(t *testing.T) {
	deployed := parse(t, widgets("a: {count: 1}"))
	after := append(widgets("a: {count: 2} # comment"), manifest.Manifest{Source: "empty.yaml", Text: "# only a comment"})
	kept, err := KeepDeployed(deployed, deployed, after)
	require.NoError(t, err)
	require.Equal(t, after, kept)
}

func TestKeepDeployedFollowsTheChartToANewAPIVersion(t *testing.T) {
	deployed := parse(t, widgets("a: {old: x}"))
	deployed[0].Body.SetAPIVersion("v1beta1")
	kept, err := KeepDeployed(deployed, parse(t, widgets("a: {new: x}")), widgets("a: {new: x}"))
	require.NoError(t, err)
	require.Equal(t, widgets("a: {new: x}"), kept)
}
