package fleet

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/seal"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestSensitiveValuesAreMaskedSealedAndResealed(t *testing.T) {
	f := NewFixture(t)
	old, next := seal.NewKey(), seal.NewKey()
	dir := t.TempDir()
	e := &edge{Fixture: f.OnServer(f.StartServer("--data-dir="+dir, f.KeyFileFlag(old))), chart: f.ChartOf(ConfigMap)}
	s := e.addSite("a")
	const fleet = "values: [{set: value=hunter2, sensitive: true}]\nrollout: {waves: [{name: all, approval: true}]}"
	require.NotContains(t, e.plan(fleet).String(), "hunter2")
	require.Contains(t, e.plan(fleet, "reveal_secrets: true").String(), "hunter2")
	e.apply(fleet, "request_id: once")
	require.NoError(t, StopServer(e.Server))

	f.CLI("reseal", "--data-dir="+dir, f.KeyFileFlag(next, old))
	require.NotContains(t, f.ReadAll(dir), "hunter2")
	e.Fixture = f.OnServer(f.StartServer("--data-dir="+dir, f.KeyFileFlag(next)))
	e.approveNext("all")
	e.awaitState(complete)
	require.Equal(t, "hunter2", s.value())
}
