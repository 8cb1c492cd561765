package charts

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/grpc/codes"
	"pgregory.net/rapid"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestLayersInONAPsOrder(t *testing.T) {
	f := NewFixture(t)
	web := f.NewWebServer(nil).RequireAuth(BasicAuth)
	config := web.Put("/config.yaml", []byte("{a: config, b: config, c: config}"))
	f.Install(f.ChartOf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: `+AllValues+`}`),
		ValuesAt(config, Login()), Values(`{"b": "runtime", "c": "runtime"}`), SetString("c=01"))
	require.Equal(t, map[string]string{"a": "config", "b": "runtime", "c": "01"}, f.ConfigMap("config"))

	f.RequireError(ErrOf(f.TryUpgrade(ValuesAt(config, nil))), codes.PermissionDenied, kdu.SourceDenied, "values[0].url")
	f.RequireError(ErrOf(f.TryUpgrade(Set("a=1"), ValuesAt(config+".old", Login()))),
		codes.NotFound, kdu.ValuesNotFound, "values[1].url", "404")
	f.RequireError(ErrOf(f.TryUpgrade(ValuesAt("file://"+f.WriteFile("values.yaml", []byte("a: 1")), nil))),
		codes.InvalidArgument, kdu.InvalidArgument, "values[0].url")
	broken := f.RequireError(ErrOf(f.TryUpgrade(ValuesAt(web.Put("/broken", []byte("a: 1\n b: 2")), Login()))),
		codes.InvalidArgument, kdu.InvalidValues, "values[0].url: line 2")
	require.Equal(t, "values[0].url", broken.Field)
	require.Equal(t, "1 deployed", f.History())
}

func TestLiteralsAndListItemsAreNotParsed(t *testing.T) {
	f := NewFixture(t).WithoutCluster()
	list := Layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetList{SetList: &kdumgrv1.SetList{Key: "b.c",
		Items: []string{"x,y", "{z}", "1", ""}}}})
	require.Equal(t, `{"a":"{1,2},d=\\e","b":{"c":["x,y","{z}","1",""]}}`,
		f.RenderText(AllValues, RenderWith(SetLiteral(`a={1,2},d=\e`), list)))
}

func TestSensitiveValuesAreMaskedInLaterRevisionsToo(t *testing.T) {
	f := NewFixture(t)
	const first, second = "opc-63bfa50ee6523365", "opc-8baf473f2f8fd094"
	archive := f.Pack(Files{
		"templates/config.yaml": ConfigMap, "templates/NOTES.txt": "{{ .Values.value }} {{ b64enc .Values.value }} {{ .Values.open }}",
		"templates/check.yaml": `{{ if .Values.fail }}{{ fail (print "bad key " .Values.value) }}{{ end }}`,
	})
	hidden := kdu.Mask + " " + kdu.Mask + " visible-text"
	opts := []Option{Sensitive(Set("value=" + first)), Set("open=visible-text")}
	require.Equal(t, hidden, f.Render(Archive(archive), RenderWith(opts...)).GetNotes())
	require.NotContains(t, f.Render(Archive(archive), RenderWith(opts...), Validate).String(), first)
	require.Contains(t, f.Render(Archive(archive), RenderWith(opts...),
		func(r *kdumgrv1.RenderRequest) { r.RevealSecrets = true }).GetManifest(), first)
	require.Contains(t, f.WithoutCluster().Render(Archive(archive), RenderWith(opts...)).GetManifest(), first)

	f.Install(archive, opts...)
	require.Equal(t, first, f.ConfigMap("config")["value"])
	require.Equal(t, hidden, f.Status().GetNotes())
	f.Upgrade(Set("value=" + second))
	status, err := f.Server.Status(f.Ctx,
		&kdumgrv1.StatusRequest{ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release, IncludeManifest: true})
	require.NoError(t, err)
	require.Equal(t, hidden, status.GetNotes())
	require.NotContains(t, status.String(), second)
	f.RequireError(ErrOf(f.TryUpgrade(Set("fail=true"))), codes.InvalidArgument, kdu.TemplateError, "bad key "+kdu.Mask)
	require.NotContains(t, f.Server.Log(), "opc-")
}

func TestSensitiveTextIsMaskedHoweverItIsLaidOut(t *testing.T) {
	f := NewFixture(t)
	secrets := Values(`{key: "-----BEGIN KEY-----\nhunter2 one\nhunter2two\n", quoted: "it's: hunter2", long: "` +
		strings.Repeat("hunter2 ", 30) + `end"}`)
	got := f.Render(Archive(f.Pack(Files{
		"templates/NOTES.txt":   "{{ .Values.key | indent 2 }} -----BEGIN other",
		"templates/config.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  all: |{{ toYaml .Values | nindent 4 }}",
	})), RenderWith(Sensitive(secrets)))
	require.NotContains(t, got.String(), "hunter2")
	require.Equal(t, kdu.Mask+" -----BEGIN other", strings.Join(strings.Fields(got.GetNotes()), " "))
}

