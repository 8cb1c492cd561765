package render

import (
	"testing"

	"github.com/stretchr/testify/require"
	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

const jobSpec = "spec: {template: {spec: {containers: [{name: c, envFrom: [{configMapRef: {name: own}}]}]}}}"

func initJob(t *testing.T, template, valuesYAML string) Job {
	job := newJob(t, chartFiles{"templates/a.yaml": template}, valuesYAML)
	job.StackInit, job.Revision = true, 7
	return job
}

func envFrom(secret string) []any {
	return []any{map[string]any{"configMapRef": map[string]any{"name": "own"}}, map[string]any{"secretRef": map[string]any{"name": secret}}}
}

func TestInitContainersGetEnvFromASecret(t *testing.T) {
	out := mustRender(t, initJob(t, object("batch/v1", "Job", "seed")+jobSpec, "env: {IMSI: 999010000000123, UNSET: null, MAP: {a: b}}"))
	documents, err := manifest.ParseAll(out.Manifest)
	require.NoError(t, err)
	require.Len(t, documents, 2)
	require.Equal(t, "north-env", documents[0].Body.GetName())
	require.Equal(t, map[string]any{"IMSI": "999010000000123"}, documents[0].Body.Object["stringData"])
	require.Equal(t, envFrom("north-env"), documents[1].Containers()[0]["envFrom"])
	require.Equal(t, "7", documents[1].Body.GetAnnotations()[manifest.RunAnnotation])
	require.Empty(t, out.Hooks)
}

func TestInitWithoutEnvHasNoSecret(t *testing.T) {
	out := mustRender(t, initJob(t, object("batch/v1", "Job", "seed")+jobSpec, ""))
	require.Len(t, out.Manifest, 1)
	require.NotContains(t, out.Manifest[0].Text, "secretRef")
}

func TestInitHooksGetASecretThatIsAnEarlierHook(t *testing.T) {
	hook := object("batch/v1", "Job", "seed") + "  annotations: {helm.sh/hook: pre-install, helm.sh/hook-weight: '-100'}\n" + jobSpec
	out := mustRender(t, initJob(t, hook, "env: {A: b}"))
	require.Len(t, out.Hooks, 2)
	job, secret := out.Hooks[0], out.Hooks[1]
	require.Equal(t, "north-env-for-hooks", secret.Name)
	require.Equal(t, []release.HookEvent{release.HookPreInstall}, secret.Events)
	require.Less(t, secret.Weight, job.Weight)
	documents, err := manifest.Parse(job.Manifest, job.Path)
	require.NoError(t, err)
	require.Equal(t, envFrom(secret.Name), documents[0].Containers()[0]["envFrom"])
}

func TestInitPodMustBeAbleToComplete(t *testing.T) {
	pod := object("v1", "Pod", "seed")
	mustRender(t, initJob(t, pod+"spec: {restartPolicy: Never}", ""))
	renderError(t, initJob(t, pod+"spec: {restartPolicy: Always}", ""), kdu.InvalidObject)
	renderError(t, initJob(t, pod+"spec: {}", ""), kdu.InvalidObject)
}
