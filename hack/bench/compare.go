package main

import (
	"fmt"
	"time"
)

// build is a kdumgr binary that is measured.
type build struct {
	name, path string
}

// ownBuild is the name of the binary that the benchmark builds from this checkout.
const ownBuild = "this checkout"

// comparison is one measurement of every build, in the order of env.builds.
type comparison struct {
	name   string
	builds []samples
	// helm is the faster Helm's median for the same work.
	helm time.Duration
}

// rows returns a row of cells for each build.
func (c comparison) rows(builds []build) []string {
	var rows []string
	for i, times := range c.builds {
		change := ""
		if i > 0 {
			change = fmt.Sprintf("%+.1f%%", (ratio(times.median(), c.builds[0].median())-1)*100)
		}
		rows = append(rows, fmt.Sprintf("%s | %s | %s | %.2f× | %s", c.name, builds[i].name, times, ratio(c.helm, times.median()), change))
	}
	return rows
}

// printComparisons prints nothing without --compare.
func (e *env) printComparisons(title string, comparisons []comparison) {
	if len(e.compared) == 0 {
		return
	}
	table(title+", for each build", "Case", "Build", "Time in ms", "Ratio against Helm", "Time against "+ownBuild)
	for _, c := range comparisons {
		for _, cells := range c.rows(e.builds()) {
			row("%s", cells)
		}
	}
}
