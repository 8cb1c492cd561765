package cli

import (
	"github.com/spf13/cobra"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) repoCommands() *cobra.Command {
	return newGroup("repo", "Manage chart repositories",
		s.repoAddCommand(), s.repoListCommand(), s.repoUpdateCommand(), s.repoRemoveCommand(), s.repoChartsCommand())
}

func (s *session) repoAddCommand() *cobra.Command {
	var login credentialFlags
	const short = "Add a repository for the cluster of --cluster, or for all clusters"
	cmd := s.newCommand("add NAME URL", short, cobra.ExactArgs(2), func(args []string) error {
		credentials, err := login.read(s)
		if err != nil {
			return err
		}
		req := &kdumgrv1.AddRepositoryRequest{ClusterId: s.cluster, Name: args[0], Url: args[1], Credentials: credentials}
		return call(s, req, s.AddRepository, func(resp *kdumgrv1.AddRepositoryResponse) { s.printRepositories(resp.GetRepository()) })
	})
	login.register(cmd.Flags())
	return s.withCluster(cmd)
}

func (s *session) repoListCommand() *cobra.Command {
	return s.withCluster(s.newCommand("list", "List the repositories", cobra.NoArgs, func([]string) error {
		req := &kdumgrv1.ListRepositoriesRequest{ClusterId: s.cluster}
		return call(s, req, allPages(s.ListRepositories), func(resp *kdumgrv1.ListRepositoriesResponse) {
			s.printRepositories(resp.GetRepositories()...)
		})
	}))
}

func (s *session) repoUpdateCommand() *cobra.Command {
	const short = "Download the index of one repository again, or of all"
	return s.withCluster(s.newCommand("update [NAME]", short, cobra.MaximumNArgs(1), func(args []string) error {
		req := &kdumgrv1.UpdateRepositoryRequest{ClusterId: s.cluster, Name: optionalArg(args, 0)}
		return call(s, req, s.UpdateRepository, func(resp *kdumgrv1.UpdateRepositoryResponse) {
			s.printRepositories(resp.GetRepositories()...)
		})
	}))
}

func (s *session) repoRemoveCommand() *cobra.Command {
	return s.withCluster(s.newCommand("remove NAME", "Remove a repository", cobra.ExactArgs(1), func(args []string) error {
		req := &kdumgrv1.RemoveRepositoryRequest{ClusterId: s.cluster, Name: args[0]}
		return call(s, req, s.RemoveRepository, func(*kdumgrv1.RemoveRepositoryResponse) {
			s.printf("removed the repository %s\n", args[0])
		})
	}))
}

func (s *session) repoChartsCommand() *cobra.Command {
	var login credentialFlags
	cmd := s.newCommand("charts URL", "List the charts in a repository, which need not be added", cobra.ExactArgs(1), func(args []string) error {
		credentials, err := login.read(s)
		if err != nil {
			return err
		}
		req := &kdumgrv1.ListChartsRequest{RepositoryUrl: args[0], Credentials: credentials}
		return call(s, req, s.Charts, func(resp *kdumgrv1.ListChartsResponse) {
			printTable(s, "NAME VERSION APP-VERSION DESCRIPTION", resp.GetCharts(), func(chart *kdumgrv1.ListedChart) []string {
				return []string{chart.GetName(), chart.GetVersion(), chart.GetAppVersion(), chart.GetDescription()}
			})
		})
	})
	login.register(cmd.Flags())
	return cmd
}

func (s *session) printRepositories(repositories ...*kdumgrv1.Repository) {
	printTable(s, "NAME URL CLUSTER ORIGIN", repositories, func(repository *kdumgrv1.Repository) []string {
		return []string{repository.GetName(), repository.GetUrl(), repository.GetClusterId(), enumWord(repository.GetOrigin())}
	})
}
