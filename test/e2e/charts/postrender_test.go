package charts

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestOSMsLabelsStayInSelectors(t *testing.T) {
	f := NewFixture(t)
	archive := f.ChartOf(Deployment, ConfigMap)
	// This script stands in for OSM's post-renderer.
	script := f.WriteFile("post-render",
		[]byte("#!/bin/sh\nexec /bin/sed 's|{app: main}|{app: main, managed-by: osm.etsi.org, osm.etsi.org/ns-id: \"0123\"}|'\n"))
	require.NoError(t, os.Chmod(script, 0o700))
	f.Helm3().Install(archive, "--post-renderer", script)
	selector := func() string { return f.Field("Deployment.apps", "main", "spec", "selector", "matchLabels") }
	before := selector()
	require.Contains(t, before, "ns-id:0123")
	f.RequireError(ErrOf(f.TryUpgrade(Chart(archive))), codes.FailedPrecondition, kdu.ImmutableField, "selector")

	osm := &kdumgrv1.PostRender{IncludeSelectors: true,
		Labels: map[string]string{"managed-by": "osm.etsi.org", "osm.etsi.org/ns-id": "0123"}}
	f.Upgrade(Chart(archive), PostRender(osm))
	f.Upgrade(Set("tag=2"))
	f.RequireError(ErrOf(f.TryUpgrade(PostRender(&kdumgrv1.PostRender{}))), codes.FailedPrecondition, kdu.ImmutableField, "undone")
	f.Upgrade(Set("tag=3"))
	f.Helm3().Upgrade(archive, "--post-renderer", script)
	f.Upgrade(Chart(archive), Set("tag=4"))
	require.Equal(t, before, selector())
	require.Equal(t, "0123", f.Get("ConfigMap", "config").GetLabels()["osm.etsi.org/ns-id"])
	require.Contains(t, f.Field("Deployment.apps", "main", "spec", "template", "spec", "containers"), "nf:4")
}

