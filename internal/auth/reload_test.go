package auth

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPolicyIsReloadedWithinASecondAndABrokenFileKeepsTheLastGoodPolicy(t *testing.T) {
	file := filepath.Join(t.TempDir(), "policy.yaml")
	write := func(text string) { require.NoError(t, os.WriteFile(file, []byte(text), 0o600)) }
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		write("callers: [{name: first, certificate: a}]")
		policy, err := LoadPolicy(slog.New(slog.NewTextHandler(&log, nil)), file)
		require.NoError(t, err)
		callerAfterASecond := func() string {
			time.Sleep(time.Second)
			return policy.Current().Callers[0].Name
		}
		first := policy.Current()
		callerAfterASecond()
		require.Same(t, first, policy.Current(), "open streams are authorized again whenever the pointer changes")

		write("callers: [{name: second, certificate: a}]")
		require.Equal(t, "second", callerAfterASecond())

		write("callers: [")
		require.Equal(t, "second", callerAfterASecond())
		require.Equal(t, "second", callerAfterASecond())
		require.Equal(t, 1, strings.Count(log.String(), "level=ERROR"))

		require.NoError(t, os.Remove(file))
		require.Equal(t, "second", callerAfterASecond())

		write("callers: [{name: third, certificate: a}]")
		require.Equal(t, "third", callerAfterASecond())
	})
}

func TestMissingPolicyFileIsAnErrorAtTheStart(t *testing.T) {
	_, err := LoadPolicy(slog.Default(), filepath.Join(t.TempDir(), "absent"))
	require.ErrorIs(t, err, os.ErrNotExist)
}
