package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// settings are the flags, and the public charts.
type settings struct {
	only             []string
	rounds, installs int
	soak             time.Duration
	plot, profiles   string
	podinfo, free5gc chart
}

// readSettings refuses at once what would otherwise fail after many minutes.
func readSettings(args []string) (s settings, err error) {
	var names []string
	usage := "the `parts` to run, if not all:"
	for _, p := range parts {
		names, usage = append(names, p.name), usage+fmt.Sprintf("\n  %-11s %s", p.name, p.about)
	}
	flags := pflag.NewFlagSet("bench", pflag.ContinueOnError)
	flags.StringSliceVar(&s.only, "only", nil, usage)
	flags.IntVar(&s.rounds, "rounds", 11, "how often each call is timed")
	flags.IntVar(&s.installs, "installs", 1000, "how many installs the throughput is measured by")
	flags.DurationVar(&s.soak, "soak", 10*time.Minute, "how long the soak lasts")
	flags.StringVar(&s.plot, "plot", "", "draw the calls' times into this SVG `file`")
	flags.StringVar(&s.profiles, "profiles", "", "save the server's Go profiles of the throughput, the clusters and the soak into this `directory`")
	if err := flags.Parse(args); err != nil {
		return s, err
	}
	if !flags.Changed("only") {
		s.only = names
	}
	unknown := slices.IndexFunc(s.only, func(name string) bool { return !slices.Contains(names, name) })
	switch {
	case flags.NArg() > 0:
		return s, fmt.Errorf("%q is not a flag: choose parts with --only, and commas between them", flags.Arg(0))
	case len(s.only) == 0:
		return s, fmt.Errorf("--only needs some of %s", strings.Join(names, ", "))
	case unknown >= 0:
		return s, fmt.Errorf("--only: %q is none of %s", s.only[unknown], strings.Join(names, ", "))
	case s.rounds <= 0 || s.installs <= 0 || s.soak <= 0:
		return s, errors.New("--rounds, --installs and --soak must be above zero")
	case s.plot != "" && !slices.Contains(s.only, "calls"):
		return s, errors.New("--plot needs the part calls")
	}
	if s.podinfo, err = publicChart("podinfo", "ui.message=hello"); err != nil {
		return s, err
	}
	if s.free5gc, err = publicChart("free5gc", "free5gc-amf.amf.replicaCount=2"); err != nil {
		return s, err
	}
	if s.profiles != "" {
		err = os.MkdirAll(s.profiles, 0o755)
	}
	return s, errors.Join(err, os.MkdirAll(filepath.Dir(s.plot), 0o755))
}

func publicChart(name, change string) (chart, error) {
	dir := os.Getenv("KDUMGR_TEST_CHARTS")
	files, err := fs.Glob(os.DirFS(dir), name+"-[0-9]*.tgz")
	if err != nil || len(files) != 1 {
		return chart{}, fmt.Errorf("KDUMGR_TEST_CHARTS is %q, but must be a directory with one archive of the chart %s: see docs/development.md", dir, name)
	}
	c := chart{name: name, file: filepath.Join(dir, files[0]), change: change}
	c.archive, err = os.ReadFile(c.file)
	return c, err
}
