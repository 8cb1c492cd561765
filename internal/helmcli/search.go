package helmcli

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kdumgr/kdumgr/internal/helmcli/repos"
)

type searchFlags struct {
	regexp, allVersions, devel, mustFind bool
	version                              string
	maxWidth                             uint
	format                               outputFormat
}

// searchRow is one version of a chart, as `helm search repo` prints it.
type searchRow struct {
	Name        string `json:"name"`
	Version     string `json:"version"`
	AppVersion  string `json:"app_version"`
	Description string `json:"description"`
	// rank says which field has matched: the name, the repository, the description or the keywords.
	rank int
}

func (s *session) searchCommands() *cobra.Command {
	var f searchFlags
	cmd := newCommand("repo [keyword]", "Search the cached indexes of the repositories", 0, unlimited, func(words []string) error {
		rows, err := s.search(f, strings.Join(words, " "))
		if err != nil {
			return err
		}
		if len(rows) == 0 && f.mustFind {
			return errors.New("no results found")
		}
		return printAs(s, f.format, rows, func() string { return searchTable(rows, f.maxWidth) })
	})
	flags := cmd.Flags()
	flags.BoolVarP(&f.regexp, "regexp", "r", false, "the keyword is a regular expression")
	flags.BoolVarP(&f.allVersions, "versions", "l", false, "list every version, and not only the newest")
	flags.BoolVar(&f.devel, "devel", false, "without --version, include prereleases")
	flags.StringVar(&f.version, "version", "", "list only the versions in this range")
	flags.UintVar(&f.maxWidth, "max-col-width", 50, "the widest column of the table")
	flags.BoolVar(&f.mustFind, "fail-on-no-result", false, "fail if nothing is found")
	f.format.addFlag(cmd)
	return newGroup("search", "Search for charts", nil, cmd)
}

func (s *session) search(f searchFlags, keyword string) ([]searchRow, error) {
	if !f.regexp {
		keyword = "(?i)" + regexp.QuoteMeta(keyword)
	}
	pattern, err := regexp.Compile(keyword)
	if err != nil {
		return nil, err
	}
	allowed, err := repos.ParseConstraint(f.version, f.devel)
	if err != nil {
		return nil, fmt.Errorf("an invalid version/constraint format: %w", err)
	}
	all, err := s.env.repositories().List()
	if err != nil {
		return nil, err
	}
	if len(all) == 0 {
		return nil, errors.New("no repositories configured")
	}
	rows := []searchRow{}
	for _, repository := range all {
		index, err := s.cachedIndex(repository)
		if isServerFailure(err) {
			return nil, explain(err)
		}
		if err != nil {
			// As in Helm, a repository whose index cannot be read does not hide the charts of the others.
			continue
		}
		for name := range index {
			found := matchingRows(repository.Name+"/"+name, index.Versions(name, allowed), pattern)
			if !f.allVersions {
				found = found[:min(1, len(found))]
			}
			rows = append(rows, found...)
		}
	}
	slices.SortStableFunc(rows, func(a, b searchRow) int { return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.Name, b.Name)) })
	return rows, nil
}

// matchingRows matches the same text as Helm does, in which a vertical tab parts the fields. Helm's users write patterns for that.
func matchingRows(fullName string, versions []repos.Entry, pattern *regexp.Regexp) (rows []searchRow) {
	for _, entry := range versions {
		text := strings.Join([]string{entry.Name, fullName, entry.Description, strings.Join(entry.Keywords, " ")}, "\v")
		if at := pattern.FindStringIndex(text); at != nil {
			rows = append(rows, searchRow{fullName, entry.Version, entry.AppVersion, entry.Description, strings.Count(text[:at[0]], "\v")})
		}
	}
	return rows
}

func searchTable(rows []searchRow, maxWidth uint) string {
	if len(rows) == 0 {
		return "No results found\n"
	}
	lines := [][]string{{"NAME", "CHART VERSION", "APP VERSION", "DESCRIPTION"}}
	for _, row := range rows {
		lines = append(lines, []string{row.Name, row.Version, row.AppVersion, row.Description})
	}
	return table(maxWidth, lines)
}
