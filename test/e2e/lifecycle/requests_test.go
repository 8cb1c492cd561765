package lifecycle

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestRequestsOfEachCall(t *testing.T) {
	f := NewFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	// Discovery takes three requests, and two more if another test has just added a kind.
	const objects, discovery = 20, 5
	archive := f.ChartOf(ManyConfigMaps)
	for _, call := range []struct {
		name string
		most int
		do   func()
	}{
		{"install", discovery + objects + 5, func() { f.Install(archive, Set(fmt.Sprint("count=", objects)), SkipWait) }},
		{"status", 2, func() { f.Status() }},
		{"upgrade", discovery + 7, func() { f.Upgrade(Set("value=new"), SkipWait) }},
		{"uninstall", discovery + objects + 5, func() { f.Uninstall(SkipWait) }},
	} {
		before := recorder.Count()
		call.do()
		require.LessOrEqual(t, recorder.Count()-before, call.most, call.name)
	}
}
