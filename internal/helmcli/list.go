package helmcli

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

type listFlags struct {
	all, deployed, failed, pending, superseded, uninstalled, uninstalling bool
	allNamespaces, short, noHeaders, byDate, reverse                      bool
	filter, selector, timeFormat                                          string
	most, offset                                                          uint
	format                                                                outputFormat
}

func (s *session) listCommand() *cobra.Command {
	var f listFlags
	cmd := newCommand("list", "List releases", 0, 0, func([]string) error { return s.list(f) }, "ls")
	flags := cmd.Flags()
	flags.BoolVarP(&f.all, "all", "a", false, "list releases in any state")
	flags.BoolVar(&f.deployed, "deployed", false, "list deployed releases")
	flags.BoolVar(&f.failed, "failed", false, "list failed releases")
	flags.BoolVar(&f.pending, "pending", false, "list pending releases")
	flags.BoolVar(&f.superseded, "superseded", false, "list superseded releases or, with no other state, all superseded revisions")
	flags.BoolVar(&f.uninstalled, "uninstalled", false, "list releases that were uninstalled with --keep-history")
	flags.BoolVar(&f.uninstalling, "uninstalling", false, "list releases that are being uninstalled")
	flags.BoolVarP(&f.allNamespaces, "all-namespaces", "A", false, "list the releases of all namespaces")
	flags.BoolVarP(&f.short, "short", "q", false, "print only the names")
	flags.BoolVar(&f.noHeaders, "no-headers", false, "print the table without its first line")
	flags.BoolVarP(&f.byDate, "date", "d", false, "sort by the time of the last change")
	flags.BoolVarP(&f.reverse, "reverse", "r", false, "reverse the order")
	flags.StringVarP(&f.filter, "filter", "f", "", "list only the names that match this regular expression")
	flags.StringVarP(&f.selector, "selector", "l", "", "list only the releases whose labels match this selector")
	flags.StringVar(&f.timeFormat, "time-format", "", "print times in this Go layout")
	flags.UintVarP(&f.most, "max", "m", 256, "list at most this many releases; 0 lists all")
	flags.UintVar(&f.offset, "offset", 0, "skip this many releases")
	f.format.addFlag(cmd)
	return cmd
}

// statuses returns the statuses that the flags select, unless --all is set.
func (f listFlags) statuses() (selected []string) {
	for status, wanted := range map[string]bool{
		"deployed": f.deployed, "failed": f.failed, "superseded": f.superseded, "uninstalled": f.uninstalled, "uninstalling": f.uninstalling,
		"pending-install": f.pending, "pending-upgrade": f.pending, "pending-rollback": f.pending,
	} {
		if wanted {
			selected = append(selected, status)
		}
	}
	if selected == nil {
		return []string{"deployed", "failed"}
	}
	return selected
}

func (s *session) list(f listFlags) error {
	filter, err := regexp.Compile(f.filter)
	if err != nil {
		return err
	}
	c, err := s.cluster()
	if err != nil {
		return err
	}
	releases, err := c.releases(s.ctx, f)
	if err != nil {
		return err
	}
	releases = slices.DeleteFunc(releases, func(r *kdumgrv1.Instance) bool { return !filter.MatchString(r.GetName()) })
	if !f.all && slices.Equal(f.statuses(), []string{"superseded"}) {
		var revisions []*kdumgrv1.Instance
		for _, r := range releases {
			history, err := c.history(s.ctx, r.GetNamespace(), r.GetName())
			if err != nil {
				return err
			}
			revisions = append(revisions, history...)
		}
		releases = revisions
	}
	return s.printList(f, f.choose(releases))
}

func (c cluster) releases(ctx context.Context, f listFlags) (releases []*kdumgrv1.Instance, _ error) {
	req := &kdumgrv1.ListReleasesRequest{ClusterId: c.id, CredentialsId: c.credentialsID, LabelSelector: f.selector, PageSize: largestPage}
	if !f.allNamespaces {
		req.Namespace = c.namespace
	}
	for {
		page, err := c.ListReleases(ctx, req)
		if err != nil {
			return nil, explain(err)
		}
		releases, req.PageToken = append(releases, page.GetReleases()...), page.GetNextPageToken()
		if req.GetPageToken() == "" {
			return releases, nil
		}
	}
}

// choose applies the flags for states, order and range.
func (f listFlags) choose(releases []*kdumgrv1.Instance) []*kdumgrv1.Instance {
	statuses := f.statuses()
	releases = slices.DeleteFunc(releases, func(r *kdumgrv1.Instance) bool { return !f.all && !slices.Contains(statuses, statusOf(r)) })
	slices.SortStableFunc(releases, func(a, b *kdumgrv1.Instance) int {
		if f.byDate {
			return a.GetUpdateTime().AsTime().Compare(b.GetUpdateTime().AsTime())
		}
		return cmp.Compare(a.GetName(), b.GetName())
	})
	if f.reverse {
		slices.Reverse(releases)
	}
	releases = releases[min(f.offset, uint(len(releases))):]
	return releases[:min(cmp.Or(f.most, math.MaxUint), uint(len(releases)))]
}

// listRow is one release, as `helm list` prints it. Its revision is text.
type listRow struct {
	Name       string `json:"name"`
	Namespace  string `json:"namespace"`
	Revision   string `json:"revision"`
	Updated    string `json:"updated"`
	Status     string `json:"status"`
	Chart      string `json:"chart"`
	AppVersion string `json:"app_version"`
}

func (s *session) printList(f listFlags, releases []*kdumgrv1.Instance) error {
	rows, names := []listRow{}, []string{}
	var lines [][]string
	var nameLines strings.Builder
	if !f.noHeaders {
		lines = [][]string{{"NAME", "NAMESPACE", "REVISION", "UPDATED", "STATUS", "CHART", "APP VERSION"}}
	}
	for _, r := range releases {
		updated := "-"
		if at := helmTimeOf(r.GetUpdateTime()); !at.IsZero() {
			updated = at.Format(cmp.Or(f.timeFormat, "2006-01-02 15:04:05.999999999 -0700 MST"))
		}
		row := listRow{r.GetName(), r.GetNamespace(), fmt.Sprint(r.GetRevision()), updated, statusOf(r), chartOf(r), r.GetAppVersion()}
		rows, names = append(rows, row), append(names, row.Name)
		lines = append(lines, []string{row.Name, row.Namespace, row.Revision, row.Updated, row.Status, row.Chart, row.AppVersion})
		nameLines.WriteString(row.Name + "\n")
	}
	if f.short {
		return printAs(s, f.format, names, nameLines.String)
	}
	return printAs(s, f.format, rows, func() string { return table(0, lines) })
}
