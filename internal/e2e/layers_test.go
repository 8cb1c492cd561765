package e2e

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
)

func valuesAt(url string, credentials *kdumgrv1.Credentials) arg {
	return layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_Url{Url: url}, Credentials: credentials})
}

func setString(text string) arg {
	return layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetString{SetString: text}})
}

func setJSON(text string) arg {
	return layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetJson{SetJson: text}})
}

func setLiteral(text string) arg {
	return layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetLiteral{SetLiteral: text}})
}

func sensitive(add arg) arg {
	return func(r *kdumgrv1.UpgradeRequest) {
		add(r)
		r.Values[len(r.Values)-1].Sensitive = true
	}
}

const allValues = "{{ toJson .Values }}"

func TestLayersInONAPsOrder(t *testing.T) {
	s := newSite(t)
	site := s.newWeb(nil).demand(basicLogin)
	config := site.put("/config.yaml", []byte("{a: config, b: config, c: config}"))
	s.install(s.chartOf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: `+allValues+`}`),
		valuesAt(config, login()), values(`{"b": "runtime", "c": "runtime"}`), setString("c=01"))
	require.Equal(t, map[string]string{"a": "config", "b": "runtime", "c": "01"}, s.config("config"))

	s.refused(errOf(s.tryUpgrade(valuesAt(config, nil))), codes.PermissionDenied, kdu.SourceDenied, "values[0].url")
	s.refused(errOf(s.tryUpgrade(set("a=1"), valuesAt(config+".old", login()))), codes.NotFound, kdu.ValuesNotFound, "values[1].url", "404")
	s.refused(errOf(s.tryUpgrade(valuesAt("file://"+s.file("values.yaml", []byte("a: 1")), nil))), codes.InvalidArgument, kdu.InvalidArgument, "values[0].url")
	broken := s.refused(errOf(s.tryUpgrade(valuesAt(site.put("/broken", []byte("a: 1\n b: 2")), login()))), codes.InvalidArgument, kdu.InvalidValues, "values[0].url: line 2")
	require.Equal(t, "values[0].url", broken.field)
	require.Equal(t, "1 deployed", s.history())
}

func TestLiteralsAndListItemsAreNotParsed(t *testing.T) {
	s := newSite(t).noCluster()
	list := layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetList{SetList: &kdumgrv1.SetList{Key: "b.c", Items: []string{"x,y", "{z}", "1", ""}}}})
	require.Equal(t, `{"a":"{1,2},d=\\e","b":{"c":["x,y","{z}","1",""]}}`, s.print(allValues, given(setLiteral(`a={1,2},d=\e`), list)))
}

func TestSensitiveValuesAreMaskedInLaterRevisionsToo(t *testing.T) {
	s := newSite(t)
	const first, second = "opc-63bfa50ee6523365", "opc-8baf473f2f8fd094"
	archive := s.pack(files{
		"templates/config.yaml": configMap, "templates/NOTES.txt": "{{ .Values.value }} {{ b64enc .Values.value }} {{ .Values.open }}",
		"templates/check.yaml": `{{ if .Values.fail }}{{ fail (print "bad key " .Values.value) }}{{ end }}`,
	})
	hidden := kdu.Mask + " " + kdu.Mask + " visible-text"
	args := []arg{sensitive(set("value=" + first)), set("open=visible-text")}
	require.Equal(t, hidden, s.render(sent(archive), given(args...)).GetNotes())
	require.NotContains(t, s.render(sent(archive), given(args...), validate).String(), first)
	require.Contains(t, s.render(sent(archive), given(args...), func(r *kdumgrv1.RenderRequest) { r.RevealSecrets = true }).GetManifest(), first)
	require.Contains(t, s.noCluster().render(sent(archive), given(args...)).GetManifest(), first)

	s.install(archive, args...)
	require.Equal(t, first, s.config("config")["value"])
	require.Equal(t, hidden, s.status().GetNotes())
	s.upgrade(set("value=" + second))
	status, err := s.server.Status(s.ctx, &kdumgrv1.StatusRequest{ClusterId: s.cluster, Namespace: s.namespace, Name: s.name, IncludeManifest: true})
	require.NoError(t, err)
	require.Equal(t, hidden, status.GetNotes())
	require.NotContains(t, status.String(), second)
	s.refused(errOf(s.tryUpgrade(set("fail=true"))), codes.InvalidArgument, kdu.TemplateError, "bad key "+kdu.Mask)
	require.NotContains(t, s.server.Log(), "opc-")
}

func TestSensitiveTextIsMaskedHoweverItIsLaidOut(t *testing.T) {
	s := newSite(t)
	secrets := values(`{key: "-----BEGIN KEY-----\nhunter2 one\nhunter2two\n", quoted: "it's: hunter2", long: "` + strings.Repeat("hunter2 ", 30) + `end"}`)
	got := s.render(sent(s.pack(files{
		"templates/NOTES.txt": "{{ .Values.key | indent 2 }} -----BEGIN other", "templates/config.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  all: |{{ toYaml .Values | nindent 4 }}",
	})), given(sensitive(secrets)))
	require.NotContains(t, got.String(), "hunter2")
	require.Equal(t, kdu.Mask+" -----BEGIN other", strings.Join(strings.Fields(got.GetNotes()), " "))
}

// Helm applies its flags by kind, so the layers are drawn in that order.
func TestRandomLayersMergeAsHelmsFlagsDo(t *testing.T) {
	s := newSite(t).noCluster()
	archive := s.pack(files{"values.yaml": "{a: {b: default, c: [1, 2]}, c: 5}", "templates/values.yaml": "# " + allValues + "\n{kind: List}"})
	file := s.file("chart.tgz", archive)
	key := rapid.SampledFrom([]string{"a", "b", "c", "d", "e", "f"})
	path := rapid.Custom(func(t *rapid.T) string {
		return strings.Join(rapid.SliceOfN(key, 1, 3).Draw(t, "keys"), ".") + rapid.SampledFrom([]string{"", "", "", "[0]", "[1].a", `\.x`}).Draw(t, "end")
	})
	var value func(depth int) *rapid.Generator[json.RawMessage]
	tree := func(depth int) *rapid.Generator[json.RawMessage] {
		return rapid.Map(rapid.MapOfN(key, value(depth), 0, 3), func(m map[string]json.RawMessage) json.RawMessage {
			text, _ := json.Marshal(m)
			return text
		})
	}
	value = func(depth int) *rapid.Generator[json.RawMessage] {
		leaf := rapid.Map(rapid.SampledFrom([]string{"null", "true", "7", "1.5", `"x"`, `""`, "[]", `[{"a":1},2]`}), func(text string) json.RawMessage { return []byte(text) })
		if depth == 0 {
			return leaf
		}
		return rapid.OneOf(leaf, tree(depth-1))
	}
	pair := rapid.Custom(func(t *rapid.T) string {
		return path.Draw(t, "path") + "=" + rapid.SampledFrom([]string{"x", "7", "007", "true", "null", "", "{x,1}", `x\,y`, "1.5", "x,f=2"}).Draw(t, "text")
	})
	kinds := []struct {
		flag  string
		text  *rapid.Generator[string]
		layer func(string) arg
	}{
		{"--values", rapid.Map(tree(2), func(text json.RawMessage) string { return string(text) }), values},
		{"--set-json", rapid.Custom(func(t *rapid.T) string { return path.Draw(t, "path") + "=" + string(value(1).Draw(t, "json")) }), setJSON},
		{"--set", pair, set}, {"--set-string", pair, setString}, {"--set-literal", pair, setLiteral},
	}
	merged := 0
	rapid.Check(t, func(t *rapid.T) {
		flags, args := []string{file}, []arg{}
		for _, kind := range kinds {
			for _, text := range rapid.SliceOfN(kind.text, 0, 2).Draw(t, kind.flag) {
				if args = append(args, kind.layer(text)); kind.flag == "--values" {
					text = s.file("values.yaml", []byte(text))
				}
				flags = append(flags, kind.flag+"="+text)
			}
		}
		want, helmErr := s.helm3().try("template", flags...)
		got, err := s.tryRender(sent(archive), given(args...))
		require.Equal(t, helmErr != nil, err != nil, "Helm: %v; kdumgr: %v", helmErr, err)
		require.Equal(t, want, got.GetManifest())
		if err == nil {
			merged++
		}
	})
	require.Greater(t, merged, 50)
}

func TestValuesAndFilesAsPeopleSaveThem(t *testing.T) {
	s := newSite(t).noCluster()
	site := s.newWeb(nil)
	const want = `{"amf":{"name":"Zürich","port":38412,"text":"a\nb\n"},"base":{"port":38412}}`
	const rest = "  name: Zürich\n  text: |\n    a\n    b\n"
	savings := map[string]func(string) string{
		"clean": func(text string) string { return text },
		"CRLF":  func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
		"both":  func(text string) string { return "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n") },
	}
	// Each way to send a text gives the values that a chart sees.
	ways := map[string]func(text string) (*kdumgrv1.RenderResponse, error){
		"files": func(text string) (*kdumgrv1.RenderResponse, error) {
			return s.tryRender(&kdumgrv1.Chart{Files: files{"values.yaml": text, "NOTES.txt": allValues}})
		},
	}
	viaLayer := func(name string, send func(text string) arg) {
		ways[name] = func(text string) (*kdumgrv1.RenderResponse, error) {
			return s.tryRender(&kdumgrv1.Chart{Files: files{"NOTES.txt": allValues}}, given(send(text)))
		}
	}
	viaLayer("yaml", values)
	viaLayer("url", func(text string) arg { return valuesAt(site.put("/values", []byte(text)), nil) })
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		viaLayer(fmt.Sprint("UTF-16 ", order), func(text string) arg {
			wide, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.TrimPrefix(text, "\uFEFF"))
			require.NoError(t, err)
			return valuesAt(site.put("/values", []byte(wide)), nil)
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
		return s.render(&kdumgrv1.Chart{Files: files{"a.yaml": save("---" + configMap + "\n---" + deployment), "b.yaml": save("# none\n")}}).GetManifest()
	}
	require.Equal(t, manifests(savings["clean"]), manifests(savings["both"]))
	twice := s.render(&kdumgrv1.Chart{Files: files{"a.yaml": configMap + "\ndata: {}"}})
	require.Contains(t, twice.GetWarnings()[0], "a.yaml")
	s.refused(errOf(s.tryRender(&kdumgrv1.Chart{Files: files{"a.yaml": "metadata:\n\tname: a"}})), codes.InvalidArgument, kdu.TemplateError, "a.yaml", "not tabs")
	s.refused(errOf(ways["url"]("name: Z\xfcrich")), codes.InvalidArgument, kdu.InvalidValues, "save it as UTF-8")
	s.refused(errOf(ways["url"]("a\x00:\x00 \x001\x00")), codes.InvalidArgument, kdu.InvalidValues, "UTF-16 without a byte-order mark")
}
