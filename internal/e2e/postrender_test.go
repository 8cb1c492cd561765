package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func postRender(changes *kdumgrv1.PostRender) arg {
	return func(r *kdumgrv1.UpgradeRequest) { r.PostRender = changes }
}

func TestOSMsLabelsStayInSelectors(t *testing.T) {
	s := newSite(t)
	archive := s.chartOf(deployment, configMap)
	// It stands in for OSM's post-renderer.
	script := s.file("post-render", []byte("#!/bin/sh\nexec /bin/sed 's|{app: main}|{app: main, managed-by: osm.etsi.org, osm.etsi.org/ns-id: \"0123\"}|'\n"))
	require.NoError(t, os.Chmod(script, 0o700))
	s.helm3().install(archive, "--post-renderer", script)
	selector := func() string { return s.field("Deployment.apps", "main", "spec", "selector", "matchLabels") }
	before := selector()
	require.Contains(t, before, "ns-id:0123")
	s.refused(errOf(s.tryUpgrade(chart(archive))), codes.FailedPrecondition, kdu.ImmutableField, "selector")

	osm := &kdumgrv1.PostRender{IncludeSelectors: true, Labels: map[string]string{"managed-by": "osm.etsi.org", "osm.etsi.org/ns-id": "0123"}}
	s.upgrade(chart(archive), postRender(osm))
	s.upgrade(set("tag=2"))
	s.refused(errOf(s.tryUpgrade(postRender(&kdumgrv1.PostRender{}))), codes.FailedPrecondition, kdu.ImmutableField, "undone")
	s.upgrade(set("tag=3"))
	s.helm3().upgrade(archive, "--post-renderer", script)
	s.upgrade(chart(archive), set("tag=4"))
	require.Equal(t, before, selector())
	require.Equal(t, "0123", s.get("ConfigMap", "config").GetLabels()["osm.etsi.org/ns-id"])
	require.Contains(t, s.field("Deployment.apps", "main", "spec", "template", "spec", "containers"), "nf:4")
}

