package cli

import (
	"strings"

	"github.com/spf13/cobra"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) whoamiCommand() *cobra.Command {
	return s.newCommand("whoami", "Show which caller the server takes you for, and your roles", cobra.NoArgs, func([]string) error {
		return call(s, &kdumgrv1.GetCallerRequest{}, s.GetCaller, func(resp *kdumgrv1.GetCallerResponse) {
			s.printf("caller: %s\n", oneLine(resp.GetName()))
			printTable(s, "ROLE CLUSTERS", resp.GetGrants(), func(grant *kdumgrv1.Grant) []string {
				return []string{enumWord(grant.GetRole()), strings.Join(grant.GetClusters(), ",")}
			})
		})
	})
}
