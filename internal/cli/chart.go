package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) template() *cobra.Command {
	var chart *chartFlags
	var values *valueFlags
	var postRender *fileFlag
	req := &kdumgrv1.RenderRequest{}
	cmd := s.command("template [NAME] CHART", "Render a chart", cobra.RangeArgs(1, 2), func(args []string) (err error) {
		req.ClusterId, req.Namespace, req.Name = s.cluster, s.namespace, strings.Join(args[:len(args)-1], "")
		if req.Values, err = values.read(s); err == nil {
			req.Chart, err = chart.read(s, args[len(args)-1:])
		}
		if err := cmp.Or(err, postRender.read(s, req)); err != nil {
			return err
		}
		return ask(s, req, s.Render, func(resp *kdumgrv1.RenderResponse) {
			if s.warn(resp.GetWarnings()); s.cluster != "" && strings.Contains(resp.GetManifest(), "__MASKED__") {
				s.warn([]string{"secrets are masked, because a cluster is named: --reveal-secrets shows them"})
			}
			s.printf("%s", resp.GetManifest())
		})
	})
	chart, values, postRender = newChartFlags(cmd), newValueFlags(cmd), newPostRenderFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&req.KubeVersion, "kube-version", "", "the Kubernetes `version` that templates see")
	flags.StringSliceVarP(&req.ApiVersions, "api-versions", "a", nil, "more API `versions` for templates to see")
	flags.StringArrayVarP(&req.ShowOnly, "show-only", "s", nil, "only what the files of this `glob` render")
	flags.BoolVar(&req.IncludeCrds, "include-crds", false, "include the CRDs")
	flags.BoolVar(&req.SkipTests, "skip-tests", false, "leave out the tests")
	flags.BoolVar(&req.SkipHooks, "no-hooks", false, "leave out all hooks")
	flags.BoolVar(&req.IsUpgrade, "is-upgrade", false, "render it as an upgrade")
	flags.BoolVar(&req.SubchartNotes, "render-subchart-notes", false, "include the subcharts' notes")
	flags.BoolVar(&req.Validate, "validate", false, "render it for the cluster, and have that check it")
	flags.BoolVar(&req.RevealSecrets, "reveal-secrets", false, "mask nothing")
	return s.withPlace(cmd)
}

func (s *session) show() *cobra.Command {
	var commands []*cobra.Command
	for part, text := range map[string]func(*kdumgrv1.InspectChartResponse) string{
		"chart":  describeChart,
		"values": (*kdumgrv1.InspectChartResponse).GetValues,
		"schema": (*kdumgrv1.InspectChartResponse).GetSchema,
		"readme": (*kdumgrv1.InspectChartResponse).GetReadme,
		"crds":   func(resp *kdumgrv1.InspectChartResponse) string { return strings.Join(resp.GetCrds(), "\n---\n") },
		"images": func(resp *kdumgrv1.InspectChartResponse) string { return strings.Join(resp.GetImages(), "\n") },
	} {
		var chart *chartFlags
		values := &valueFlags{}
		cmd := s.command(part+" CHART", "Print its "+strings.Replace(part, "chart", "name, version and digest", 1), cobra.ExactArgs(1), func(args []string) (err error) {
			req := &kdumgrv1.InspectChartRequest{ClusterId: s.cluster, IncludeCrds: part == "crds"}
			if req.Values, err = values.read(s); err == nil {
				req.Chart, err = chart.read(s, args)
			}
			if err != nil {
				return err
			}
			return ask(s, req, s.InspectChart, func(resp *kdumgrv1.InspectChartResponse) {
				if part == "images" {
					s.warn(resp.GetWarnings())
				}
				if shown := strings.TrimRight(text(resp), "\n"); shown != "" {
					s.printf("%s\n", shown)
				}
			})
		})
		if chart = newChartFlags(cmd); part == "images" {
			values = newValueFlags(cmd)
		}
		commands = append(commands, s.withCluster(cmd))
	}
	return group("show", "Describe a chart", commands...)
}

func describeChart(resp *kdumgrv1.InspectChartResponse) string {
	m := resp.GetMetadata()
	return plain(fmt.Sprintf("name: %s\nversion: %s\nappVersion: %q\ndescription: %q\ndigest: %s", m.GetName(), m.GetVersion(), m.GetAppVersion(), m.GetDescription(), resp.GetDigest()))
}

func (s *session) upload() *cobra.Command {
	return s.command("upload CHART", "Have the server keep a chart's folder or archive, and print its digest", cobra.ExactArgs(1), func(args []string) error {
		archive, err := s.archiveAt(args[0])
		if err != nil {
			return err
		}
		resp, err := s.uploadArchive(archive)
		if err != nil {
			return err
		}
		return s.print(resp, func() { s.printf("%s\n", resp.GetDigest()) })
	})
}

func (s *session) repoCommands() *cobra.Command {
	show := func(repositories ...*kdumgrv1.Repository) {
		table(s, "NAME URL CLUSTER ORIGIN", repositories, func(r *kdumgrv1.Repository) []string {
			return []string{r.GetName(), r.GetUrl(), r.GetClusterId(), word(r.GetOrigin())}
		})
	}
	var login credentialFlags
	add := s.command("add NAME URL", "Add a repository, for one cluster or for all", cobra.ExactArgs(2), func(args []string) error {
		credentials, err := login.read(s)
		if err != nil {
			return err
		}
		return ask(s, &kdumgrv1.AddRepositoryRequest{ClusterId: s.cluster, Name: args[0], Url: args[1], Credentials: credentials}, s.AddRepository,
			func(resp *kdumgrv1.AddRepositoryResponse) { show(resp.GetRepository()) })
	})
	login.add(add.Flags())
	return group("repo", "Manage chart repositories", s.withCluster(add),
		s.withCluster(s.command("list", "List the repositories", cobra.NoArgs, func([]string) error {
			return askAll(s, &kdumgrv1.ListRepositoriesRequest{ClusterId: s.cluster}, s.ListRepositories, func(resp *kdumgrv1.ListRepositoriesResponse) { show(resp.GetRepositories()...) })
		})),
		s.withCluster(s.command("update [NAME]", "Read their indexes again", cobra.MaximumNArgs(1), func(args []string) error {
			return ask(s, &kdumgrv1.UpdateRepositoryRequest{ClusterId: s.cluster, Name: cmp.Or(args...)}, s.UpdateRepository,
				func(resp *kdumgrv1.UpdateRepositoryResponse) { show(resp.GetRepositories()...) })
		})),
		s.withCluster(s.command("remove NAME", "Forget a repository", cobra.ExactArgs(1), func(args []string) error {
			return ask(s, &kdumgrv1.RemoveRepositoryRequest{ClusterId: s.cluster, Name: args[0]}, s.RemoveRepository,
				func(*kdumgrv1.RemoveRepositoryResponse) { s.printf("%s is removed\n", args[0]) })
		})))
}