func TestPostRenderRunsKustomize(t *testing.T) {
	s := newSite(t).noCluster()
	archive := s.pack(files{"templates/main.yaml": deployment, "templates/config.yaml": configMap + "\nimmutable: no", "templates/hook.yaml": job("helm.sh/hook: pre-install")})
	got := s.render(sent(archive), given(postRender(&kdumgrv1.PostRender{
		Labels: map[string]string{"site": "true"}, NodeSelector: map[string]string{"zone": "a"},
		Images: []*kdumgrv1.ImageOverride{{Name: "registry.invalid/nf", NewName: "mirror.invalid/nf", NewTag: "1.10"}},
		Patches: []*kdumgrv1.Patch{
			{Patch: "\uFEFFapiVersion: apps/v1\r\nkind: Deployment\r\nmetadata: {name: main}\r\nspec: {replicas: 3}"},
			{Patch: `[{"op": "add", "path": "/data/imsi", "value": "999010000000123"}]`, Target: &kdumgrv1.PatchTarget{Kind: "ConfigMap"}},
			{Patch: `[{"op": "remove", "path": "/spec"}]`, Target: &kdumgrv1.PatchTarget{Kind: "Deploymnt"}},
		},
	})))
	require.YAMLEq(t, `{apiVersion: apps/v1, kind: Deployment, metadata: {name: main, labels: {site: "true"}}, spec: {replicas: 3, selector: {matchLabels: {app: main}},
  template: {metadata: {labels: {app: main, site: "true"}}, spec: {nodeSelector: {zone: a}, containers: [{name: main, image: "mirror.invalid/nf:1.10"}]}}}}`,
		got.GetManifests()["templates/main.yaml"])
	require.YAMLEq(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: config, labels: {site: "true"}}, immutable: false, data: {value: "", imsi: "999010000000123"}}`,
		got.GetManifests()["templates/config.yaml"])
	require.NotContains(t, got.GetManifests()["templates/hook.yaml"], "site")
	require.Equal(t, []string{"post_render.patches[2]: its target selects none of the chart's objects"}, got.GetWarnings())

	const invalid = codes.InvalidArgument
	try := func(changes *kdumgrv1.PostRender) error {
		return errOf(s.tryRender(sent(archive), given(postRender(changes))))
	}
	s.refused(try(&kdumgrv1.PostRender{Labels: map[string]string{"site": "a\nb: c"}}), invalid, kdu.InvalidArgument, "post_render.labels")
	harmless := &kdumgrv1.Patch{Patch: "{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {a: b}}"}
	for _, patch := range []string{"{apiVersion: v1, kind: Secret, metadata: {name: none}, stringData: {key: hunter2}}", "hunter2: [", "/etc/hunter2", "{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: [{key: hunter2}]}",
		`[{"op": "add", "path": "/a", "value": "hunter2"}]`} {
		told := s.refused(try(&kdumgrv1.PostRender{Patches: []*kdumgrv1.Patch{harmless, {Patch: patch}, harmless}}), invalid, kdu.PostRenderFailed, "post_render.patches[1]: ")
		require.NotContains(t, told.message, "hunter2")
	}
}

func TestPostRenderChangesNothingElse(t *testing.T) {
	s := newSite(t).noCluster()
	const object = `{apiVersion: example.com/v1, kind: Subscriber, spec: {imsi: 999700000000000001, all: [-999700000000000003]%s},
  metadata: {name: a, annotations: {config.kubernetes.io/local-config: "true", "80": http, empty: %s}}}`
	changes := postRender(&kdumgrv1.PostRender{Images: []*kdumgrv1.ImageOverride{{Name: "none", NewTag: "1"}}, Patches: []*kdumgrv1.Patch{
		{Patch: "- {op: add, path: /spec/next, value: 999700000000000005}", Target: &kdumgrv1.PatchTarget{Name: "a"}},
		{Patch: "{apiVersion: example.com/v1, kind: Subscriber, metadata: {name: a}, spec: {9001: open}}"},
	}})
	got := s.render(sent(s.chartOf(fmt.Sprintf(object, "", "null"))), given(changes))
	require.YAMLEq(t, fmt.Sprintf(object, `, next: 999700000000000005, "9001": open`, `""`), got.GetManifest())
	require.Contains(t, got.GetWarnings()[0], "post_render.images[0]")
	s.refused(errOf(s.tryRender(sent(s.chartOf(configMap, configMap)), given(changes))), codes.InvalidArgument, kdu.InvalidObject, "ConfigMap config twice")
}

func pullSecret(name, password string) arg {
	return func(r *kdumgrv1.UpgradeRequest) {
		r.RegistryCredentials = append(r.RegistryCredentials,
			&kdumgrv1.RegistryCredential{SecretName: name, Server: "registry.invalid:5000", Username: username, Password: password})
	}
}

func TestPullSecretsFollowTheirInstance(t *testing.T) {
	s := newSite(t)
	recorder := s.newRecorder()
	s = s.register(recorder.kubeconfig)
	config := func(name string) string { return s.secret(name, ".dockerconfigjson") }
	archive := s.chartOf(job("helm.sh/hook: 'pre-install,pre-upgrade'"), configMap)
	s.install(archive, pullSecret("pull", `"first"`))
	require.Regexp(t, `secrets/pull.*jobs/task`, fmt.Sprint(recorder.take()))
	require.Equal(t, "kubernetes.io/dockerconfigjson", s.field("Secret", "pull", "type"))
	require.JSONEq(t, `{"auths": {"registry.invalid:5000": {"username": "operator", "password": "\"first\"", "auth": "b3BlcmF0b3I6ImZpcnN0Ig=="}}}`, config("pull"))

	s.delete("Secret", "pull")
	s.upgrade()
	require.Contains(t, config("pull"), "first")
	s.refused(errOf(s.tryUpgrade(pullSecret("pull", "second"), pullSecret("extra", "second"), set("tag=fails"))), codes.FailedPrecondition, kdu.HookFailed, "undone")
	require.Contains(t, config("pull"), "first")
	require.Nil(t, s.get("Secret", "extra"))
	s.upgrade(pullSecret("shared", "third"))
	require.Nil(t, s.get("Secret", "pull"))

	other := s.named("other")
	other.install(s.pack(nil), pullSecret("shared", "third"))
	s.uninstall()
	require.Contains(t, config("shared"), "third")
	other.uninstall()
	require.Nil(t, s.get("Secret", "shared"))

	require.Error(t, errOf(s.tryInstall(archive, pullSecret("pull", "fourth"), set("tag=fails"))))
	require.Nil(t, s.get("Secret", "pull"))
	s.create(`{apiVersion: v1, kind: Secret, metadata: {name: by-hand}, stringData: {a: b}}`)
	s.refused(errOf(s.tryInstall(archive, pullSecret("by-hand", "fifth"))), codes.FailedPrecondition, kdu.ObjectNotOwned, "by-hand")
	s.refused(errOf(s.tryInstall(archive, pullSecret("../pull", "fifth"))), codes.InvalidArgument, kdu.InvalidArgument, "registry_credentials[0].secret_name")
	require.NotContains(t, s.server.Log(), "fourth")
}
