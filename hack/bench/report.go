package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// samples are the measured times of one kind of call.
type samples []time.Duration

// quantile interpolates between the two nearest samples.
func (s samples) quantile(q float64) time.Duration {
	sorted, rank := slices.Sorted(slices.Values(s)), q*float64(len(s)-1)
	below, above := sorted[int(rank)], sorted[int(math.Ceil(rank))]
	return below + time.Duration(float64(above-below)*(rank-math.Floor(rank)))
}

func (s samples) median() time.Duration { return s.quantile(.5) }

// String returns the median and the quartiles.
func (s samples) String() string {
	return fmt.Sprintf("%s (%s–%s)", millis(s.median()), millis(s.quantile(.25)), millis(s.quantile(.75)))
}

func millis(d time.Duration) string {
	if d.Abs() < 20*time.Millisecond {
		return fmt.Sprintf("%.1f", d.Seconds()*1000)
	}
	return fmt.Sprint(d.Round(time.Millisecond).Milliseconds())
}

func ratio(a, b time.Duration) float64 { return a.Seconds() / b.Seconds() }

// results has the samples of each tool, in the order of env.tools: the builds of kdumgr, then Helm 3 and Helm 4.
type results []samples

func (e *env) newResults() results { return make(results, len(e.builds())+2) }

func (r results) helm3() samples { return r[len(r)-2] }
func (r results) helm4() samples { return r[len(r)-1] }

func (r results) fasterHelm() time.Duration { return min(r.helm3().median(), r.helm4().median()) }

// speedup is how many times as fast as the faster Helm this checkout is.
func (r results) speedup() float64 { return ratio(r.fasterHelm(), r[0].median()) }

// String returns the cells of this checkout, Helm 3 and Helm 4.
func (r results) String() string { return fmt.Sprintf("%s | %s | %s", r[0], r.helm3(), r.helm4()) }

func (r results) comparison(name string) comparison {
	return comparison{name: name, builds: r[:len(r)-2], helm: r.fasterHelm()}
}

// goalCell returns a goal, marked if it was missed.
func goalCell(goal string, met bool) string {
	if met {
		return goal
	}
	return goal + ", **missed**"
}

// timesAsFast rounds down, so that a ratio just below its goal is never printed as equal to the goal.
func timesAsFast(ratio float64) string { return fmt.Sprintf("%.1f×", math.Floor(ratio*10)/10) }

// atLeast and atMost return the cells of a ratio and its goal.
func atLeast(got, goal float64) string {
	return fmt.Sprintf("%s | %s", timesAsFast(got), goalCell(fmt.Sprintf("%g×", goal), got >= goal))
}

func atMost(got, goal float64) string {
	return fmt.Sprintf("%.2f× | %s", got, goalCell(fmt.Sprintf("at most %g×", goal), got <= goal))
}

func table(title string, columns ...string) {
	fmt.Printf("\n%s\n\n| %s |\n%s|\n", title, strings.Join(columns, " | "), strings.Repeat("|---", len(columns)))
}

func row(format string, args ...any) { fmt.Printf("| "+format+" |\n", args...) }
