package bounds

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// storedArchives returns the digests of the archives in a file store, sorted.
func storedArchives(f *Fixture, dir string) (digests []kdu.Digest) {
	names, err := filepath.Glob(dir + "/kdumgr/charts/sha256/*.tgz")
	require.NoError(f, err)
	for _, name := range names {
		digests = append(digests, kdu.Digest("sha256:"+strings.TrimSuffix(filepath.Base(name), ".tgz")))
	}
	return digests
}

func digestsOf(archives ...[]byte) (digests []kdu.Digest) {
	for _, archive := range archives {
		digests = append(digests, kdu.DigestOf(archive))
	}
	slices.Sort(digests)
	return digests
}

func TestRefusedRequestLeavesNoArchive(t *testing.T) {
	dir := t.TempDir()
	f := ownServer(NewStackFixture(t), "--files="+dir)
	kept, gate, other := f.Pack(nil), f.ChartOf(LoadBalancer), f.UniqueChart("other", "1.0.0")
	f.Install(kept)
	f.Named("busy").Install(gate, Async)
	stack := f.ForStack()
	for name, err := range map[string]error{
		"its name":            ErrOf(f.TryInstall(other)),
		"its revision":        ErrOf(f.TryUpgrade(Chart(other), func(r *kdumgrv1.UpgradeRequest) { r.ExpectedRevision = 7 })),
		"its template":        ErrOf(f.TryUpgrade(Chart(f.ChartOf(`{{ fail "no" }}`)))),
		"its release":         ErrOf(f.Named("absent").TryUpgrade(Chart(other))),
		"a busy instance":     ErrOf(f.Named("busy").TryUpgrade(Chart(other))),
		"a kept chart's name": ErrOf(f.TryInstall(kept)),
		"another app":         stack.TryApplyStack(stack.StackRequest(stack.App("a", nil, Chart(other)), stack.App("b", nil, Chart([]byte("x"))))),
		"being no chart":      ErrOf(f.TryUpload([]byte(RandomBytes(1 << 20)))),
	} {
		require.Error(t, err, name)
	}
	require.Equal(t, digestsOf(kept, gate), storedArchives(f, dir))
}

func TestRetentionRemovesOnlyTheArchivesThatNothingNeeds(t *testing.T) {
	f, dir := NewStackFixture(t), t.TempDir()
	flags := []string{"--files=" + dir, "--chart-retention=2s"}
	f = f.StartReplica(flags...).WithOwnClusterID()
	other := f.StartReplica(flags...)
	chart := func(name string) []byte { return f.UniqueChart(name, "1.0.0") }
	earlier, current, app, uploaded, uninstalled, gate := chart("a"), chart("b"), chart("c"), chart("d"), chart("e"), f.ChartOf(LoadBalancer)
	osmFile := filepath.Join(dir, "vnf:1", "amf.tgz")
	f.WriteAsOSM(osmFile, string(uninstalled))
	f.Named("nf").Install(earlier)
	f.Named("nf").Upgrade(Chart(current))
	f.Named("waiting").Install(gate, Async)
	stack := f.ForStack()
	stack.ApplyStack(stack.StackRequest(stack.App("app", nil, Chart(app))))
	f.Named("gone").Install(nil, ChartFrom(StorePath("vnf:1/amf.tgz")))
	f.Named("gone").Uninstall()
	require.NoError(t, ErrOf(other.TryUpload(uploaded)))

	needed := digestsOf(earlier, current, app, gate)
	f.Eventually("only the needed archives are left", func() bool { return slices.Equal(needed, storedArchives(f, dir)) })
	f.RequireError(ErrOf(f.TryInspect(ByDigest(string(kdu.DigestOf(uploaded))))), codes.NotFound, kdu.ChartNotFound)
	require.NoError(t, ErrOf(os.Stat(osmFile)))
	other.Named("nf").Rollback(1)
	other.Named("nf").Upgrade(Set("value=1"))
	other.Named("again").Install(uninstalled)
	require.Contains(t, storedArchives(f, dir), kdu.DigestOf(uninstalled))
}

func TestRetentionSparesAnArchiveThatIsOnlyRendered(t *testing.T) {
	f, dir := NewFixture(t), t.TempDir()
	f = ownServer(f, "--files="+dir, "--chart-retention=3s").WithoutCluster()
	rendered, unused := f.UniqueChart("rendered", "1.0.0"), f.UniqueChart("unused", "1.0.0")
	require.NoError(t, ErrOf(f.TryUpload(rendered)))
	require.NoError(t, ErrOf(f.TryUpload(unused)))
	render := func() { f.Render(ByDigest(string(kdu.DigestOf(rendered)))) }
	f.Eventually("the later upload is removed", func() bool {
		render()
		return !slices.Contains(storedArchives(f, dir), kdu.DigestOf(unused))
	})
	render()
}

func TestValidateOnlyRefusesWhatTheRealCallWould(t *testing.T) {
	f := NewStackFixture(t)
	var apps []*kdumgrv1.App
	for i := range 3 {
		apps = append(apps, f.App(fmt.Sprint("a", i), nil, Values("# "+strings.Repeat("x", 3<<20))))
	}
	var manyKeys strings.Builder
	for i := range 700 {
		fmt.Fprintf(&manyKeys, "%s%d: secret\n", strings.Repeat("k", 200), i)
	}
	for _, validateOnly := range []bool{true, false} {
		req := f.StackRequest(apps...)
		req.ValidateOnly = validateOnly
		f.RequireError(f.TryApplyStack(req), codes.InvalidArgument, kdu.LimitExceeded, "split the stack")

		mode := func(r *kdumgrv1.UpgradeRequest) { r.ValidateOnly = validateOnly }
		f.RequireError(ErrOf(f.TryInstall(f.Pack(nil), mode, Sensitive(Values(manyKeys.String())))), codes.InvalidArgument, kdu.LimitExceeded)
		f.RequireError(ErrOf(f.TryInstall(f.Pack(nil), mode, RequestID(strings.Repeat("x", 257)))), codes.InvalidArgument, kdu.InvalidArgument)
	}
}
