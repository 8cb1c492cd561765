package cli

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func readPage(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("../../docs/" + name)
	require.NoError(t, err)
	return string(text)
}

func TestManualsCommandsExistWithTheirFlags(t *testing.T) {
	text := readPage(t, "coming-from-helm.md") + readPage(t, "cli.md") + readPage(t, "tutorial.md") + readPage(t, "fleets.md") +
		readPage(t, "pipelines.md")
	matches := regexp.MustCompile("`kdumgr ([^`]+)`").FindAllStringSubmatch(text, -1)
	require.NotEmpty(t, matches)
	for _, match := range matches {
		words := strings.Fields(match[1])
		if words[0] == "help" || words[0] == "completion" || words[0] == "token" {
			// cobra adds the first two commands when it runs, and package main has the third.
			continue
		}
		cmd, rest, err := newRoot().Find(words)
		require.NoError(t, err, match[0])
		assert.False(t, cmd.HasSubCommands(), match[0])
		assert.NoError(t, cmd.ParseFlags(rest), match[0])
	}
}

func TestHelmsFlagsAreListedUnderTheRightHeading(t *testing.T) {
	page := readPage(t, "coming-from-helm.md")
	flagsBetween := func(start, end string) map[string][]string {
		_, section, _ := strings.Cut(page, start)
		section, _, _ = strings.Cut(section, end)
		flagsByRow := map[string][]string{}
		for _, row := range regexp.MustCompile("(?m)^\\| `?(\\w*).*$").FindAllStringSubmatch(section, -1) {
			for _, flag := range regexp.MustCompile("`--([a-z-]+)`").FindAllStringSubmatch(row[0], -1) {
				flagsByRow[row[1]] = append(flagsByRow[row[1]], flag[1])
			}
		}
		require.NotEmpty(t, flagsByRow, start)
		return flagsByRow
	}
	// A row starts with its command's name, or else is about upgrade.
	commandOf := func(firstWord string) *cobra.Command {
		cmd, _, err := newRoot().Find([]string{firstWord})
		if err != nil {
			cmd, _, _ = newRoot().Find([]string{"upgrade"})
		}
		return cmd
	}
	for row, flags := range flagsBetween("## Flags with the same names", "## Flags that differ") {
		for _, flag := range flags {
			assert.NotNil(t, commandOf(row).Flags().Lookup(flag), "%s: --%s", row, flag)
		}
	}
	for row, flags := range flagsBetween("These flags have no counterpart", "\n## ") {
		for _, flag := range flags {
			assert.Nil(t, commandOf(row).Flags().Lookup(flag), "%s: --%s", row, flag)
		}
	}
}
