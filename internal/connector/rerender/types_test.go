package rerender

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"text/template"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

// execute renders a template with stored values, as a worker would.
func execute(t require.TestingT, text, stored string, types values.NumberTypes) (string, error) {
	tree, err := values.FromJSON([]byte(stored))
	require.NoError(t, err)
	var out strings.Builder
	if err := template.Must(template.New("").Parse(text)).Execute(&out, types.Apply(tree)); err != nil {
		return "", kdu.Errorf(kdu.TemplateError, "%v", err)
	}
	return out.String(), nil
}

func newSearch(t require.TestingT, text, stored, deployed string) *Search {
	return NewSearch(WordsOf(deployed, nil), values.WholeNumbers([]byte(stored)), func(types values.NumberTypes) (Words, error) {
		out, err := execute(t, text, stored, types)
		return WordsOf(out, nil), err
	})
}

func TestSearchReproducesAnyMixOfTypes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		uses := map[values.NumberType][]string{
			values.Float: {"", "{{ .KEY }}", `{{ printf "%d" .KEY }}`, "{{ gt .KEY 0.5 }}"},
			values.Int:   {"", "{{ .KEY }}", `{{ printf "%d" .KEY }}`, "{{ eq .KEY 3 }}"},
		}
		var parts, entries []string
		types := values.NumberTypes{}
		for i := range rapid.IntRange(1, 8).Draw(t, "count") {
			key := fmt.Sprint("n", i)
			types[key] = rapid.SampledFrom([]values.NumberType{values.Float, values.Int}).Draw(t, "type")
			entries = append(entries, fmt.Sprintf("%q: %d", key, rapid.SampledFrom([]int{3, 200000000}).Draw(t, "number")))
			parts = append(parts, key+"="+strings.ReplaceAll(rapid.SampledFrom(uses[types[key]]).Draw(t, "use"), "KEY", key))
		}
		text, stored := strings.Join(rapid.Permutation(parts).Draw(t, "order"), " "), "{"+strings.Join(entries, ",")+"}"
		deployed, err := execute(t, text, stored, types)
		require.NoError(t, err)

		found, err := newSearch(t, text, stored, deployed).FindTypes()
		require.NoError(t, err)
		again, err := execute(t, text, stored, found)
		require.NoError(t, err)
		require.Equal(t, deployed, again)
	})
}

func manyNumbers(count int) string {
	var entries []string
	for i := range count {
		entries = append(entries, fmt.Sprintf(`"n%d": %d`, i, 1000000+i))
	}
	return "{" + strings.Join(entries, ",") + "}"
}

func TestSearchCostFollowsTheNumbersThatMatter(t *testing.T) {
	search := newSearch(t, "{{ .n0 }} {{ .n7 }}", manyNumbers(1000), "1000000 1000007")
	types, err := search.FindTypes()
	require.NoError(t, err)
	require.Empty(t, types)
	require.Equal(t, 1, search.renders)

	search = newSearch(t, "{{ .n0 }} {{ .n7 }} generated2", manyNumbers(1000), "1e+06 1000007 generated1")
	types, err = search.FindTypes()
	require.NoError(t, err)
	require.Equal(t, values.NumberTypes{"n0": values.Float}, types)
	require.Less(t, search.renders, 30)
}

func TestSearchLeavesOutAnUnusedNumberBesideTwoThatMatterTogether(t *testing.T) {
	types, err := newSearch(t, "{{ .n1 }}x{{ .n2 }}", manyNumbers(4), "1.000001e+06x1.000002e+06").FindTypes()
	require.NoError(t, err)
	require.Equal(t, values.NumberTypes{"n1": values.Float, "n2": values.Float}, types)
}

func TestSearchIsBoundedAndKeepsItsBest(t *testing.T) {
	const text = "{{ range $key, $number := . }}{{ $key }}={{ $number }} {{ end }}"
	stored, floats := manyNumbers(1000), values.NumberTypes{}
	for _, number := range values.WholeNumbers([]byte(stored)) {
		floats[number.Path] = values.Float
	}
	deployed, err := execute(t, text, stored, floats)
	require.NoError(t, err)
	search := newSearch(t, text, stored, deployed)
	types, err := search.FindTypes()
	require.NoError(t, err)
	require.Equal(t, floats, types)
	require.LessOrEqual(t, search.renders, maxRenders)
}

func TestSearchEndsAtAnErrorThatIsNotTheTemplates(t *testing.T) {
	search := NewSearch(nil, values.WholeNumbers([]byte(manyNumbers(10))), func(values.NumberTypes) (Words, error) {
		return nil, kdu.Errorf(kdu.ClusterUnreachable, "no answer")
	})
	_, err := search.FindTypes()
	require.True(t, kdu.Is(err, kdu.ClusterUnreachable))
	require.Equal(t, 1, search.renders)
}

func TestWordsLookIntoSecrets(t *testing.T) {
	documents, err := manifest.Parse("apiVersion: v1\nkind: Secret\nmetadata: {name: a}\ndata: {rate: MmUrMDg=}", "")
	require.NoError(t, err)
	require.True(t, WordsOf("", documents).Mention("2e+08"))
	require.False(t, WordsOf("", documents).Mention("3e+08"))
}
