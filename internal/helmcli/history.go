package helmcli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// largestPage is the most items that the server returns at a time.
const largestPage = 1000

// historyRow is one revision, as `helm history` prints it.
type historyRow struct {
	Revision    int32    `json:"revision"`
	Updated     helmTime `json:"updated"`
	Status      string   `json:"status"`
	Chart       string   `json:"chart"`
	AppVersion  string   `json:"app_version"`
	Description string   `json:"description"`
}

func (s *session) historyCommand() *cobra.Command {
	var most uint
	var format outputFormat
	cmd := newCommand("history RELEASE_NAME", "Print a release's revisions", 1, 1, func(args []string) error {
		c, err := s.cluster()
		if err != nil {
			return err
		}
		revisions, err := c.history(s.ctx, c.namespace, args[0])
		if err != nil {
			return err
		}
		rows := []historyRow{}
		lines := [][]string{{"REVISION", "UPDATED", "STATUS", "CHART", "APP VERSION", "DESCRIPTION"}}
		for _, r := range revisions[uint(len(revisions))-min(most, uint(len(revisions))):] {
			row := historyRow{r.GetRevision(), helmTimeOf(r.GetUpdateTime()), statusOf(r), chartOf(r), r.GetAppVersion(), r.GetDescription()}
			rows = append(rows, row)
			lines = append(lines, []string{
				fmt.Sprint(row.Revision), row.Updated.Format(time.ANSIC), row.Status, row.Chart, row.AppVersion, row.Description,
			})
		}
		return printAs(s, format, rows, func() string { return table(0, lines) })
	}, "hist")
	cmd.Flags().UintVar(&most, "max", 256, "print only this many of the newest revisions")
	format.addFlag(cmd)
	return cmd
}

// history returns a release's revisions, oldest first.
func (c cluster) history(ctx context.Context, namespace, name string) (revisions []*kdumgrv1.Instance, _ error) {
	req := &kdumgrv1.HistoryRequest{
		ClusterId: c.id, CredentialsId: c.credentialsID, Namespace: namespace, Name: name, PageSize: largestPage, RevealSecrets: true,
	}
	for {
		page, err := c.History(ctx, req)
		if err != nil {
			return nil, explain(err)
		}
		revisions, req.PageToken = append(revisions, page.GetRevisions()...), page.GetNextPageToken()
		if req.GetPageToken() == "" {
			return revisions, nil
		}
	}
}
