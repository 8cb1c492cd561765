package lifecycle

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestGetReleaseMasksSecretsUnlessAsked(t *testing.T) {
	f := NewFixture(t)
	const password = "correct-horse-battery"
	f.Install(f.Pack(Files{
		"templates/NOTES.txt":   "{{ .Values.password }}",
		"templates/secret.yaml": "# {{ .Values.password }}\n{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {p: {{ .Values.password }} }}",
		"templates/hook.yaml": `{apiVersion: v1, kind: ConfigMap, metadata: {name: h, annotations: {helm.sh/hook: post-install}},
			data: {p: {{ .Values.password }} }}`,
	}), Set("password="+password))
	req := &kdumgrv1.GetReleaseRequest{ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release, IncludeAllValues: true}
	masked, err := f.Server.GetRelease(f.Ctx, req)
	require.NoError(t, err)
	require.NotContains(t, masked.String(), password)
	require.Contains(t, masked.GetRelease().GetRendered().GetManifest(), "kind: Secret")
	require.Contains(t, masked.GetRelease().GetRendered().GetHooks()[0].GetManifest(), kdu.Mask)

	req.IncludeChart = true
	f.RequireError(ErrOf(f.Server.GetRelease(f.Ctx, req)), codes.InvalidArgument, kdu.InvalidArgument, "reveal_secrets")
	req.RevealSecrets = true
	revealed, err := f.Server.GetRelease(f.Ctx, req)
	require.NoError(t, err)
	require.Equal(t, f.Helm3().Run("get manifest"), revealed.GetRelease().GetRendered().GetManifest()+"\n")

	_, err = f.Server.Upgrade(f.Ctx, &kdumgrv1.UpgradeRequest{ClusterId: f.ClusterID, Name: f.Release, Namespace: f.Namespace, RenderOnly: true})
	f.RequireError(err, codes.InvalidArgument, kdu.InvalidArgument, "reveal_secrets")
}

func TestPlanShowsWhatAReplacementWouldRemove(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(ConfigMap, Deployment))
	f.Patch("ConfigMap", "config", "data: {added: by-others}")
	plan, err := f.Server.Upgrade(f.Ctx, &kdumgrv1.UpgradeRequest{
		ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release, ValidateOnly: true, Options: &kdumgrv1.Options{ReplaceObjects: true},
	})
	require.NoError(t, err)
	require.Equal(t, "config", plan.GetChanges()[0].GetName())
	require.Contains(t, plan.GetChanges()[0].GetDiff(), "-  added: by-others")
	require.Equal(t, "by-others", f.ConfigMap("config")["added"])
}

func TestChangeReturnsItsRevisionAlsoWhenItIsRepeated(t *testing.T) {
	f := NewFixture(t)
	req := &kdumgrv1.InstallRequest{
		ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release, Chart: Archive(f.ChartOf(ConfigMap)), RequestId: "once", IncludeRelease: true,
	}
	f.RequireError(ErrOf(f.Server.Install(f.Ctx, req)), codes.InvalidArgument, kdu.InvalidArgument, "reveal_secrets")
	req.RevealSecrets = true
	first, err := f.Server.Install(f.Ctx, req)
	require.NoError(t, err)
	require.Contains(t, first.GetRelease().GetRendered().GetManifest(), "kind: ConfigMap")
	// The first call has taken the revision from the server's memory, so this one reads it from the cluster.
	repeated, err := f.Server.Install(f.Ctx, req)
	require.NoError(t, err)
	RequireProtosEqual(t, first.GetRelease(), repeated.GetRelease())
}
