package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSettingsAreCheckedBeforeAnythingRuns(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("KDUMGR_TEST_CHARTS", dir)
	require.NoError(t, os.WriteFile("podinfo-1.0.0.tgz", nil, 0o600))
	_, err := readSettings(nil)
	require.ErrorContains(t, err, dir)
	require.ErrorContains(t, err, "the chart free5gc")

	require.NoError(t, os.WriteFile("free5gc-1.0.0.tgz", nil, 0o600))
	s, err := readSettings([]string{"--plot", "new/plot.svg"})
	require.NoError(t, err)
	require.Len(t, s.only, len(parts))
	require.Equal(t, filepath.Join(dir, "free5gc-1.0.0.tgz"), s.free5gc.file)
	require.DirExists(t, "new")

	require.NoError(t, os.WriteFile("old", nil, 0o700))
	s, err = readSettings([]string{"--compare", "before=old", "--compare", "again=./old"})
	require.NoError(t, err)
	require.Equal(t, []build{{"before", filepath.Join(dir, "old")}, {"again", filepath.Join(dir, "old")}}, s.compared)

	for args, want := range map[string]string{
		"size --rounds 1":                 "choose parts with --only",
		"--only size soak":                `"soak" is not a flag`,
		"--only=":                         "--only needs some of",
		"--only size,sok":                 `unknown part "sok"`,
		"--compare old":                   "use name=path",
		"--compare a=absent":              "must be a kdumgr binary",
		"--compare a=podinfo-1.0.0.tgz":   "must be a kdumgr binary",
		"--compare a=old --compare a=old": `the name "a" is in use`,
		"--rounds 0":                      "above zero",
		"--only size --plot a.svg":        "--plot draws the part calls",
		"--plot podinfo-1.0.0.tgz/a.svg":  "not a directory",
		"--profiles podinfo-1.0.0.tgz":    "not a directory",
	} {
		_, err := readSettings(strings.Fields(args))
		require.ErrorContains(t, err, want, args)
	}
}
