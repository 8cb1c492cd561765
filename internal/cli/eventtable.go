package cli

import (
	"strings"
	"time"
	"unicode/utf8"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// eventTable prints events as printTable would, but can take further rows later. A column widens when a cell needs that.
type eventTable struct {
	s *session
	// widths has an entry for each column but the last, which needs no padding.
	widths []int
}

// printEventTable prints the headings and the first events.
func (s *session) printEventTable(events []*kdumgrv1.ActivityEvent) *eventTable {
	// These widths suit most events, so that the headings of a table that starts empty stay above their columns.
	table := &eventTable{s, []int{len(time.DateTime), len("operation.succeeded"), 0, 0, 0}}
	rows := [][]string{{"TIME", "TYPE", "CLUSTER", "TARGET", "CALLER", "MESSAGE"}}
	for _, event := range events {
		rows = append(rows, eventCells(event))
	}
	for _, row := range rows {
		table.widen(row)
	}
	for _, row := range rows {
		table.printRow(row)
	}
	return table
}

func eventCells(event *kdumgrv1.ActivityEvent) []string {
	subject := namespacedName(event.GetNamespace(), event.GetName())
	if subject == "" && event.GetFleet() != "" {
		subject = "fleet " + event.GetFleet()
	}
	return tableCells([]string{localTime(event.GetTime()), event.GetType(), event.GetClusterId(), subject, event.GetCaller(), event.GetMessage()})
}

func (t *eventTable) widen(cells []string) {
	for i := range t.widths {
		t.widths[i] = max(t.widths[i], utf8.RuneCountInString(cells[i]))
	}
}

func (t *eventTable) printRow(cells []string) {
	t.widen(cells)
	var line strings.Builder
	for i, width := range t.widths {
		line.WriteString(cells[i] + strings.Repeat(" ", width-utf8.RuneCountInString(cells[i])+columnGap))
	}
	t.s.printf("%s%s\n", &line, cells[len(t.widths)])
}
