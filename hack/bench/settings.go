package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// settings are the flags, and the public charts.
type settings struct {
	only             []string
	rounds, installs int
	helmVersion      kdu.HelmVersion
	soakTime         time.Duration
	plot, profiles   string
	podinfo, free5gc chart
	// compared has the binaries of --compare.
	compared []build
}

// readSettings parses the flags, and checks at once what would otherwise fail after many minutes.
func readSettings(args []string) (s settings, err error) {
	var names []string
	usage := "the `parts` to run, if not all:"
	for _, p := range parts {
		names, usage = append(names, p.name), usage+fmt.Sprintf("\n  %-11s %s", p.name, p.about)
	}
	flags := pflag.NewFlagSet("bench", pflag.ContinueOnError)
	flags.StringSliceVar(&s.only, "only", nil, usage)
	flags.IntVar(&s.rounds, "rounds", 11, "how often each call is timed")
	flags.IntVar(&s.installs, "installs", 1000, "how many installs the throughput is measured by, and how many sites the fleet has")
	flags.Int32Var((*int32)(&s.helmVersion), "helm-version", int32(kdu.Helm3),
		"the engine of this checkout's server, 3 or 4; engine 4 applies server-side")
	flags.DurationVar(&s.soakTime, "soak", 10*time.Minute, "how long the soak lasts")
	flags.StringVar(&s.plot, "plot", "", "draw the calls' times into this SVG `file`")
	flags.StringVar(&s.profiles, "profiles", "",
		"save the server's Go profiles of the parts that put it under load into this `directory`")
	compare := flags.StringArray("compare", nil,
		"also measure another kdumgr binary, given as `name=path`, in the parts calls, first, ready and throughput; may be repeated")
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
		return s, fmt.Errorf("--only: unknown part %q: choose from %s", s.only[unknown], strings.Join(names, ", "))
	case s.rounds <= 0 || s.installs <= 0 || s.soakTime <= 0:
		return s, errors.New("--rounds, --installs and --soak must be above zero")
	case s.helmVersion != kdu.Helm3 && s.helmVersion != kdu.Helm4:
		return s, errors.New("--helm-version must be 3 or 4")
	case s.plot != "" && !slices.Contains(s.only, "calls"):
		return s, errors.New("--plot draws the part calls: add calls to --only")
	}
	s.compared, err = parseBuilds(*compare)
	if err != nil {
		return s, err
	}
	s.podinfo, err = publicChart("podinfo", "ui.message=hello")
	if err != nil {
		return s, err
	}
	s.free5gc, err = publicChart("free5gc", "free5gc-amf.amf.replicaCount=2")
	if err != nil {
		return s, err
	}
	if s.profiles != "" {
		if err := os.MkdirAll(s.profiles, 0o755); err != nil {
			return s, err
		}
	}
	return s, os.MkdirAll(filepath.Dir(s.plot), 0o755)
}

// parseBuilds reads the values of --compare.
func parseBuilds(values []string) ([]build, error) {
	var builds []build
	for _, value := range values {
		name, path, _ := strings.Cut(value, "=")
		if name == "" || path == "" {
			return nil, fmt.Errorf("invalid --compare %q: use name=path, such as before=/tmp/kdumgr-before", value)
		}
		if name == ownBuild || slices.ContainsFunc(builds, func(b build) bool { return b.name == name }) {
			return nil, fmt.Errorf("--compare: the name %q is in use: give each binary a name of its own", name)
		}
		// A server runs in another working directory.
		path, err := filepath.Abs(path)
		if err != nil {
			return nil, err
		}
		if _, err := exec.LookPath(path); err != nil {
			return nil, fmt.Errorf("--compare %s: the path must be a kdumgr binary: %w", name, err)
		}
		builds = append(builds, build{name, path})
	}
	return builds, nil
}

func publicChart(name, change string) (chart, error) {
	dir := os.Getenv("KDUMGR_TEST_CHARTS")
	files, err := fs.Glob(os.DirFS(dir), name+"-[0-9]*.tgz")
	if err != nil || len(files) != 1 {
		return chart{}, fmt.Errorf("KDUMGR_TEST_CHARTS is %q, but must be a directory with one archive of the chart %s: see "+
			"docs/development.md", dir, name)
	}
	c := chart{name: name, file: filepath.Join(dir, files[0]), change: change}
	c.archive, err = os.ReadFile(c.file)
	return c, err
}