// Helm applies its flags by kind, so the layers are drawn in that order.
func TestRandomLayersMergeAsHelmsFlagsDo(t *testing.T) {
	f := NewFixture(t).WithoutCluster()
	archive := f.Pack(Files{"values.yaml": "{a: {b: default, c: [1, 2]}, c: 5}",
		"templates/values.yaml": "# " + AllValues + "\n{kind: List}"})
	file := f.WriteFile("chart.tgz", archive)
	key := rapid.SampledFrom([]string{"a", "b", "c", "d", "e", "f"})
	path := rapid.Custom(func(t *rapid.T) string {
		return strings.Join(rapid.SliceOfN(key, 1, 3).Draw(t, "keys"),
			".") + rapid.SampledFrom([]string{"", "", "", "[0]", "[1].a", `\.x`}).Draw(t, "end")
	})
	var value func(depth int) *rapid.Generator[json.RawMessage]
	tree := func(depth int) *rapid.Generator[json.RawMessage] {
		return rapid.Map(rapid.MapOfN(key, value(depth), 0, 3), func(m map[string]json.RawMessage) json.RawMessage {
			text, _ := json.Marshal(m)
			return text
		})
	}
	value = func(depth int) *rapid.Generator[json.RawMessage] {
		leaf := rapid.Map(rapid.SampledFrom([]string{"null", "true", "7", "1.5", `"x"`, `""`, "[]", `[{"a":1},2]`}),
			func(text string) json.RawMessage { return []byte(text) })
		if depth == 0 {
			return leaf
		}
		return rapid.OneOf(leaf, tree(depth-1))
	}
	pair := rapid.Custom(func(t *rapid.T) string {
		return path.Draw(t, "path") + "=" +
			rapid.SampledFrom([]string{"x", "7", "007", "true", "null", "", "{x,1}", `x\,y`, "1.5", "x,f=2"}).Draw(t, "text")
	})
	kinds := []struct {
		flag  string
		text  *rapid.Generator[string]
		layer func(string) Option
	}{
		{"--values", rapid.Map(tree(2), func(text json.RawMessage) string { return string(text) }), Values},
		{"--set-json", rapid.Custom(func(t *rapid.T) string { return path.Draw(t, "path") + "=" + string(value(1).Draw(t, "json")) }),
			SetJSON},
		{"--set", pair, Set}, {"--set-string", pair, SetString}, {"--set-literal", pair, SetLiteral},
	}
	checks, merged := 0, 0
	rapid.Check(t, func(t *rapid.T) {
		checks++
		flags, opts := []string{file}, []Option{}
		for _, kind := range kinds {
			for _, text := range rapid.SliceOfN(kind.text, 0, 2).Draw(t, kind.flag) {
				opts = append(opts, kind.layer(text))
				if kind.flag == "--values" {
					text = f.WriteFile("values.yaml", []byte(text))
				}
				flags = append(flags, kind.flag+"="+text)
			}
		}
		want, helmErr := f.Helm3().Try("template", flags...)
		got, err := f.TryRender(Archive(archive), RenderWith(opts...))
		require.Equal(t, helmErr != nil, err != nil, "Helm: %v; kdumgr: %v", helmErr, err)
		require.Equal(t, want, got.GetManifest())
		if err == nil {
			merged++
		}
	})
	require.Greater(t, merged, checks/3, "too few of the drawn layers are valid")
}

