package security

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/seal"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestKeysAreIntroducedAndRotatedWithoutLoss(t *testing.T) {
	f := NewFixture(t)
	dir := t.TempDir()
	stores := []string{"--mongo-uri=" + Env.MongoURI + f.Namespace, "--files=" + dir}
	restart := func(args ...string) {
		require.NoError(t, StopServer(f.Server))
		f = f.OnServer(f.StartServer(slices.Concat(stores, args)...))
	}
	repo := f.NewWebServer(nil).RequireAuth("Bearer " + marker)
	repo.Publish("amf", "1.0.0")
	f = f.OnServer(f.StartServer(stores...)).RegisterCluster(string(Env.Cluster.Kubeconfig) + "# " + marker)
	f.AddRepository("vendor", repo.URL, &kdumgrv1.Credentials{Token: marker})
	installed := f.Install(f.ChartOf(ConfigMap), PullSecret("pull", marker), RequestID("1"))
	require.True(t, hasMarker(f.DumpDatabase(f.Namespace)) && hasMarker(f.ReadAll(dir)))
	requireDataIntact := func() {
		t.Helper()
		f.Inspect(Ref("vendor/amf"))
		f.Delete("Secret", "pull")
		f.Upgrade()
		require.Contains(t, f.Secret("pull", ".dockerconfigjson"), marker)
		require.Equal(t, installed.GetOperation().GetId(),
			f.Install(f.ChartOf(ConfigMap), PullSecret("pull", marker), RequestID("1")).GetOperation().GetId())
	}

	old, next := f.CLI("key"), f.CLI("key")
	restart(f.KeyFileFlag(old))
	requireDataIntact()
	f.CLI(append(stores, "reseal", f.KeyFileFlag(old))...)
	require.False(t, hasMarker(f.DumpDatabase(f.Namespace)+f.ReadAll(dir)))
	require.NoDirExists(t, filepath.Join(dir, f.ClusterID))
	requireDataIntact()

	// A running server writes its heartbeat and its events.
	require.NoError(t, StopServer(f.Server))
	before := f.DumpDatabase(f.Namespace) + f.ReadAll(dir)
	for _, wrong := range []string{"--key-file=", f.KeyFileFlag(next)} {
		require.Regexp(t, `sealed with the key "\w{16}".*--key-file`, f.ServeFails(nil, append(stores, "--listen=127.0.0.1:0", wrong)...))
	}
	require.Contains(t, f.CLIFails(append(stores, "reseal", f.KeyFileFlag(next))...), "--key-file")
	require.Len(t, f.DumpDatabase(f.Namespace)+f.ReadAll(dir), len(before))
	f = f.OnServer(f.StartServer(append(stores, f.KeyFileFlag(old))...))
	require.Contains(t, f.CLIFails("reseal", stores[0], f.KeyFileFlag(next, old)), "give the server's --files")
	require.Contains(t, f.CLIFails("reseal --data-dir", t.TempDir(), f.KeyFileFlag(next, old)), "no records")

	// A replica that still has only the old key must neither read nor overwrite what the new key has encrypted.
	stale := f
	f = f.OnServer(f.StartServer(append(stores, f.KeyFileFlag(next, old))...))
	id := f.Named("held").Install(f.ChartOf(LoadBalancer), Async).GetOperation().GetId()
	f.AwaitLoadBalancer()
	f.CLI(append(stores, "reseal", f.KeyFileFlag(next, old))...)
	register := &kdumgrv1.InitClusterRequest{ClusterId: f.ClusterID, Kubeconfig: string(Env.Cluster.Kubeconfig)}
	for _, err := range []error{ErrOf(stale.Server.InitCluster(f.Ctx, register)),
		stale.TryAddRepository("vendor", f.NewWebServer(nil).URL, nil), ErrOf(stale.TryStatus())} {
		f.RequireError(err, codes.FailedPrecondition, kdu.WrongKey, "--key-file")
	}
	f.Cancel(id, false)
	f.AwaitEnd(id)
	f.RequireError(ErrOf(stale.TryReset(&kdumgrv1.ResetClusterRequest{Force: true})), codes.FailedPrecondition, kdu.WrongKey)
	id = f.Named("held").Install(f.ChartOf(LoadBalancer), Async).GetOperation().GetId()
	f.AwaitLoadBalancer()
	f.Eventually("its key counts as being in use again", func() bool {
		out, _ := f.CLICommand("reseal", stores[0], f.KeyFileFlag(next)).CombinedOutput()
		return strings.Contains(string(out), "the store is sealed with")
	})
	require.NoError(t, StopServer(stale.Server))
	f.CLI(append(stores, "reseal", f.KeyFileFlag(next, old))...)
	restart(f.KeyFileFlag(next))
	f.ReadyLoadBalancer()
	f.AwaitSuccess(id)
	requireDataIntact()
}

func TestOSMsPathIsNeverSealed(t *testing.T) {
	f := NewFixture(t)
	dir, key := t.TempDir(), f.KeyFileFlag(seal.NewKey())
	ours, theirs := f.NewRecorder(), f.NewRecorder()
	f = f.OnServer(f.StartServer("--files="+dir, key)).RegisterCluster(ours.Kubeconfig)
	plain, sealed := filepath.Join(dir, f.ClusterID, ".kube", "config"), filepath.Join(dir, "kdumgr", "clusters", f.ClusterID, "kubeconfig")
	require.NoFileExists(t, plain)
	require.FileExists(t, sealed)
	f.Install(f.Pack(nil))
	uses := func(r *Recorder) {
		before := r.Count()
		f.Eventually("the newer kubeconfig is used", func() bool { return f.Status() != nil && r.Count() > before })
	}
	f.WriteAsOSM(plain, theirs.Kubeconfig)
	uses(theirs)
	f.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: f.ClusterID, Kubeconfig: ours.Kubeconfig})
	uses(ours)
	require.NoError(t, ErrOf(f.TryReset(&kdumgrv1.ResetClusterRequest{})))
	require.NoFileExists(t, sealed)
	require.Equal(t, theirs.Kubeconfig, f.ReadAll(plain))

	f = f.OnServer(f.StartServer("--files="+dir, key, "--share-kubeconfigs")).RegisterCluster(ours.Kubeconfig)
	require.Equal(t, ours.Kubeconfig, f.ReadAll(filepath.Join(dir, f.ClusterID)))
	require.NotContains(t, f.ReadAll(filepath.Join(dir, "kdumgr", "clusters", f.ClusterID)), "client-key-data")
}
