package monitor

import (
	"encoding/json"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	. "github.com/kdumgr/kdumgr/test/harness"
)

var (
	// selector matches each metric's name in a query, with its label matchers.
	selector    = regexp.MustCompile(`\bkdumgr_\w+(\{[^}]*\})?|\{__name__[^}]*\}`)
	legendLabel = regexp.MustCompile(`\{\{(\w+)\}\}`)
)

func TestQueriesOfTheDashboardAndTheAlertsFindRealSeries(t *testing.T) {
	f := NewFixture(t)
	f = f.OnServer(f.StartServer(MonitorEvery(interval), MetricsFlag)).RegisterCluster(adminKubeconfig())
	f.RequireError(ErrOf(f.TryInstall(f.ChartOf("{{ fail `no` }}"))), codes.InvalidArgument, kdu.TemplateError)
	prometheus, err := Env.Sandbox.StartPrometheus(f.Ctx, f.Server)
	require.NoError(t, err)
	defer func() { require.NoError(t, prometheus.Signal(syscall.SIGKILL)) }()
	// The test cannot cause an internal error, so its template error stands in.
	fillIn := strings.NewReplacer("$job", "kdumgr", "$namespace", ".*", "$__rate_interval", "1m",
		`reason="`+string(kdu.Internal)+`"`, `reason="`+string(kdu.TemplateError)+`"`)
	query := func(expression string) []map[string]string {
		series, err := prometheus.Query(f.Ctx, fillIn.Replace(expression))
		require.NoError(t, err)
		return series
	}
	requireSelectorsMatch := func(expression string) {
		selectors := selector.FindAllString(expression, -1)
		require.NotEmpty(t, selectors, expression)
		for _, one := range selectors {
			require.NotEmpty(t, query(one), one)
		}
	}
	f.Eventually("Prometheus has two samples of a round", func() bool {
		return len(query("rate(kdumgr_monitor_round_duration_seconds_count[1m])")) > 0
	})

	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr, LegendFormat string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(f.ReadAll(RepoPath("deploy/chart/monitoring/dashboard.json"))), &dashboard))
	require.NotEmpty(t, dashboard.Panels)
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			requireSelectorsMatch(variable.Query)
		}
	}
	for _, panel := range dashboard.Panels {
		require.Equal(t, panel.Type == "row", len(panel.Targets) == 0, panel.Title)
		for _, target := range panel.Targets {
			requireSelectorsMatch(target.Expr)
			series := query(target.Expr)
			require.NotEmpty(t, series, target.Expr)
			for _, label := range legendLabel.FindAllStringSubmatch(target.LegendFormat, -1) {
				require.Contains(t, series[0], label[1], target.Expr)
			}
		}
	}
	for _, rule := range alertRules(f) {
		requireSelectorsMatch(rule.Expr)
	}
}
