// Command bench measures kdumgr against the Helm CLIs on the sandbox. docs/performance.md has its method and figures.
package main

import (
	"errors"
	"log"
	"os"
	"slices"

	"github.com/spf13/pflag"
)

// part is one experiment. Each gets a sandbox of its own, so that the objects of an earlier part do not slow it down.
type part struct {
	name, about string
	run         func(*env)
}

var parts = []part{
	{"calls", "each call against Helm, local and far, and to a cold cluster", (*env).calls},
	{"first", "the first install of a server that has just started, against Helm", (*env).first},
	{"starting", "Status straight after an install that does not wait, against Helm", (*env).starting},
	{"ready", "an install that waits for its pods, against Helm", (*env).ready},
	{"osm", "OSM's sequences of Helm commands through kdumgr-helm, against Helm", (*env).osm},
	{"profile", "the processor time of each program during a call", (*env).profile},
	{"throughput", "many installs at a time, against Helm", (*env).throughput},
	{"records", "calls with 100 and with 10,000 recorded instances", (*env).records},
	{"clusters", "what a server holds after thousands of clusters", (*env).clusters},
	{"waiting", "calls while 200 operations wait for pods", (*env).waiting},
	{"soak", "what a server holds before and after a long load", (*env).soak},
	{"size", "a chart of 40 objects and one of 400", (*env).size},
	{"uploads", "the memory that many large archives take at once", (*env).uploads},
	{"lookups", "the memory that large lookups take, and other calls beside slow ones", (*env).lookups},
	{"dead", "an install on a healthy cluster beside 300 dead ones", (*env).dead},
	{"stack", "a stack of 50 apps and one of 500", (*env).stack},
	{"embedded", "calls on an empty embedded store and on one with a long history", (*env).embedded},
	{"webhooks", "the delay of events at 50 webhooks beside 50 dead ones", (*env).webhooks},
	{"watchers", "200 WatchStatus streams on one release", (*env).watchers},
	{"sites", "Status over 2,000 clusters, twice", (*env).sites},
	{"monitor", "monitoring 1,000 clusters with 3 instances each, and calls meanwhile", (*env).monitor},
	{"rounds", "the requests and bytes of one round of monitoring", (*env).roundCosts},
	{"conditions", "ListInstances by condition, and a scrape, among 10,000 instances", (*env).conditions},
	{"console", "the console's lists with 1,000 clusters and 3,000 instances", (*env).console},
	{"fleet", "a fleet's upgrade of 1,000 far sites, against Helm", (*env).fleet},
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
			e := newEnv(s)
			p.run(e)
			check(e.box.Close())
		}
	}
}

// check ends the benchmark on an error, since no later figure could be trusted. The sandbox's processes end with the benchmark.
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
