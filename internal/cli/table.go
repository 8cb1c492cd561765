package cli

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
)

// columnGap is the number of spaces between two columns.
const columnGap = 2

// printTable prints a row for each item. headings has the columns' names, with spaces between them.
func printTable[T any](s *session, headings string, items []T, row func(T) []string) {
	writer := tabwriter.NewWriter(s.stdout, 0, 0, columnGap, ' ', 0)
	_, _ = fmt.Fprintln(writer, strings.ReplaceAll(headings, " ", "\t"))
	for _, item := range items {
		_, _ = fmt.Fprintln(writer, strings.Join(tableCells(row(item)), "\t"))
	}
	_ = writer.Flush()
}

// tableCells makes each text one sanitized line. An empty cell shows "-".
func tableCells(texts []string) []string {
	cells := make([]string, len(texts))
	for i, text := range texts {
		cells[i] = cmp.Or(oneLine(text), "-")
	}
	return cells
}

// shortCause drops the middle of a long cause. A cause begins with the object, and ends with the innermost reason.
func shortCause(cause string) string {
	const head, tail = 35, 44
	runes := []rune(oneLine(cause))
	if len(runes) <= head+1+tail {
		return string(runes)
	}
	return string(runes[:head]) + "…" + string(runes[len(runes)-tail:])
}

// age returns how long ago a time was, such as "45s" or "3h", and "" for a time that is not set.
func age(timestamp *timestamppb.Timestamp) string {
	if timestamp == nil {
		return ""
	}
	const day = 24 * time.Hour
	// The server's clock may be ahead.
	elapsed := max(time.Since(timestamp.AsTime()), 0)
	switch {
	case elapsed < 2*time.Minute:
		return fmt.Sprintf("%ds", elapsed/time.Second)
	case elapsed < 2*time.Hour:
		return fmt.Sprintf("%dm", elapsed/time.Minute)
	case elapsed < 2*day:
		return fmt.Sprintf("%dh", elapsed/time.Hour)
	default:
		return fmt.Sprintf("%dd", elapsed/day)
	}
}

func yesOrNo(value bool) string {
	if value {
		return "yes"
	}
	return "no"
}
