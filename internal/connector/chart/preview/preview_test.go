package preview

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/chart/render"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/mask"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func rendered() render.Output {
	return render.Output{
		CRDFiles: []manifest.Manifest{{Source: "amf/crds/slice.yaml", Text: "crd"}},
		Manifest: []manifest.Manifest{
			{Source: "amf/templates/net.yaml", Text: "n2"},
			{Source: "amf/charts/db/templates/db.yaml", Text: "db"},
			{Source: "amf/templates/net.yaml", Text: "n3"},
		},
		Hooks: []*release.Hook{
			{Path: "amf/templates/migrate.yaml", Manifest: "migrate", Events: []release.HookEvent{release.HookPreInstall}},
			{Path: "amf/templates/tests/ping.yaml", Manifest: "ping", Events: []release.HookEvent{release.HookTest}},
		},
	}
}

func TestManifestHasCRDsThenObjectsThenHooks(t *testing.T) {
	response, err := New(rendered(), nil).Response(nil)
	require.NoError(t, err)
	require.Equal(t, `---
# Source: amf/crds/slice.yaml
crd
---
# Source: amf/templates/net.yaml
n2
---
# Source: amf/charts/db/templates/db.yaml
db
---
# Source: amf/templates/net.yaml
n3
---
# Source: amf/templates/migrate.yaml
migrate
---
# Source: amf/templates/tests/ping.yaml
ping
`, response.GetManifest())
	require.Equal(t, []string{"crd"}, response.GetCrds())
	require.Equal(t, "---\n# Source: amf/templates/net.yaml\nn2\n---\n# Source: amf/templates/net.yaml\nn3\n",
		response.GetManifests()["templates/net.yaml"])
}

func TestSkippedHooksAreLeftOut(t *testing.T) {
	require.Empty(t, New(rendered(), &kdumgrv1.RenderRequest{SkipHooks: true}).Hooks)
	require.Equal(t, []manifest.Manifest{{Source: "amf/templates/migrate.yaml", Text: "migrate"}},
		New(rendered(), &kdumgrv1.RenderRequest{SkipTests: true}).Hooks)
}

func TestShowOnlySelectsFilesByGlob(t *testing.T) {
	for pattern, want := range map[string][]string{
		"templates/net.yaml":     {"templates/net.yaml"},
		"./templates/net.yaml":   {"templates/net.yaml"},
		"templates/*.yaml":       {"templates/migrate.yaml", "templates/net.yaml"},
		"charts/**":              {"charts/db/templates/db.yaml"},
		"templates/**/p?ng.yaml": {"templates/tests/ping.yaml"},
	} {
		response, err := New(rendered(), nil).Response([]string{pattern})
		require.NoError(t, err, pattern)
		require.Equal(t, want, slices.Sorted(maps.Keys(response.GetManifests())), pattern)
	}
}

func TestShowOnlyFollowsPatternOrderAndPrintsNothingTwice(t *testing.T) {
	response, err := New(rendered(), nil).Response([]string{"templates/migrate.yaml", "crds/*", "templates/m*"})
	require.NoError(t, err)
	require.Equal(t, "---\n# Source: amf/templates/migrate.yaml\nmigrate\n---\n# Source: amf/crds/slice.yaml\ncrd\n",
		response.GetManifest())
}

func TestBadShowOnlyPatternIsNamedByIndex(t *testing.T) {
	for pattern, want := range map[string]string{
		"templates/[":                  "glob",
		"templates/absent.yaml":        "templates/migrate.yaml, templates/net.yaml",
		"templates/{net,migrate}.yaml": "matches no file",
	} {
		_, err := New(rendered(), nil).Response([]string{"crds/*", pattern})
		require.ErrorContains(t, err, want)
		require.Equal(t, kdu.InvalidArgument, kdu.AsError(err).Reason)
		require.Equal(t, "show_only[1]", kdu.AsError(err).Field)
	}
}

func TestMaskRewritesOnlyDocumentsWithASecret(t *testing.T) {
	const (
		header = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"
		clean  = header + "# a comment\ndata: {a: b}"
		folded = header + "data:\n  password: correct-horse\n    battery-staple"
		secret = "correct-horse battery-staple"
	)
	p := New(render.Output{
		Manifest: []manifest.Manifest{{Source: "amf/clean.yaml", Text: clean}, {Source: "amf/folded.yaml", Text: folded}},
		Hooks:    []*release.Hook{{Path: "amf/templates/hook.yaml", Manifest: folded}},
		Notes:    "log in with " + secret, Warnings: []string{"weak: " + secret},
	}, nil)
	var masker mask.Masker
	masker.AddValues(secret)
	require.NoError(t, p.Mask(&masker))

	require.Equal(t, clean, p.Objects[0].Text)
	for _, text := range []string{p.Objects[1].Text, p.Hooks[0].Text, p.Notes, p.Warnings[0]} {
		require.Contains(t, text, kdu.Mask)
		require.NotContains(t, text, "correct-horse")
		require.NotContains(t, text, "battery-staple")
	}
}
