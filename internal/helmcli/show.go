package helmcli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/kdumgr/kdumgr/internal/connector/local"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) showCommands() *cobra.Command {
	var jsonPath string
	values := s.showCommand("values", "Print a chart's values.yaml", func(c local.Chart) (string, error) {
		if jsonPath != "" {
			return c.ValuesAt(jsonPath)
		}
		return lineIfFound(c.ValuesYAML()), nil
	})
	values.Flags().StringVar(&jsonPath, "jsonpath", "", "print only what this JSONPath template selects")
	return newGroup("show", "Print a part of a chart", []string{"inspect"},
		values,
		s.showCommand("all", "Print all of these parts", showAll),
		s.showCommand("chart", "Print a chart's Chart.yaml", func(c local.Chart) (string, error) {
			text, err := c.MetadataYAML()
			return text + "\n", err
		}),
		s.showCommand("readme", "Print a chart's README", func(c local.Chart) (string, error) { return lineIfFound(c.Readme()), nil }),
		s.showCommand("crds", "Print a chart's CRDs", func(c local.Chart) (string, error) { return crdsText(c), nil }),
	)
}

func (s *session) showCommand(subject, short string, describe func(local.Chart) (string, error)) *cobra.Command {
	var f chartFlags
	cmd := newCommand(subject+" [CHART]", short, 1, 1, func(args []string) error {
		chart, err := s.loadChart(strings.TrimSpace(args[0]), f)
		if err != nil {
			return err
		}
		text, err := describe(chart)
		if err != nil {
			return err
		}
		return s.printf("%s", text)
	})
	f.addFlags(cmd.Flags())
	return cmd
}

// loadChart reads a chart from the disk, or has the server download it.
func (s *session) loadChart(name string, f chartFlags) (local.Chart, error) {
	onDisk, err := isLocal(name)
	if err != nil {
		return local.Chart{}, err
	}
	if onDisk && !f.verify {
		return local.LoadChart(name)
	}
	chart, err := s.chart(name, f, false)
	if err != nil {
		return local.Chart{}, err
	}
	if onDisk {
		// The server checks the signature.
		if _, err := s.client.InspectChart(s.ctx, &kdumgrv1.InspectChartRequest{Chart: chart}); err != nil {
			return local.Chart{}, explain(err)
		}
		return local.LoadChart(name)
	}
	archive, _, err := s.download(chart, false)
	if err != nil {
		return local.Chart{}, err
	}
	return local.ParseChart(archive)
}

func showAll(c local.Chart) (string, error) {
	text, err := c.MetadataYAML()
	if err != nil {
		return "", err
	}
	text += "\n"
	for _, part := range []string{lineIfFound(c.ValuesYAML()), lineIfFound(c.Readme())} {
		if part != "" {
			text += "---\n" + part
		}
	}
	crds := crdsText(c)
	if crds != "" && !strings.HasPrefix(crds, "---") {
		text += "---\n"
	}
	return text + crds, nil
}

func lineIfFound(text string, found bool) string {
	if !found {
		return ""
	}
	return text + "\n"
}

func crdsText(c local.Chart) string {
	return lineIfFound(strings.Join(c.CRDs(), "\n"), len(c.CRDs()) > 0)
}
