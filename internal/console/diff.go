package console

import (
	"cmp"
	"strings"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// lineKind is the CSS class of a diff's line.
type lineKind string

const (
	sameLine    lineKind = ""
	addedLine   lineKind = "added"
	removedLine lineKind = "removed"
	placeLine   lineKind = "place"
)

type diffLine struct {
	Kind lineKind
	Text string
}

// diffLines leaves out a unified diff's "---" and "+++" lines, because the page has named the object.
func diffLines(diff string) (lines []diffLine) {
	const headerLines = 2
	kinds := map[string]lineKind{"+": addedLine, "-": removedLine, "@": placeLine}
	texts := strings.Split(strings.TrimSuffix(diff, "\n"), "\n")
	for _, text := range texts[min(headerLines, len(texts)):] {
		lines = append(lines, diffLine{cmp.Or(kinds[text[:min(1, len(text))]], sameLine), text})
	}
	return lines
}

// driftLines returns the diff from the release's manifest to the cluster.
func driftLines(drift *kdumgrv1.Drift) (lines []diffLine) {
	if drift.GetMissing() {
		return []diffLine{{removedLine, "- the whole object is missing from the cluster"}}
	}
	for _, field := range drift.GetFields() {
		lines = append(lines,
			diffLine{placeLine, field.GetPath()},
			diffLine{removedLine, "- " + cmp.Or(field.GetWanted(), "(not set)")},
			diffLine{addedLine, "+ " + cmp.Or(field.GetLive(), "(not set)")})
	}
	return lines
}
