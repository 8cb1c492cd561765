package helmcli

import (
	"errors"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

type templateFlags struct {
	deployFlags
	naming                                               nameFlags
	showOnly, apiVersions                                []string
	kubeVersion, outputDirectory                         string
	validate, includeCRDs, skipTests, isUpgrade, useName bool
}

func (s *session) templateCommand() *cobra.Command {
	var f templateFlags
	cmd := newCommand("template [NAME] [CHART]", "Render a chart", 1, unlimited, func(args []string) error { return s.template(f, args) })
	flags := cmd.Flags()
	f.addFlags(flags)
	f.naming.addFlags(flags)
	flags.StringArrayVarP(&f.showOnly, "show-only", "s", nil, "print only the output of this template; may be repeated")
	flags.StringSliceVarP(&f.apiVersions, "api-versions", "a", nil, "more API versions for .Capabilities")
	flags.StringVar(&f.kubeVersion, "kube-version", "", "the Kubernetes version for .Capabilities")
	flags.StringVar(&f.outputDirectory, "output-dir", "", "write a file for each template into this directory")
	flags.BoolVar(&f.useName, "release-name", false, "with --output-dir, write into a directory with the release's name")
	flags.BoolVar(&f.validate, "validate", false, "render for the cluster, and let it check the objects")
	flags.BoolVar(&f.includeCRDs, "include-crds", false, "include the files in crds/")
	flags.BoolVar(&f.skipTests, "skip-tests", false, "leave out the tests")
	flags.BoolVar(&f.isUpgrade, "is-upgrade", false, "set .Release.IsUpgrade instead of .Release.IsInstall")
	return cmd
}

func (s *session) template(f templateFlags, args []string) error {
	if f.postRenderer.path != "" && (len(f.showOnly) > 0 || f.outputDirectory != "") {
		return errors.New("--post-renderer together with --show-only or --output-dir is not supported by kdumgr-helm")
	}
	if len(args) == 1 {
		args, f.naming.generate = []string{"release-name", args[0]}, false
	}
	name, chartName, err := f.naming.nameAndChart(args)
	if err != nil {
		return err
	}
	resp, err := s.render(f, name, chartName)
	if err != nil {
		return err
	}
	switch {
	case f.postRenderer.path != "":
		rendered := resp.GetRendered()
		if err := f.postRenderer.run(s.ctx, rendered); err != nil {
			return err
		}
		return s.printf("%s\n%s", strings.TrimSpace(rendered.GetManifest()), hooksText(hooksOf(rendered)))
	case f.outputDirectory != "" && f.useName:
		return s.writeTemplates(filepath.Join(f.outputDirectory, name), resp)
	case f.outputDirectory != "":
		return s.writeTemplates(f.outputDirectory, resp)
	}
	return s.printf("%s", resp.GetManifest())
}

func (s *session) render(f templateFlags, name, chartName string) (_ *kdumgrv1.RenderResponse, err error) {
	req := &kdumgrv1.RenderRequest{
		Name: name, Namespace: s.env.namespace(), KubeVersion: f.kubeVersion, ApiVersions: f.apiVersions, ShowOnly: f.showOnly,
		IncludeCrds: f.includeCRDs, SkipTests: f.skipTests, SkipHooks: f.change.noHooks, IsUpgrade: f.isUpgrade,
		SkipSchemaValidation: f.change.skipSchema, HelmValues: true, IncludeRendered: f.postRenderer.path != "",
	}
	req.Chart, err = s.chart(chartName, f.chart, f.dependencyUpdate)
	if err != nil {
		return nil, err
	}
	req.Values, err = s.valueLayers(f.values)
	if err != nil {
		return nil, err
	}
	if f.validate || f.dryRun == serverDryRun {
		c, err := s.cluster()
		if err != nil {
			return nil, err
		}
		req.ClusterId, req.CredentialsId, req.Validate, req.RevealSecrets = c.id, c.credentialsID, true, true
	}
	server, err := s.server()
	if err != nil {
		return nil, err
	}
	resp, err := server.Render(s.ctx, req)
	if strings.HasPrefix(blamedField(err), "show_only") {
		return nil, inHelmsWords("could not find template "+strings.Join(f.showOnly, " or ")+" in chart", err)
	}
	return resp, explainChart(err, req.GetChart())
}

var sourcePath = regexp.MustCompile(`(?m)^` + sourceLine + `(.+)$`)

// writeTemplates writes each template's output to its own file, and names the file once for each document, as Helm does.
func (s *session) writeTemplates(directory string, resp *kdumgrv1.RenderResponse) error {
	if err := os.MkdirAll(directory, 0o755); err != nil {
		return err
	}
	// The paths come from the chart, so they are kept inside the directory.
	root, err := os.OpenRoot(directory)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	for _, source := range sourcePath.FindAllStringSubmatch(resp.GetManifest(), -1) {
		_, inChart, _ := strings.Cut(source[1], "/")
		text, found := resp.GetManifests()[inChart]
		if !found {
			continue
		}
		if err := root.MkdirAll(path.Dir(source[1]), 0o755); err != nil {
			return err
		}
		if err := root.WriteFile(source[1], []byte(text), 0o644); err != nil {
			return err
		}
		if err := s.printf("wrote %s/%s\n", directory, source[1]); err != nil {
			return err
		}
	}
	return s.printf("\n")
}
