package cli

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// maskedValue is what the server writes in place of a secret.
const maskedValue = "__MASKED__"

func (s *session) templateCommand() *cobra.Command {
	var chart chartFlags
	var values valueFlags
	var postRender documentFlag
	req := &kdumgrv1.RenderRequest{}
	cmd := s.newCommand("template [NAME] CHART", "Render a chart and print its manifest", cobra.RangeArgs(1, 2), func(args []string) error {
		name, chartName := nameAndChart(args)
		req.ClusterId, req.Namespace, req.Name = s.cluster, s.namespace, name
		var err error
		req.Values, err = values.read(s)
		if err != nil {
			return err
		}
		req.Chart, err = chart.read(s, chartName)
		if err != nil {
			return err
		}
		if err := postRender.readInto(s, req); err != nil {
			return err
		}
		return call(s, req, s.Render, s.printRendered)
	})
	flags := cmd.Flags()
	chart.register(flags)
	values.register(flags)
	postRender.register(flags, "post_render", postRenderUsage)
	flags.StringVar(&req.KubeVersion, "kube-version", "", "the Kubernetes `version` that templates see")
	flags.StringSliceVarP(&req.ApiVersions, "api-versions", "a", nil, "more API `versions` for templates to see")
	flags.StringArrayVarP(&req.ShowOnly, "show-only", "s", nil, "print only the output of the templates that match this `glob`")
	flags.Int32Var(&req.HelmVersion, "helm-version", 0, "render as Helm 3 or as Helm 4 (default: the server's)")
	flags.BoolVar(&req.IncludeCrds, "include-crds", false, "include the chart's CRDs")
	flags.BoolVar(&req.SkipTests, "skip-tests", false, "leave out the chart's tests")
	flags.BoolVar(&req.SkipHooks, "no-hooks", false, "leave out all hooks")
	flags.BoolVar(&req.IsUpgrade, "is-upgrade", false, "set .Release.IsUpgrade instead of .Release.IsInstall")
	flags.BoolVar(&req.SubchartNotes, "render-subchart-notes", false, "include the subcharts' notes")
	flags.BoolVar(&req.Validate, "validate", false, "render for the cluster of --cluster, and have the cluster check the objects")
	flags.BoolVar(&req.RevealSecrets, "reveal-secrets", false, revealSecretsUsage)
	return s.withClusterAndNamespace(cmd)
}

func (s *session) printRendered(resp *kdumgrv1.RenderResponse) {
	s.printWarnings(s.translator, resp.GetWarnings())
	if s.cluster != "" && strings.Contains(resp.GetManifest(), maskedValue) {
		s.warn("secrets are masked, because a cluster is named: --reveal-secrets shows them")
	}
	s.printf("%s", resp.GetManifest())
}

func (s *session) showCommands() *cobra.Command {
	type response = kdumgrv1.InspectChartResponse
	return newGroup("show", "Print a part of a chart",
		s.showCommand("chart", "Print a chart's name, version and digest", describeChart),
		s.showCommand("values", "Print a chart's default values", (*response).GetValues),
		s.showCommand("schema", "Print a chart's values.schema.json", (*response).GetSchema),
		s.showCommand("readme", "Print a chart's README", (*response).GetReadme),
		s.showCommand("crds", "Print a chart's CRDs", func(resp *response) string { return strings.Join(resp.GetCrds(), "\n---\n") }),
		s.showCommand("images", "Print the images that a chart uses", func(resp *response) string {
			s.printWarnings(s.translator, resp.GetWarnings())
			return strings.Join(resp.GetImages(), "\n")
		}))
}

// showCommand returns the subcommand of "show" that prints one part of a chart.
func (s *session) showCommand(part, short string, textOf func(*kdumgrv1.InspectChartResponse) string) *cobra.Command {
	var chart chartFlags
	var values valueFlags
	cmd := s.newCommand(part+" CHART", short, cobra.ExactArgs(1), func(args []string) error {
		layers, err := values.read(s)
		if err != nil {
			return err
		}
		source, err := chart.read(s, args[0])
		if err != nil {
			return err
		}
		req := &kdumgrv1.InspectChartRequest{ClusterId: s.cluster, Chart: source, Values: layers, IncludeCrds: part == "crds"}
		return call(s, req, s.InspectChart, func(resp *kdumgrv1.InspectChartResponse) {
			if text := strings.TrimRight(textOf(resp), "\n"); text != "" {
				s.printf("%s\n", text)
			}
		})
	})
	chart.register(cmd.Flags())
	if part == "images" {
		// Only the images depend on the values.
		values.register(cmd.Flags())
	}
	return s.withCluster(cmd)
}

func describeChart(resp *kdumgrv1.InspectChartResponse) string {
	chart := resp.GetMetadata()
	return sanitize(fmt.Sprintf("name: %s\nversion: %s\nappVersion: %q\ndescription: %q\ndigest: %s",
		chart.GetName(), chart.GetVersion(), chart.GetAppVersion(), chart.GetDescription(), resp.GetDigest()))
}

func (s *session) uploadCommand() *cobra.Command {
	const short = "Upload a chart's directory or archive to the server, and print its digest"
	return s.newCommand("upload CHART", short, cobra.ExactArgs(1), func(args []string) error {
		archive, err := s.readArchive(args[0])
		if err != nil {
			return err
		}
		resp, err := s.Upload(s.ctx, archive)
		if err != nil {
			return err
		}
		return s.print(resp, func() { s.printf("%s\n", resp.GetDigest()) })
	})
}

func (s *session) pullCommand() *cobra.Command {
	var flags chartFlags
	const short = "Download a chart's archive into a file. REF is a URL, or a name with --repo"
	cmd := s.newCommand("pull REF ARCHIVE", short, cobra.ExactArgs(2), func(args []string) error {
		chart, err := flags.read(s, args[0])
		if err != nil {
			return err
		}
		archive, _, err := s.Download(s.ctx, &kdumgrv1.DownloadChartRequest{Chart: chart})
		if err != nil {
			return err
		}
		return os.WriteFile(args[1], archive, 0o644)
	})
	flags.register(cmd.Flags())
	hideFlags(cmd, "output")
	return cmd
}
