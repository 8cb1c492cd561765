package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// samples are the times of one call.
type samples []time.Duration

// quantile interpolates between the two nearest samples.
func (s samples) quantile(q float64) time.Duration {
	sorted, rank := slices.Sorted(slices.Values(s)), q*float64(len(s)-1)
	below, above := sorted[int(rank)], sorted[int(math.Ceil(rank))]
	return below + time.Duration(float64(above-below)*(rank-math.Floor(rank)))
}

func (s samples) median() time.Duration { return s.quantile(.5) }

// String has the median and the quartiles.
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

// race has the samples of each tool, in the order of toolNames.
type race [3]samples

func (r race) fasterHelm() time.Duration { return min(r[1].median(), r[2].median()) }
func (r race) speedup() float64          { return ratio(r.fasterHelm(), r[0].median()) }

func judged(goal string, met bool) string {
	if met {
		return goal
	}
	return goal + ", **missed**"
}

// timesAsFast rounds down, so that a miss never reads as its goal.
func timesAsFast(ratio float64) string { return fmt.Sprintf("%.1f×", math.Floor(ratio*10)/10) }

// atLeast and atMost return the cells of a ratio and its goal.
func atLeast(got, goal float64) string {
	return fmt.Sprintf("%s | %s", timesAsFast(got), judged(fmt.Sprintf("%g×", goal), got >= goal))
}

func atMost(got, goal float64) string {
	return fmt.Sprintf("%.2f× | %s", got, judged(fmt.Sprintf("at most %g×", goal), got <= goal))
}

func table(title string, columns ...string) {
	fmt.Printf("\n%s\n\n| %s |\n%s|\n", title, strings.Join(columns, " | "), strings.Repeat("|---", len(columns)))
}

func row(format string, args ...any) { fmt.Printf("| "+format+" |\n", args...) }