func TestPostRenderRunsKustomize(t *testing.T) {
	f := NewFixture(t).WithoutCluster()
	archive := f.Pack(Files{"templates/main.yaml": Deployment, "templates/config.yaml": ConfigMap + "\nimmutable: no",
		"templates/hook.yaml": Job("helm.sh/hook: pre-install")})
	got := f.Render(Archive(archive), RenderWith(PostRender(&kdumgrv1.PostRender{
		Labels: map[string]string{"site": "true"}, NodeSelector: map[string]string{"zone": "a"},
		Images: []*kdumgrv1.ImageOverride{{Name: "registry.invalid/nf", NewName: "mirror.invalid/nf", NewTag: "1.10"}},
		Patches: []*kdumgrv1.Patch{
			{Patch: "\uFEFFapiVersion: apps/v1\r\nkind: Deployment\r\nmetadata: {name: main}\r\nspec: {replicas: 3}"},
			{Patch: `[{"op": "add", "path": "/data/imsi", "value": "999010000000123"}]`, Target: &kdumgrv1.PatchTarget{Kind: "ConfigMap"}},
			{Patch: `[{"op": "remove", "path": "/spec"}]`, Target: &kdumgrv1.PatchTarget{Kind: "Deploymnt"}},
		},
	})))
	require.YAMLEq(t,
		`{apiVersion: apps/v1, kind: Deployment, metadata: {name: main, labels: {site: "true"}},
  spec: {replicas: 3, selector: {matchLabels: {app: main}},
  template: {metadata: {labels: {app: main, site: "true"}},
  spec: {nodeSelector: {zone: a}, containers: [{name: main, image: "mirror.invalid/nf:1.10"}]}}}}`,
		got.GetManifests()["templates/main.yaml"])
	require.YAMLEq(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: config, labels: {site: "true"}}, immutable: false, `+
		`data: {value: "", imsi: "999010000000123"}}`,
		got.GetManifests()["templates/config.yaml"])
	require.NotContains(t, got.GetManifests()["templates/hook.yaml"], "site")
	require.Equal(t, []string{"post_render.patches[2]: its target selects none of the chart's objects"}, got.GetWarnings())

	const invalid = codes.InvalidArgument
	try := func(changes *kdumgrv1.PostRender) error {
		return ErrOf(f.TryRender(Archive(archive), RenderWith(PostRender(changes))))
	}
	f.RequireError(try(&kdumgrv1.PostRender{Labels: map[string]string{"site": "a\nb: c"}}),
		invalid, kdu.InvalidArgument, "post_render.labels")
	harmless := &kdumgrv1.Patch{Patch: "{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {a: b}}"}
	for _, patch := range []string{"{apiVersion: v1, kind: Secret, metadata: {name: none}, stringData: {key: hunter2}}", "hunter2: [",
		"/etc/hunter2", "{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: [{key: hunter2}]}",
		`[{"op": "add", "path": "/a", "value": "hunter2"}]`} {
		failure := f.RequireError(try(&kdumgrv1.PostRender{Patches: []*kdumgrv1.Patch{harmless, {Patch: patch}, harmless}}),
			invalid, kdu.PostRenderFailed, "post_render.patches[1]: ")
		require.NotContains(t, failure.Message, "hunter2")
	}
}

func TestPostRenderChangesNothingElse(t *testing.T) {
	f := NewFixture(t).WithoutCluster()
	const object = `{apiVersion: example.com/v1, kind: Subscriber, spec: {imsi: 999700000000000001, all: [-999700000000000003]%s},
  metadata: {name: a, annotations: {config.kubernetes.io/local-config: "true", "80": http, empty: %s}}}`
	changes := PostRender(&kdumgrv1.PostRender{Images: []*kdumgrv1.ImageOverride{{Name: "none", NewTag: "1"}}, Patches: []*kdumgrv1.Patch{
		{Patch: "- {op: add, path: /spec/next, value: 999700000000000005}", Target: &kdumgrv1.PatchTarget{Name: "a"}},
		{Patch: "{apiVersion: example.com/v1, kind: Subscriber, metadata: {name: a}, spec: {9001: open}}"},
	}})
	got := f.Render(Archive(f.ChartOf(fmt.Sprintf(object, "", "null"))), RenderWith(changes))
	require.YAMLEq(t, fmt.Sprintf(object, `, next: 999700000000000005, "9001": open`, `""`), got.GetManifest())
	require.Contains(t, got.GetWarnings()[0], "post_render.images[0]")
	f.RequireError(ErrOf(f.TryRender(Archive(f.ChartOf(ConfigMap, ConfigMap)), RenderWith(changes))),
		codes.InvalidArgument, kdu.InvalidObject, "ConfigMap config twice")
}

func TestPullSecretsFollowTheirInstance(t *testing.T) {
	f := NewFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	config := func(name string) string { return f.Secret(name, ".dockerconfigjson") }
	archive := f.ChartOf(Job("helm.sh/hook: 'pre-install,pre-upgrade'"), ConfigMap)
	f.Install(archive, PullSecret("pull", `"first"`))
	require.Regexp(t, `secrets/pull.*jobs/task`, fmt.Sprint(recorder.TakeWrites()))
	require.Equal(t, "kubernetes.io/dockerconfigjson", f.Field("Secret", "pull", "type"))
	require.JSONEq(t, `{"auths": {"registry.invalid:5000": {"username": "operator", "password": "\"first\"", `+
		`"auth": "b3BlcmF0b3I6ImZpcnN0Ig=="}}}`, config("pull"))

	f.Delete("Secret", "pull")
	f.Upgrade()
	require.Contains(t, config("pull"), "first")
	f.RequireError(ErrOf(f.TryUpgrade(PullSecret("pull", "second"), PullSecret("extra", "second"), Set("tag=fails"))),
		codes.FailedPrecondition, kdu.HookFailed, "undone")
	require.Contains(t, config("pull"), "first")
	require.Nil(t, f.Get("Secret", "extra"))
	f.Upgrade(PullSecret("shared", "third"))
	require.Nil(t, f.Get("Secret", "pull"))

	other := f.Named("other")
	other.Install(f.Pack(nil), PullSecret("shared", "third"))
	f.Uninstall()
	require.Contains(t, config("shared"), "third")
	other.Uninstall()
	require.Nil(t, f.Get("Secret", "shared"))

	require.Error(t, ErrOf(f.TryInstall(archive, PullSecret("pull", "fourth"), Set("tag=fails"))))
	require.Nil(t, f.Get("Secret", "pull"))
	f.Create(`{apiVersion: v1, kind: Secret, metadata: {name: by-hand}, stringData: {a: b}}`)
	f.RequireError(ErrOf(f.TryInstall(archive, PullSecret("by-hand", "fifth"))), codes.FailedPrecondition, kdu.ObjectNotOwned, "by-hand")
	f.RequireError(ErrOf(f.TryInstall(archive, PullSecret("../pull", "fifth"))),
		codes.InvalidArgument, kdu.InvalidArgument, "registry_credentials[0].secret_name")
	require.NotContains(t, f.Server.Log(), "fourth")
}
