package e2e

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
)

func (s *site) keyFile(keys ...string) string {
	return "--key-file=" + s.file("keys", []byte(strings.Join(keys, "\n")))
}

func TestKeysAreIntroducedAndRotatedWithoutLoss(t *testing.T) {
	s := newSite(t)
	dir := t.TempDir()
	stores := []string{"--mongo-uri=" + lab.mongo + s.namespace, "--files=" + dir}
	restart := func(args ...string) {
		require.NoError(t, stop(s.server))
		s = s.on(s.startServer(slices.Concat(stores, args)...))
	}
	repo := s.newWeb(nil).demand("Bearer " + marker)
	repo.publish("amf", "1.0.0")
	s = s.on(s.startServer(stores...)).register(string(lab.cluster.Kubeconfig) + "# " + marker)
	s.add("vendor", repo.url, &kdumgrv1.Credentials{Token: marker})
	installed := s.install(s.chartOf(configMap), pullSecret("pull", marker), requestID("1"))
	require.True(t, hasMarker(s.stored(s.namespace)) && hasMarker(s.contents(dir)))
	whole := func() {
		t.Helper()
		s.inspect(ref("vendor/amf"))
		s.delete("Secret", "pull")
		s.upgrade()
		require.Contains(t, s.secret("pull", ".dockerconfigjson"), marker)
		require.Equal(t, installed.GetOperation().GetId(), s.install(s.chartOf(configMap), pullSecret("pull", marker), requestID("1")).GetOperation().GetId())
	}

	old, next := s.says("key"), s.says("key")
	restart(s.keyFile(old))
	whole()
	s.says(append(stores, "reseal", s.keyFile(old))...)
	require.False(t, hasMarker(s.stored(s.namespace)+s.contents(dir)))
	require.NoDirExists(t, filepath.Join(dir, s.cluster))
	whole()

	before := s.stored(s.namespace) + s.contents(dir)
	for _, wrong := range []string{"--key-file=", s.keyFile(next)} {
		require.Regexp(t, `sealed with the key "\w{16}".*--key-file`, s.refusesToStart(nil, append(stores, "--listen=127.0.0.1:0", wrong)...))
	}
	require.Contains(t, s.complains(append(stores, "reseal", s.keyFile(next))...), "--key-file")
	require.Len(t, s.stored(s.namespace)+s.contents(dir), len(before))
	require.Contains(t, s.complains("reseal", stores[0], s.keyFile(next, old)), "give the server's --files")
	require.Contains(t, s.complains("reseal --data-dir", t.TempDir(), s.keyFile(next, old)), "no records")

	// A replica that was left with the old key alone reads and overwrites nothing of the new one's.
	stale := s
	s = s.on(s.startServer(append(stores, s.keyFile(next, old))...))
	id := s.named("held").install(s.chartOf(loadBalancer), async).GetOperation().GetId()
	s.awaitGate()
	s.says(append(stores, "reseal", s.keyFile(next, old))...)
	register := &kdumgrv1.InitClusterRequest{ClusterId: s.cluster, Kubeconfig: string(lab.cluster.Kubeconfig)}
	for _, err := range []error{errOf(stale.server.InitCluster(s.ctx, register)), stale.tryAdd("vendor", s.newWeb(nil).url, nil), errOf(stale.tryStatus())} {
		s.refused(err, codes.FailedPrecondition, kdu.WrongKey, "--key-file")
	}
	s.cancel(id, false)
	s.ended(id)
	s.refused(errOf(stale.tryReset(&kdumgrv1.ResetClusterRequest{Force: true})), codes.FailedPrecondition, kdu.WrongKey)
	id = s.named("held").install(s.chartOf(loadBalancer), async).GetOperation().GetId()
	s.awaitGate()
	s.eventually("its key counts as being in use again", func() bool {
		out, _ := s.kdumgr("reseal", stores[0], s.keyFile(next)).CombinedOutput()
		return strings.Contains(string(out), "the store is sealed with")
	})
	require.NoError(t, stop(stale.server))
	s.says(append(stores, "reseal", s.keyFile(next, old))...)
	restart(s.keyFile(next))
	s.openGate()
	s.succeeds(id)
	whole()
}

func TestOSMsPathIsNeverSealed(t *testing.T) {
	s := newSite(t)
	dir, key := t.TempDir(), s.keyFile(seal.NewKey())
	ours, theirs := s.newRecorder(), s.newRecorder()
	s = s.on(s.startServer("--files="+dir, key)).register(ours.kubeconfig)
	plain, sealed := filepath.Join(dir, s.cluster, ".kube", "config"), filepath.Join(dir, "kdumgr", "clusters", s.cluster, "kubeconfig")
	require.NoFileExists(t, plain)
	require.FileExists(t, sealed)
	s.install(s.pack(nil))
	uses := func(r *recorder) {
		before := r.count()
		s.eventually("the newer kubeconfig is used", func() bool { return s.status() != nil && r.count() > before })
	}
	s.writeAsOSM(plain, theirs.kubeconfig)
	uses(theirs)
	s.initCluster(&kdumgrv1.InitClusterRequest{ClusterId: s.cluster, Kubeconfig: ours.kubeconfig})
	uses(ours)
	require.NoError(t, errOf(s.tryReset(&kdumgrv1.ResetClusterRequest{})))
	require.NoFileExists(t, sealed)
	require.Equal(t, theirs.kubeconfig, s.contents(plain))

	s = s.on(s.startServer("--files="+dir, key, "--share-kubeconfigs")).register(ours.kubeconfig)
	require.Equal(t, ours.kubeconfig, s.contents(filepath.Join(dir, s.cluster)))
	require.NotContains(t, s.contents(filepath.Join(dir, "kdumgr", "clusters", s.cluster)), "client-key-data")
}
