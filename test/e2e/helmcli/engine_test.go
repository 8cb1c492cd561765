package helmcli

import (
	"testing"

	"github.com/stretchr/testify/require"

	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

func TestOnlyAReleaseOfHelm4GetsItsEngine(t *testing.T) {
	f := NewFixture(t).StartReplica("--default-helm-version=4")
	archive := f.ChartOf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {value: {{ mustToYaml .Values.value }}}}`)
	s := kdumgrShell(f).with("CHART=" + f.WriteFile("chart.tgz", archive))
	s.fails(`helm install nf "$CHART" -n $NS --create-namespace`, "needs Helm 4: deploy it with the kdumgr command and --helm-version 4")
	s.fails(`helm template nf "$CHART"`, "needs Helm 4: use `kdumgr template` with --helm-version 4")

	helm4 := f.Helm(sandbox.Helm4)
	helm4.Install(archive, "--set=value=one")
	s.run(`helm upgrade nf "$CHART" -n $NS --set value=two`)
	require.Equal(t, "two", f.ConfigMap("config")["value"])
	require.Contains(t, helm4.Run("get metadata"), "server-side apply")
}
