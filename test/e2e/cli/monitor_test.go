package cli

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	. "github.com/kdumgr/kdumgr/test/harness"
)

// awaitOutput repeats a command until its output matches a pattern.
func awaitOutput(f *Fixture, command, pattern string) {
	f.Helper()
	wanted := regexp.MustCompile(pattern)
	f.Eventually("`"+command+"` prints "+pattern, func() bool { return wanted.MatchString(f.CLI(command)) })
}

func TestCommandLineShowsABrokenInstanceAndAnOfflineSite(t *testing.T) {
	f := NewFixture(t)
	var down atomic.Bool
	f = f.OnServer(f.StartServer(MonitorEvery(500 * time.Millisecond))).RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if down.Load() {
				WriteStatus(w, http.StatusServiceUnavailable, "ServiceUnavailable")
				return
			}
			forward.ServeHTTP(w, req)
		})
	}))
	f.CLI("cluster label", f.ClusterID, "tier=edge")
	f.Install(f.ChartOf(Deployment, ConfigMap))
	require.Regexp(t, ` kdumgr +healthy +no +\d+s +-\n`, f.CLI("list --condition healthy --drifted=false --cluster-selector tier=edge"))

	f.Delete("Deployment.apps", "main")
	awaitOutput(f, "list --condition degraded,missing --drifted", ` degraded +yes +\d+s +.*main`)
	require.Regexp(t, `condition: degraded, drifted: .*main`, f.CLI("status", f.Release))
	require.NotContains(t, f.CLI("list --drifted=false")+f.CLI("list --cluster-selector tier!=edge"), f.Namespace)
	require.Contains(t, f.CLIFails("list --cluster-selector tier=(("), "--cluster-selector is not a label selector")

	down.Store(true)
	awaitOutput(f, "cluster list", `tier=edge +offline +\d{4}-\d\d-\d\d \S+ +\w`)
	require.Regexp(t, ` 1 +deployed .* unknown `, f.CLI("list"))
	awaitOutput(f, "events --type instance.degraded,cluster.*", `^TIME .*\n.* instance.degraded .*\n.* cluster.offline .*\n$`)
	require.Regexp(t, `^TIME .*\n.* cluster.offline .*\n$`, f.CLI("events --max 1"))
	require.Contains(t, f.CLIFails("events --type instance.ill"), "--type")
	require.Contains(t, f.CLIFails("events --after nonsense"), "--after")

	everywhere := f.WithoutCluster()
	require.Regexp(t, `install .* anonymous\n.* init-cluster .* anonymous\n$`, everywhere.CLI("operation list --caller anonymous --since 1h"))
	require.NotContains(t, everywhere.CLI("operation list --caller alice")+everywhere.CLI("operation list --until 1h"), "install")
}

func TestFollowedEventsHaveNoGapThroughARestart(t *testing.T) {
	f := NewFixture(t)
	data := "--data-dir=" + t.TempDir()
	f = f.OnServer(f.StartServer(data)).WithOwnClusterID()
	follow := f.CLICommand("events --follow --max 0 -n", f.Namespace)
	var log strings.Builder
	follow.Stderr = &log
	pipe, err := follow.StdoutPipe()
	require.NoError(t, errors.Join(err, follow.Start()))
	lines := bufio.NewScanner(pipe)
	expect := func(pattern string) {
		t.Helper()
		require.True(t, lines.Scan())
		require.Regexp(t, pattern, lines.Text())
	}
	expect(`^TIME `)

	// This event is recorded at an address that the command does not know, before the command has seen any event.
	address := f.Server.Address
	f.KillServer()
	f = f.OnServer(f.StartServer(data))
	f.Named("first").Install(f.ChartOf(ConfigMap))
	require.NoError(t, StopServer(f.Server))
	f = f.OnServer(f.StartServer(data, "--listen="+address))
	expect(`operation.succeeded .*/first +anonymous`)
	f.Named("second").Install(f.ChartOf(strings.Replace(ConfigMap, "config", "second", 1)))
	expect(`operation.succeeded .*/second +anonymous`)

	require.NoError(t, follow.Process.Signal(os.Interrupt))
	require.False(t, lines.Scan(), lines.Text())
	require.ErrorContains(t, follow.Wait(), "exit status 130")
	f.Named("first").Uninstall()
	awaitOutput(f, "events "+regexp.MustCompile(`--after \S+`).FindString(log.String()), `^TIME .*\n.*/first .*\n$`)
}

func TestSubscriptionIsAddedListedAndDeleted(t *testing.T) {
	f := NewFixture(t)
	f = f.OnServer(f.StartServer())
	var signature atomic.Value
	receiver := f.StartHTTPServer(nil, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		signature.Store(req.Header.Get("webhook-signature"))
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	const secret = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
	add := "subscription add noc " + receiver + " --type operation.* --secret-file "
	require.Contains(t, f.CLIFails(add, f.WriteFile("wrong", []byte("hunter2"))), "--secret-file")
	require.Regexp(t, `noc +`+receiver+`/? +operation.\* +\* +anonymous +yes +0 `,
		f.CLI(add, f.WriteFile("secret", []byte(asPowerShellSaves(f, secret+"\n")))))

	f.WithOwnClusterID()
	awaitOutput(f, "subscription list", ` yes +1 +- +.*503`)
	require.Regexp(t, `^v1,`, signature.Load())
	require.Equal(t, "deleted the subscription noc\n", f.CLI("subscription delete noc"))
	require.Contains(t, f.CLIFails("subscription delete noc"), "(SUBSCRIPTION_NOT_FOUND)")
}
