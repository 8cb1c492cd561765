package timing

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestRunawayChartsAreRefused(t *testing.T) {
	f := NewFixture(t)
	reserveCores(t, allCores)
	f = f.OnServer(f.StartServerOf(BinaryForLargeInput(), fmt.Sprint("--max-render-time=", kdu.DefaultLimits().RenderTime.Max))).WithOwnClusterID()
	good := f.Named("good")
	good.Install(f.ChartOf(ConfigMap))
	for name, runaway := range map[string]struct {
		archive []byte
		limit   string
	}{
		"self-referring tpl": {f.CaseChart("self-referring-tpl"), "--max-render-(memory|time)"},
		"endless loop":       {f.ChartOf(`{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}`), "--max-render-time"},
		"huge output":        {f.ChartOf(`# {{ repeat 40000000 "x" }}`), "--max-render-output"},
		"endless output": {f.ChartOf(`{{ $line := repeat 1000000 "x" }}{{ range until 1000000 }}{{ $line }}{{ end }}`),
			"--max-render-(memory|time)"},
	} {
		began := time.Now()
		id := f.Install(runaway.archive, Async).GetOperation().GetId()
		good.Upgrade(Set("value=" + name))
		op := f.AwaitEnd(id)
		require.Less(t, op.GetEndTime().AsTime().Sub(began), 15*time.Second, name)
		require.Equal(t, string(kdu.LimitExceeded), op.GetError().GetReason(), op.GetError())
		require.Regexp(t, runaway.limit, op.GetError().GetMessage())
		t.Logf("%s, after %s: %s", name, op.GetEndTime().AsTime().Sub(began), op.GetError().GetMessage())
		if name == "endless loop" {
			require.Less(t, good.Status().GetInstance().GetUpdateTime().AsTime(), op.GetEndTime().AsTime())
		}
	}
	require.Empty(t, f.History())
}