func TestValuesAndFilesAsPeopleSaveThem(t *testing.T) {
	f := NewFixture(t).WithoutCluster()
	web := f.NewWebServer(nil)
	const want = `{"amf":{"name":"Zürich","port":38412,"text":"a\nb\n"},"base":{"port":38412}}`
	const rest = "  name: Zürich\n  text: |\n    a\n    b\n"
	savings := map[string]func(string) string{
		"clean": func(text string) string { return text },
		"CRLF":  func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
		"both":  func(text string) string { return "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n") },
	}
	// Each function sends a text of values in another way, and returns a render that prints the values.
	ways := map[string]func(text string) (*kdumgrv1.RenderResponse, error){
		"files": func(text string) (*kdumgrv1.RenderResponse, error) {
			return f.TryRender(&kdumgrv1.Chart{Files: Files{"values.yaml": text, "NOTES.txt": AllValues}})
		},
	}
	viaLayer := func(name string, send func(text string) Option) {
		ways[name] = func(text string) (*kdumgrv1.RenderResponse, error) {
			return f.TryRender(&kdumgrv1.Chart{Files: Files{"NOTES.txt": AllValues}}, RenderWith(send(text)))
		}
	}
	viaLayer("yaml", Values)
	viaLayer("url", func(text string) Option { return ValuesAt(web.Put("/values", []byte(text)), nil) })
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		viaLayer(fmt.Sprint("UTF-16 ", order), func(text string) Option {
			wide, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.TrimPrefix(text, "\uFEFF"))
			require.NoError(t, err)
			return ValuesAt(web.Put("/values", []byte(wide)), nil)
		})
	}
	for name, text := range map[string]struct{ text, values, warning, fault string }{
		"plain":         {text: "base: {port: 38412}\namf:\n  port: 38412\n" + rest, values: want},
		"JSON":          {text: strings.ReplaceAll(want, `,"`, ",\n\t\""), values: want},
		"anchors":       {text: "base: &base {port: 38412}\namf:\n  <<: *base\n" + rest, values: want},
		"documents":     {text: "---\nbase: &base {port: 38412}\namf: *base\n---\n# nothing\n---\namf:\n" + rest, values: want},
		"only comments": {text: "# nothing yet\n\n", values: "{}"},
		"duplicate key": {text: "a: 1\na: 2\n", values: `{"a":2}`, warning: "line 2"},
		"tabs":          {text: "a: 1\n---\namf:\n\tport: 1\n", fault: "not tabs"},
	} {
		for saving, save := range savings {
			for way, send := range ways {
				got, err := send(save(text.text))
				if text.fault != "" {
					require.ErrorContains(t, err, text.fault, "%s, %s, %s", name, saving, way)
					require.ErrorContains(t, err, "line 4")
					continue
				}
				require.NoError(t, err, "%s, %s, %s", name, saving, way)
				require.Equal(t, text.values, got.GetNotes(), "%s, %s, %s", name, saving, way)
				require.Equal(t, text.warning != "", len(got.GetWarnings()) > 0, "%s, %s, %s: %s", name, saving, way, got.GetWarnings())
				require.Contains(t, strings.Join(got.GetWarnings(), ""), text.warning)
			}
		}
	}

	manifests := func(save func(string) string) string {
		return f.Render(&kdumgrv1.Chart{Files: Files{"a.yaml": save("---" + ConfigMap + "\n---" + Deployment),
			"b.yaml": save("# none\n")}}).GetManifest()
	}
	require.Equal(t, manifests(savings["clean"]), manifests(savings["both"]))
	twice := f.Render(&kdumgrv1.Chart{Files: Files{"a.yaml": ConfigMap + "\ndata: {}"}})
	require.Contains(t, twice.GetWarnings()[0], "a.yaml")
	f.RequireError(ErrOf(f.TryRender(&kdumgrv1.Chart{Files: Files{"a.yaml": "metadata:\n\tname: a"}})),
		codes.InvalidArgument, kdu.TemplateError, "a.yaml", "not tabs")
	f.RequireError(ErrOf(ways["url"]("name: Z\xfcrich")), codes.InvalidArgument, kdu.InvalidValues, "save it as UTF-8")
	f.RequireError(ErrOf(ways["url"]("a\x00:\x00 \x001\x00")), codes.InvalidArgument, kdu.InvalidValues, "UTF-16 without a byte-order mark")
}
