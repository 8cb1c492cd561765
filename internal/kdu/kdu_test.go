package kdu

import (
	"flag"
	"os"
	"regexp"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/code"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

func TestGeneratedNameIsOSMsAndAlwaysValid(t *testing.T) {
	require.Regexp(t, `^stable-openldap-1-2-3-\d{10}$`, GenerateName("stable/openldap:1.2.3"))
	rapid.Check(t, func(t *rapid.T) {
		name := GenerateName(rapid.String().Draw(t, "reference"))
		require.NoError(t, CheckName(name))
		require.Regexp(t, `^[a-z]`, name)
	})
}

func TestShortenGivesValidTextWithinTheLimit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		short := Shorten(string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes"))+rapid.String().Draw(t, "text"), 16)
		require.LessOrEqual(t, len(short), 16)
		require.True(t, utf8.ValidString(short))
	})
}

func TestOptionsHaveTheirDefaults(t *testing.T) {
	var none Options
	require.NoError(t, none.Check())
	require.Equal(t, 300*time.Second, none.Timeout())
	require.Equal(t, 120*time.Second, none.StuckAfter())
	require.Equal(t, 10, none.MaxHistory())
}

func TestManualListsEveryReasonWithItsCode(t *testing.T) {
	source, err := os.ReadFile("reason.go")
	require.NoError(t, err)
	manual, err := os.ReadFile("../../docs/errors.md")
	require.NoError(t, err)
	reasons := regexp.MustCompile(`Reason = "(\w+)"`).FindAllSubmatch(source, -1)
	require.Len(t, regexp.MustCompile("(?m)^\\| `").FindAll(manual, -1), len(reasons))
	for _, match := range reasons {
		reason := Reason(match[1])
		require.Contains(t, string(manual), "| `"+string(reason)+"` | "+code.Code(reason.Code()).String()+" |")
	}
}
