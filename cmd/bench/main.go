// Command bench measures kdumgr against the Helm CLIs on the sandbox. docs/performance.md has its method and figures.
package main

import (
	"log"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// settings are the flags.
type settings struct {
	rounds, installs int
	soak             time.Duration
	plot, profiles   string
}

// part is one experiment. Each gets a sandbox of its own, so that none pays for what another has left.
type part struct {
	name string
	run  func(*lab)
}

var parts = []part{
	{"calls", (*lab).calls}, {"profile", (*lab).profile}, {"ready", (*lab).ready}, {"throughput", (*lab).throughput}, {"records", (*lab).records},
	{"clusters", (*lab).clusters}, {"waiting", (*lab).waiting}, {"size", (*lab).size}, {"soak", (*lab).endure},
}

func main() {
	var s settings
	var names []string
	for _, p := range parts {
		names = append(names, p.name)
	}
	only := pflag.StringSlice("only", names, "the `parts` to run")
	pflag.IntVar(&s.rounds, "rounds", 11, "how often each call is timed")
	pflag.IntVar(&s.installs, "installs", 1000, "how many installs the throughput is measured by")
	pflag.DurationVar(&s.soak, "soak", 10*time.Minute, "how long the soak lasts")
	pflag.StringVar(&s.plot, "plot", "", "draw the calls' times into this SVG `file`")
	pflag.StringVar(&s.profiles, "profiles", "", "save the server's Go profiles of the throughput, the clusters and the soak into this `directory`")
	pflag.Parse()
	log.SetFlags(0)
	expect(s.rounds > 0 && s.installs > 0 && s.soak > 0, "--rounds, --installs and --soak must be above zero")
	for _, name := range *only {
		if !slices.Contains(names, name) {
			log.Fatalf("--only: %q is none of %s", name, strings.Join(names, ", "))
		}
	}
	for _, p := range parts {
		if slices.Contains(*only, p.name) {
			l := newLab(s)
			p.run(l)
			check(l.box.Close())
		}
	}
}

// check ends the benchmark at a fault, as no figure could be trusted after one. The sandbox clears itself away.
func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func expect(holds bool, format string, args ...any) {
	if !holds {
		log.Fatalf(format, args...)
	}
}
