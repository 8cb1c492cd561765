package exact

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// shortTimeout leaves a busy machine the time to write the objects.
var shortTimeout = Timeout(12 * time.Second)

func TestLoadBalancerWithExternalIPsIsReady(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.CaseChart("lb-external-ip"))
	require.True(t, f.Status().GetReady())
}

func TestPausedDeploymentIsReadyWithAWarning(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.CaseChart("paused"))
	pause := Set("paused=true,tag=missing")
	requireWarning(f, f.Upgrade(pause, ValidateOnly).GetWarnings(), "pcf", "paused", "nothing rolled out")
	requireWarning(f, warningsOf(f.Upgrade(pause)), "pcf", "paused", "nothing rolled out")
}

func TestTimeoutSaysThatTheDeploymentIsPaused(t *testing.T) {
	f := NewFixture(t)
	requireFailure(f, ErrOf(f.TryInstall(f.CaseChart("paused"), Set("paused=true"), shortTimeout)), kdu.Timeout, "pcf", "is paused")
}

func TestFailureSaysThatAPostInstallHookWasStillToRun(t *testing.T) {
	t.Parallel()
	for reason, opts := range map[kdu.Reason][]Option{kdu.Stuck: {failFast}, kdu.Timeout: {shortTimeout, StuckAfter(0)}} {
		t.Run(string(reason), func(t *testing.T) {
			f := NewFixture(t)
			requireFailure(f, ErrOf(f.TryInstall(f.CaseChart("post-install-needed"), opts...)), reason,
				"udr", "post-install hook schema was still to run")
		})
	}
}

func TestSetThatWasMeantAsJSONGetsAHint(t *testing.T) {
	f := NewFixture(t)
	archive := f.CaseChart("set-multus")
	const key = `pod.k8s\.v1\.cni\.cncf\.io/networks=`
	requireFailure(f, ErrOf(f.TryInstall(archive, Set(key+`[{"name":"n3","ips":["192.0.2.3"]},{"name":"n6"}]`))), kdu.InvalidValues, "--set-json")
	requireWarning(f, warningsOf(f.Install(archive, SetLiteral(key+`[{"name":"n3"}]`))), "does not escape a dot", "--set-json")
	requireWarning(f, warningsOf(f.Upgrade(Set(`pod.limits={"cpu":1}`))), "--set-json")
	require.Empty(t, warningsOf(f.Upgrade(Set("pod.names={a,b},pod.numbers={1,2}"), SetJSON(key+`[{"name":"n3"}]`))))
}
