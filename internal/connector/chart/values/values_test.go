package values

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"helm.sh/helm/v3/pkg/strvals"
	"pgregory.net/rapid"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "500")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

func fromYAML(text string) (Values, []string, error) {
	return merge([]*kdumgrv1.ValuesLayer{{Source: &kdumgrv1.ValuesLayer_Yaml{Yaml: text}}})
}

func merge(layers []*kdumgrv1.ValuesLayer) (Values, []string, error) {
	merged, err := Merge(layers, kdu.DefaultLimits().ValuesDepth)
	return merged.Values, merged.Warnings, err
}

func asJSON(t require.TestingT, tree Values) string {
	text, err := json.Marshal(tree)
	require.NoError(t, err)
	return string(text)
}

func TestYAMLIsReadTheSameHoweverItWasSaved(t *testing.T) {
	const clean = "amf:\n  name: north\n  enabled: true\n  imsi: 999010000000123\n"
	for name, text := range map[string]string{
		"clean":          clean,
		"Windows":        "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"JSON with tabs": "\uFEFF{\r\n\t\"amf\": {\r\n\t\t\"name\": \"north\", \"enabled\": true, \"imsi\": 999010000000123}}",
		"joined files":   "\uFEFFamf: {name: north}\r\n---\r\n\uFEFFamf: {enabled: true, imsi: 999010000000123}\r\n",
		"end marker":     "amf: {name: north}\n...\namf: {enabled: true, imsi: 999010000000123}\n...",
		"old Mac":        "amf: {name: north}\r---\ramf: {enabled: true, imsi: 999010000000123}",
		"markers":        "%YAML 1.1\n---\n" + clean + "...\n",
		"several documents": "# site\n---\namf: {name: south, imsi: 999010000000123}\n" +
			"---\n# nothing\n--- # last\r\namf: {name: north, enabled: yes}\n---",
		"merge key": "amf:\n  <<: &base {name: south, enabled: on}\n  name: north\n  imsi: 999010000000123",
	} {
		tree, warnings, err := fromYAML(text)
		require.NoError(t, err, name)
		require.Empty(t, warnings, name)
		require.Equal(t, `{"amf":{"enabled":true,"imsi":999010000000123,"name":"north"}}`, asJSON(t, tree), name)
	}
	for _, text := range []string{"", "# only a comment", "---\n", "null"} {
		tree, _, err := fromYAML(text)
		require.NoError(t, err)
		require.Empty(t, tree)
	}
}

func TestJSONFromPythonKeepsItsCharacters(t *testing.T) {
	tree, _, err := fromYAML(`{"site": "Z\u00fcrich \ud83d\udce1", "path": "\\ud83d\\udce1", "url": "a:\/\/b\\/"}`)
	require.NoError(t, err)
	require.Equal(t, Values{"site": "Z\u00fcrich \U0001F4E1", "path": `\ud83d\udce1`, "url": `a://b\/`}, tree)
}

func TestBrokenYAMLNamesItsLineAndQuotesNoValue(t *testing.T) {
	for text, want := range map[string]string{
		"a: hunter2: c":                               "line 1: mapping values",
		"a: 1\n---\nb: 1\nc: hunter2: e":              "line 4: mapping values",
		"a:\n\tb: hunter2":                            "line 2: found character that cannot start any token: indent with spaces",
		"a: 1\nb: *hunter2\nc: 1":                     "line 2: an alias has no anchor",
		"a: 1\nb: 1\nc: {{ hunter2 }}\nd: 1":          "line 3: a key is null, a map or a list",
		"a: 1\nb: !!int hunter2":                      "line 2: a value does not fit its !!tag",
		"a: 1\nb: .inf":                               "line 2: .inf and .nan",
		"  a: 1\nb: hunter2":                          "the document from line 1 goes on",
		"a: 1\n---\n{\"a\": 1}\n{\"b\": \"hunter2\"}": "the document from line 2 goes on",
		`{"a": {"x": 1}}, "b": "hunter2"}`:            "the document from line 1 goes on",
		"```yaml\na: hunter2\n```":                    "line 1: found character that cannot start any token: remove the Markdown fence",
		"a:\u00a0hunter2\nb: 1":                       "line 2: mapping values are not allowed in this context: replace the no-break",
		"- hunter2":                                   "line 1: values must be a map",
		"a=hunter2":                                   "line 1: values must be a map",
	} {
		_, _, err := fromYAML(text)
		require.ErrorContains(t, err, "values[0].yaml: "+want, text)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestAmbiguousYAMLIsReadAsInHelmWithAWarning(t *testing.T) {
	for text, want := range map[string][2]string{
		"plmn: [{mnc: 01}]":         {`{"plmn":[{"mnc":1}]}`, "line 1: plmn[0].mnc has a leading zero"},
		"a: 1\n---\nmnc: 08":        {`{"a":1,"mnc":8}`, "line 3: mnc has a leading zero"},
		"m: {x: 2, <<: {x: 1}}":     {`{"m":{"x":1}}`, "m.x is overridden by the <<"},
		"sd: 12e3":                  {`{"sd":12000}`, "sd is read as a number with an exponent"},
		"names: {01: north}":        {`{"names":{"1":"north"}}`, "names.01 is a key that is read as a number"},
		"a.b: {x: 1}\na.b: {z: 2}":  {`{"a.b":{"z":2}}`, `line 2: a\.b is set again, so all of it on line 1 is ignored`},
		"id: 123456789012345678901": {`{"id":"123456789012345678901"}`, "id is too large for a number"},
	} {
		tree, warnings, err := fromYAML(text)
		require.NoError(t, err)
		require.Equal(t, want[0], asJSON(t, tree))
		require.Len(t, warnings, 1, text)
		require.Contains(t, warnings[0], want[1])
	}
	_, warnings, err := fromYAML(`{mnc: "01", sd: '010203', zero: 0, half: 0.5, hex: 0a0b0c}`)
	require.NoError(t, err)
	require.Empty(t, warnings)
}

func TestSetErrorsQuoteNoValue(t *testing.T) {
	for _, layer := range []*kdumgrv1.ValuesLayer{
		{Source: &kdumgrv1.ValuesLayer_Set{Set: "password=abc,hunter2"}},
		{Source: &kdumgrv1.ValuesLayer_SetString{SetString: "a=hunter2,a.b=1"}},
		{Source: &kdumgrv1.ValuesLayer_SetJson{SetJson: `a={"password":hunter2}`}},
		{Source: &kdumgrv1.ValuesLayer_SetLiteral{SetLiteral: "hunter2"}},
		{Source: &kdumgrv1.ValuesLayer_SetList{SetList: &kdumgrv1.SetList{Key: "a=1,b", Items: []string{"hunter2"}}}},
		{Source: &kdumgrv1.ValuesLayer_SetList{SetList: &kdumgrv1.SetList{}}},
	} {
		_, _, err := merge([]*kdumgrv1.ValuesLayer{layer})
		require.ErrorContains(t, err, "values[0].set")
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestEveryWholeNumberStaysExact(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		digits := rapid.StringMatching(`-?[1-9][0-9]{0,24}`).Draw(t, "digits")
		tree, _, err := merge([]*kdumgrv1.ValuesLayer{
			{Source: &kdumgrv1.ValuesLayer_Yaml{Yaml: "base: &base {n1: " + digits + "}\nyaml: [{<<: *base}]"}},
			{Source: &kdumgrv1.ValuesLayer_Set{Set: "set=" + digits}},
			{Source: &kdumgrv1.ValuesLayer_SetJson{SetJson: "json=[" + digits + "]"}},
		})
		require.NoError(t, err)
		stored, err := FromJSON([]byte(asJSON(t, tree)))
		require.NoError(t, err)
		for _, tree := range []Values{tree, stored} {
			require.Equal(t, strings.ReplaceAll("map[base:map[n1:N] json:[N] set:N yaml:[map[n1:N]]]", "N", digits), fmt.Sprint(tree))
		}
	})
}

func TestSetJSONAgreesWithHelm(t *testing.T) {
	key := rapid.SampledFrom([]string{"a", "b.c", "b.d", `e\.f`, `g\=h`, "l[0]", "l[2]", "m[1].n"})
	value := rapid.SampledFrom([]string{"", "1", " 2.5 ", "null", "true", `"x,y=z"`, `[1, "a"]`, `{"k": {"l": []}}`, "{broken"})
	rapid.Check(t, func(t *rapid.T) {
		var items []string
		for range rapid.IntRange(1, 4).Draw(t, "items") {
			items = append(items, key.Draw(t, "key")+"="+value.Draw(t, "value"))
		}
		text := strings.Join(items, ",")
		ours, helmValues := Values{}, Values{}
		if strvals.ParseJSON(text, helmValues) != nil {
			require.Error(t, applySetJSON(ours, text))
			return
		}
		require.NoError(t, applySetJSON(ours, text))
		require.Equal(t, helmValues, ours)
	})
}
