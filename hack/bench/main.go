// Command bench measures kdumgr against the Helm CLIs on the sandbox. docs/performance.md has its method and figures.
package main

import (
	"errors"
	"log"
	"os"
	"slices"

	"github.com/spf13/pflag"
)

// part is one experiment. Each gets a sandbox of its own, so that none pays for what another has left.
type part struct {
	name, about string
	run         func(*lab)
}

var parts = []part{
	{"calls", "each call against Helm, local and far, and to a cold cluster", (*lab).calls},
	{"first", "the first install of a server that has just started, against Helm", (*lab).first},
	{"ready", "an install that waits for its pods, against Helm", (*lab).ready},
	{"profile", "the processor time of each program during a call", (*lab).profile},
	{"throughput", "many installs at a time, against Helm", (*lab).throughput},
	{"records", "calls with 100 and with 10,000 recorded instances", (*lab).records},
	{"clusters", "what a server holds after thousands of clusters", (*lab).clusters},
	{"waiting", "calls while 200 operations wait for pods", (*lab).waiting},
	{"soak", "what a server holds before and after a long load", (*lab).endure},
	{"size", "a chart of 40 objects and one of 400", (*lab).size},
}

func main() {
	log.SetFlags(0)
	s, err := readSettings(os.Args[1:])
	if errors.Is(err, pflag.ErrHelp) {
		return
	}
	check(err)
	for _, p := range parts {
		if slices.Contains(s.only, p.name) {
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
