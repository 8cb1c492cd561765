package helmcli

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kdumgr/kdumgr/internal/connector/local"
	"github.com/kdumgr/kdumgr/internal/helmcli/repos"
)

type pullFlags struct {
	chart                       chartFlags
	destination, untarDirectory string
	untar, provenance           bool
}

func (s *session) pullCommand() *cobra.Command {
	var f pullFlags
	cmd := newCommand("pull [chart URL | repo/chartname] [...]", "Download charts", 1, unlimited, func(names []string) error {
		for _, name := range names {
			if err := s.pull(f, name); err != nil {
				return err
			}
		}
		return nil
	}, "fetch")
	flags := cmd.Flags()
	f.chart.addFlags(flags)
	flags.StringVarP(&f.destination, "destination", "d", ".", "the directory to write into")
	flags.BoolVar(&f.untar, "untar", false, "write the chart's files instead of its archive")
	flags.StringVar(&f.untarDirectory, "untardir", ".", "with --untar, a directory within the destination")
	flags.BoolVar(&f.provenance, "prov", false, "also download the provenance file")
	return cmd
}

func (s *session) pull(f pullFlags, name string) error {
	source, err := s.remoteChart(name, f.chart)
	if err != nil {
		return err
	}
	archive, provenance, err := s.download(source, f.provenance || f.chart.verify)
	if err != nil {
		return err
	}
	chart, err := local.ParseChart(archive)
	if err != nil {
		return err
	}
	if f.chart.verify {
		if err := s.printf("Chart Hash Verified: sha256:%x\n", sha256.Sum256(archive)); err != nil {
			return err
		}
	}
	if f.untar {
		return untar(chart, f)
	}
	file := filepath.Join(f.destination, chart.FileName())
	if address, err := url.Parse(name); err == nil && strings.HasPrefix(address.Scheme, "http") {
		file = filepath.Join(f.destination, path.Base(address.Path))
	}
	if err := repos.WriteFile(file, archive, 0o644); err != nil || provenance == nil {
		return err
	}
	return repos.WriteFile(file+".prov", provenance, 0o644)
}

func untar(chart local.Chart, f pullFlags) error {
	parent := f.untarDirectory
	if !filepath.IsAbs(parent) {
		parent = filepath.Join(f.destination, parent)
	}
	directory := filepath.Join(parent, chart.Name())
	if _, err := os.Lstat(directory); err == nil {
		return fmt.Errorf("failed to untar: a file or directory with the name %s already exists", directory)
	}
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return err
	}
	return chart.Expand(parent)
}
