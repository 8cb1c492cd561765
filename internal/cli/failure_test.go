package cli

import (
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	"google.golang.org/grpc/codes"
)

type printedFailure struct {
	Operation struct {
		ID    string
		Error struct{ Reason string }
	}
	Error struct {
		Code                   codes.Code
		Reason, Message, Field string
		OperationID            string `yaml:"operation_id"`
		Diagnosis              []struct{ Name, Reason string }
	}
}

// onlyDocument decodes an output that must be one document. JSON is YAML too.
func onlyDocument[T any](t *testing.T, format, stdout string) (document T) {
	t.Helper()
	if format == "json" {
		require.True(t, json.Valid([]byte(stdout)), stdout)
		stdout = string(notLiteralInYAML.ReplaceAllFunc([]byte(stdout), escapeRune))
	}
	decoder := yaml.NewDecoder(strings.NewReader(stdout))
	require.NoError(t, decoder.Decode(&document), stdout)
	require.ErrorIs(t, decoder.Decode(new(T)), io.EOF, stdout)
	return document
}

func TestFailedOperationIsOneDocumentWithItsError(t *testing.T) {
	for _, format := range []string{"json", "yaml"} {
		f := newFixture(t)
		f.on("Heal", respond(`operation {id: "op1"}`), refuse(codes.DeadlineExceeded, "TIMEOUT", "", "timed out \x7f\u0085: call Status"))
		f.on("WatchOperation", respond(`operation {id: "op1" end_time {} error {reason: "TIMEOUT"} diagnosis {name: "amf" reason: "Unschedulable"}}`))
		stdout, _, err := f.run("heal north -c edge1 -o " + format)
		require.Equal(t, 1, ExitStatus(err))
		printed := onlyDocument[printedFailure](t, format, stdout)
		require.Equal(t, "op1", printed.Operation.ID)
		require.Equal(t, "TIMEOUT", printed.Operation.Error.Reason)
		require.Equal(t, codes.DeadlineExceeded, printed.Error.Code)
		require.Equal(t, []string{"TIMEOUT", "timed out \x7f\u0085: call Status", "op1"},
			[]string{printed.Error.Reason, printed.Error.Message, printed.Error.OperationID})
		require.Equal(t, []struct{ Name, Reason string }{{"amf", "Unschedulable"}}, printed.Error.Diagnosis)
	}
}

func TestFailureWithoutAnOperationIsOneDocument(t *testing.T) {
	f := newFixture(t)
	f.on("Status", refuse(codes.NotFound, "INSTANCE_NOT_FOUND", "name", "there is no north"))
	for line, want := range map[string]struct{ reason, message string }{
		"status north -o @":                           {"INSTANCE_NOT_FOUND", "there is no north"},
		"status -o @":                                 {"INVALID_ARGUMENT", "wrong number of arguments"},
		"status north --no-such-flag --output=@":      {"INVALID_ARGUMENT", "unknown flag"},
		"upgrade north --timeout soon -nfoo -o@":      {"INVALID_ARGUMENT", "--timeout"},
		"stack apply -o @":                            {"INVALID_ARGUMENT", "filename"},
		"stack applied -o @":                          {"INVALID_ARGUMENT", `unknown command "applied" for "kdumgr stack"`},
		"stack --no-such-flag -o @":                   {"INVALID_ARGUMENT", "unknown flag"},
		"adopt --all --async -o @":                    {"INVALID_ARGUMENT", "--all cannot be used with --async"},
		"list --server http://127.0.0.1:1 -o @":       {"INVALID_ARGUMENT", "is a URL"},
		"no-such-command -o @":                        {"INVALID_ARGUMENT", "unknown command"},
		"upgrade north -f absent.yaml -o @":           {"INVALID_ARGUMENT", "absent.yaml"},
		"status north --token-file absent -o @":       {"INVALID_ARGUMENT", "absent"},
		"upgrade north --detailed-exitcode -o @":      {"INVALID_ARGUMENT", "needs --dry-run"},
		"status north --detailed-exitcode -o @":       {"INVALID_ARGUMENT", "needs --drift"},
		"status n --drift -w --detailed-exitcode -o@": {"INVALID_ARGUMENT", "--watch cannot be used with --detailed-exitcode"},
	} {
		for _, format := range []string{"json", "yaml"} {
			stdout, _, err := f.run(strings.ReplaceAll(line, "@", format))
			require.Equal(t, 1, ExitStatus(err), line)
			printed := onlyDocument[printedFailure](t, format, stdout).Error
			require.Equal(t, want.reason, printed.Reason, line)
			require.Contains(t, printed.Message, want.message, line)
			require.NotZero(t, printed.Code, line)
			require.NotNil(t, printed.Diagnosis, line)
		}
	}
	require.Empty(t, f.sent("Upgrade"))

	// Here -o is the description, and asks for no format.
	stdout, _, err := f.run("upgrade --description -o json --no-such-flag")
	require.Error(t, err)
	require.Empty(t, stdout)
}

func TestFailedStreamEndsWithADocumentOfItsOwn(t *testing.T) {
	f := newFixture(t)
	broken := refuse(codes.PermissionDenied, "FORBIDDEN", "", "no role")
	broken.responses = []string{`line: "first"`}
	f.on("GetLogs", broken)
	stdout, _, err := f.run("logs north -o yaml")
	require.Error(t, err)
	require.Equal(t, "---\nline: first\n---\nerror:\n  code: 7\n  reason: FORBIDDEN\n  message: no role\n  diagnosis: []\n", stdout)
}

func TestInterruptedCommandHasAReasonThatTheServerDoesNotUse(t *testing.T) {
	reason := "`" + detailsOf(ErrInterrupted).GetReason() + "`"
	require.Contains(t, readPage(t, "pipelines.md"), reason)
	require.NotContains(t, readPage(t, "errors.md"), reason)
}

func TestCommonMistakesGetAdvice(t *testing.T) {
	f := newFixture(t)
	f.on("GetScale", refuse(codes.FailedPrecondition, "NOT_SCALABLE", "resource", "no count there"))
	require.Contains(t, f.fails("scale north 3"), "use --replicas 3")
	require.NotContains(t, f.fails("scale north amf"), "--replicas")

	_, stderr, err := f.run("adopt --all -n croe")
	require.NoError(t, err)
	require.Contains(t, stderr, `found no Helm release in the namespace "croe"`)
}
