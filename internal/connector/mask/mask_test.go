package mask

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

func parse(t *testing.T, text string) []manifest.Document {
	t.Helper()
	documents, err := manifest.Parse(text, "test.yaml")
	require.NoError(t, err)
	return documents
}

func object(t *testing.T, kind, fields string) *kube.Object {
	t.Helper()
	return parse(t, "apiVersion: v1\nkind: "+kind+"\n"+fields)[0].Body
}

// promisedForms returns the forms of a secret that Masker.Text promises to find.
func promisedForms(t *testing.T, secret string) map[string]string {
	quoted := strconv.Quote(secret)
	asJSON, err := json.Marshal(secret)
	require.NoError(t, err)
	return map[string]string{
		"plain":         secret,
		"base64":        base64.StdEncoding.EncodeToString([]byte(secret)),
		"double-quoted": quoted[1 : len(quoted)-1],
		"single-quoted": strings.ReplaceAll(secret, "'", "''"),
		"JSON":          string(asJSON[1 : len(asJSON)-1]),
		"URL":           url.QueryEscape(secret),
		"indented":      strings.ReplaceAll(secret, "\n", "\n    "),
		"folded":        strings.Join(strings.Fields(secret), "\n  "),
	}
}

func FuzzNoSecretSurvivesMasking(f *testing.F) {
	for _, secret := range []string{
		"hunter2", "p@ss w0rd&=/+", `it's "quoted" \ <b>`, "-----BEGIN KEY-----\nAAAA\nBBBB\n-----END KEY-----\n",
		"  padded secret\t", "пароль", "\xff\xfe\x00binary", "aaaaaaa", "ab ab ab cd",
	} {
		f.Add(secret, "password: ", " was refused")
		f.Add(secret, secret[:3], secret)
	}
	f.Fuzz(func(t *testing.T, secret, before, after string) {
		// Short secrets are not searched for, and a secret that overlaps the mask may seem to survive in the mask.
		trimmed := strings.TrimSpace(secret)
		if utf8.RuneCountInString(trimmed) < 6 || strings.Contains(secret, "_") || trimmed == strings.Trim(kdu.Mask, "_") {
			t.Skip()
		}
		secretWith := func(field, value string) []manifest.Document {
			fields := map[string]any{"apiVersion": "v1", "kind": "Secret", field: map[string]any{"key": value}}
			return []manifest.Document{{Body: &kube.Object{Object: fields}}}
		}
		var added, fromData, fromStringData Masker
		added.AddValues(secret)
		fromData.AddSecrets(secretWith("data", base64.StdEncoding.EncodeToString([]byte(secret))))
		fromStringData.AddSecrets(secretWith("stringData", secret))

		for name, form := range promisedForms(t, secret) {
			for _, masker := range []*Masker{&added, &fromData, &fromStringData} {
				masked := masker.Text(before + " " + form + " " + after)
				require.Contains(t, masked, kdu.Mask, name)
				require.NotContains(t, masked, form, name)
				require.NotContains(t, masked, strings.TrimSpace(secret), name)
			}
		}
	})
}

func TestTextMasksOnlySecrets(t *testing.T) {
	var masker Masker
	require.Equal(t, "hunter2", masker.Text("hunter2"))
	masker.AddSecrets(parse(t, `
{apiVersion: v1, kind: Secret, stringData: {a: hunter2, b: hunter2-longer, short: admin, runes: ключ, db: open5gs, phrase: open sesame}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: open5gs-amf}, data: {a: public-value}}
---
{apiVersion: example.com/v1, kind: Secret, stringData: {a: custom-kind}}`))

	for text, want := range map[string]string{
		"a hunter2 b hunter2":      "a __MASKED__ b __MASKED__",
		"hunter2-longer":           "__MASKED__",
		"open open\n   sesame!":    "open __MASKED__!",
		"open door":                "open door",
		"admin ключ":               "admin ключ",
		"Pod open5gs-amf":          "Pod open5gs-amf",
		"public-value custom-kind": "public-value custom-kind",
	} {
		require.Equal(t, want, masker.Text(text))
	}

	masker.AddValues("open5gs")
	require.Equal(t, "__MASKED__-amf", masker.Text("open5gs-amf"), "a sensitive value is masked even in a name")
}

func TestObjectMasksACopy(t *testing.T) {
	var masker Masker
	masker.AddValues("hunter2", "12345678")
	for _, c := range []struct{ kind, fields, want string }{
		{"Secret", "data: {a: eA==}\nstringData: {b: x}", "data: {a: __MASKED__}\nstringData: {b: __MASKED__}"},
		{"Secret", "stringData: malformed", "stringData: __MASKED__"},
		{"Pod", "spec: {args: [--password=hunter2], pin: 12345678, port: 80}",
			"spec: {args: [--password=__MASKED__], pin: __MASKED__, port: 80}"},
	} {
		original := object(t, c.kind, c.fields)
		require.Equal(t, object(t, c.kind, c.want), masker.Object(original))
		require.Equal(t, object(t, c.kind, c.fields), original)
	}
	require.True(t, masker.Hides(map[string]any{"a": []any{"hunter2"}}))
	require.False(t, masker.Hides(map[string]any{"a": []any{"public"}}))
}

func TestPairShowsWhichSecretsChange(t *testing.T) {
	const maskedBefore, maskedAfter = "__MASKED__ (before)", "__MASKED__ (after)"
	var masker Masker
	masker.AddValues("hunter2")
	for _, c := range []struct{ name, kind, before, after, wantBefore, wantAfter string }{
		{"unchanged Secret", "Secret", "eA==", "eA==", kdu.Mask, kdu.Mask},
		{"changed Secret", "Secret", "eA==", "eQ==", maskedBefore, maskedAfter},
		{"secret replaced by an unknown value", "ConfigMap", "hunter2", "successor", maskedBefore, maskedAfter},
		{"change beside a secret", "ConfigMap", "old hunter2", "new hunter2", "old __MASKED__", "new __MASKED__"},
		{"public change", "ConfigMap", "old", "new", "old", "new"},
	} {
		t.Run(c.name, func(t *testing.T) {
			with := func(value string) *kube.Object { return object(t, c.kind, "data: {key: "+value+"}") }
			before, after := masker.Pair(with(c.before), with(c.after))
			require.Equal(t, with(c.wantBefore), before)
			require.Equal(t, with(c.wantAfter), after)
		})
	}

	before, after := masker.Pair(nil, object(t, "Secret", "data: {key: eA==}"))
	require.Nil(t, before)
	require.Equal(t, object(t, "Secret", "data: {key: __MASKED__}"), after)
}
