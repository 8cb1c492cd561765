package helmcli

import (
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"github.com/Masterminds/semver/v3"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func writeFile(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestOptionsHaveHelmsDefaults(t *testing.T) {
	plain := changeFlags{timeout: time.Minute}.options()
	require.True(t, plain.GetSkipWait() && plain.GetKeepOnFailure() && plain.GetSkipCreateNamespace() && plain.GetHelmValues())
	require.NotNil(t, plain.GetStuckAfter(), "unset would mean 120s")
	require.Zero(t, plain.GetStuckAfter().AsDuration())
	require.Equal(t, time.Minute, plain.GetWaitTimeout().AsDuration())

	atomic := changeFlags{atomic: true}.options()
	require.False(t, atomic.GetSkipWait() || atomic.GetKeepOnFailure())
	require.True(t, atomic.GetSkipWaitForJobs())
}

func TestOperationTimeoutIsOneThatTheServerAccepts(t *testing.T) {
	const day = 24 * time.Hour
	for eachWait, want := range map[time.Duration]time.Duration{0: day, -1: day, time.Minute: 5 * time.Minute, 10 * time.Hour: day, 1 << 62: day} {
		require.Equal(t, want, operationTimeout(eachWait), eachWait)
	}
}

func TestSetFileKeepsItsFilesTextFromTheParser(t *testing.T) {
	s := &session{stdin: strings.NewReader("{a,b}")}
	inlined, err := s.inlineFiles(`a\.b[0]=` + strings.ReplaceAll(writeFile(t, "x,y", `c\d`), ",", `\,`) + ",e=-")
	require.NoError(t, err)
	require.Equal(t, `a\.b[0]=c\\d,e=\{a\,b}`, inlined)

	_, err = s.inlineFiles("key")
	require.ErrorContains(t, err, "key=path")
	_, err = s.inlineFiles("key=" + writeFile(t, "binary", "\xff\xfe\xfd"))
	require.ErrorContains(t, err, "not UTF-8")
}

func TestOnlyOSMsLayoutGivesAFileStoreID(t *testing.T) {
	for path, want := range map[string]string{
		"/app/storage/3f0e/.kube/config": "3f0e", "/app/storage//3f0e/.kube//config": "3f0e", "/etc/kubeconfig": "", "": "", ".kube/config": "",
	} {
		require.Equal(t, want, fileStoreID(path), path)
	}
}

func TestVersionIsSemanticWhateverTheBuild(t *testing.T) {
	for own, want := range map[string]string{
		"(devel)": "devel", "": "devel", "v1.2.3": "1.2.3", "v0.0.0-20270101-abc+dirty": "0.0.0-20270101-abc-dirty",
	} {
		got := version(&debug.BuildInfo{Main: debug.Module{Version: own}, Deps: []*debug.Module{{Path: "helm.sh/helm/v3", Version: "v3.22.2"}}})
		require.Equal(t, "v3.22.2+kdumgr."+want, got)
		_, err := semver.StrictNewVersion(got[1:])
		require.NoError(t, err)
	}
}

func TestVariablesWinOverTheSettingsFile(t *testing.T) {
	path := writeFile(t, "settings.yaml", "\uFEFFserver: file:1\r\ntoken-file: token\r\nserver-ca: /ca\r\n")
	for _, name := range []string{"KDUMGR_SERVER", "KDUMGR_TOKEN", "KDUMGR_TOKEN_FILE", "KDUMGR_SERVER_CA"} {
		t.Setenv(name, "")
	}
	t.Setenv("KDUMGR_CONFIG", path)
	settings, err := readSettings()
	require.NoError(t, err)
	require.Equal(t, []string{"file:1", filepath.Join(filepath.Dir(path), "token"), "/ca"},
		[]string{settings.Server, settings.TokenFile, settings.CAFile})

	t.Setenv("KDUMGR_SERVER", "variable:1")
	t.Setenv("KDUMGR_TOKEN", "secret")
	settings, err = readSettings()
	require.NoError(t, err)
	require.Equal(t, []string{"variable:1", "secret", ""}, []string{settings.Server, settings.Token, settings.TokenFile})

	t.Setenv("KDUMGR_CONFIG", writeFile(t, "settings.yaml", "sever: typo:1"))
	_, err = readSettings()
	require.ErrorContains(t, err, "sever")
}

func TestTLSVariableIsTrueOrFalse(t *testing.T) {
	t.Setenv("KDUMGR_CONFIG", writeFile(t, "settings.yaml", "tls: true"))
	for value, want := range map[string]bool{"": true, "false": false, "TRUE": true} {
		t.Setenv("KDUMGR_TLS", value)
		settings, err := readSettings()
		require.NoError(t, err)
		require.Equal(t, want, settings.TLS, value)
	}
	t.Setenv("KDUMGR_TLS", "yes")
	_, err := readSettings()
	require.ErrorContains(t, err, "must be true or false")
}

func TestMonitorIsOffUnlessASettingTurnsItOn(t *testing.T) {
	for _, test := range []struct {
		file, variable string
		want           bool
	}{{"", "", false}, {"monitor: true", "", true}, {"", "true", true}, {"monitor: true", "false", false}} {
		t.Setenv("KDUMGR_CONFIG", writeFile(t, "settings.yaml", test.file))
		t.Setenv("KDUMGR_MONITOR", test.variable)
		settings, err := readSettings()
		require.NoError(t, err)
		require.Equal(t, test.want, settings.monitor, test)
	}
	t.Setenv("KDUMGR_MONITOR", "yes")
	_, err := readSettings()
	require.ErrorContains(t, err, `KDUMGR_MONITOR is "yes"`)
}

func TestExampleSettingsFileIsValid(t *testing.T) {
	file, err := readSettingsFile("../../deploy/kdumgr-helm.yaml")
	require.NoError(t, err)
	require.Equal(t, filepath.FromSlash("../../deploy/token"), file.TokenFile)
}

func TestHelpPrintsNoToken(t *testing.T) {
	t.Setenv("HELM_KUBETOKEN", "a-secret-token")
	var stdout, stderr strings.Builder
	require.Zero(t, Run([]string{"install", "--help"}, nil, &stdout, &stderr))
	require.Contains(t, stdout.String(), "--kube-token")
	require.NotContains(t, stdout.String(), "a-secret-token")
	require.Empty(t, stderr.String())
}

func TestCauseFollowsHelmsWords(t *testing.T) {
	refusal := func(reason, message string) error {
		refused, err := status.New(codes.FailedPrecondition, message).
			WithDetails(&errdetails.ErrorInfo{Reason: reason, Metadata: map[string]string{"operation_id": "op1"}})
		require.NoError(t, err)
		return refused.Err()
	}
	upgrade := &deployment{name: "nf"}
	require.EqualError(t, upgrade.explain(refusal("TIMEOUT", "pre-upgrade hook migrate: timed out")),
		"pre-upgrade hooks failed: context deadline exceeded: pre-upgrade hook migrate: timed out (kdumgr: TIMEOUT, operation op1)")
	require.EqualError(t, upgrade.withUndo(explain(refusal("OBJECT_FAILED", "why")), kdumgrv1.UndoState_UNDO_STATE_FAILED),
		"an error occurred while rolling back the release. original upgrade error: why (kdumgr: OBJECT_FAILED, operation op1)")
	require.EqualError(t, explain(refusal("INSTANCE_NOT_FOUND", "there is no instance")), "release: not found")
	require.NoError(t, explain(nil))
}

func TestHideSecretLeavesOtherObjects(t *testing.T) {
	const other = "---\n# Source: c/a.yaml\napiVersion: v1\nkind: ConfigMap\ndata: {kind: Secret}\n"
	require.Equal(t, other+"---\n# Source: c/b.yaml\n# HIDDEN: The Secret output has been suppressed\n"+other,
		withoutSecrets(other+"---\n# Source: c/b.yaml\napiVersion: v1\nkind: Secret\ndata: {a: Yg==}\n"+other))
}
