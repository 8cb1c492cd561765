package cli

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// listed returns the events with these cursors, as fields of a ListEventsResponse.
func listed(cursors ...int) string {
	var text strings.Builder
	for _, cursor := range cursors {
		fmt.Fprintf(&text, `events {cursor: "%d"} `, cursor)
	}
	return text.String()
}

// cursorsIn returns the events' cursors and the latest cursor, in the order in which JSON output has them.
func cursorsIn(output string) string {
	var cursors []string
	for _, match := range regexp.MustCompile(`cursor": "(\d*)"`).FindAllStringSubmatch(output, -1) {
		cursors = append(cursors, match[1])
	}
	return strings.Join(cursors, " ")
}

func TestEventsShowsTheLatestWithTheOldestAtTheTop(t *testing.T) {
	f := newFixture(t)
	f.on("ListEvents",
		respond(listed(7, 6)+`latest_cursor: "8" next_page_token: "2"`),
		respond(listed(5, 4)+`latest_cursor: "9" next_page_token: "3"`))
	require.Equal(t, "5 6 7 8", cursorsIn(f.succeeds("events --max 3 -o json")))
	require.Len(t, f.sent("ListEvents"), 2)
}

func TestEventsFromAStartHasThemAllUnlessLimited(t *testing.T) {
	f := newFixture(t)
	for flags, want := range map[string]string{"": "2 3 4 9", "--max 1": "2 2", "--max 2": "2 3 3", "--max 3": "2 3 4 9", "--max 0": "1"} {
		f.on("ListEvents", respond(listed(2, 3)+`latest_cursor: "8" next_page_token: "2"`), respond(listed(4)+`latest_cursor: "9"`))
		require.Equal(t, want, cursorsIn(f.succeeds("events --after 1 -o json "+flags)), flags)
	}
}

func TestFollowedEventsHaveNoGapAcrossReconnections(t *testing.T) {
	f := newFixture(t)
	f.on("ListEvents", respond(listed(2, 1)+`latest_cursor: "3"`))
	f.on("WatchEvents",
		reply{err: errConnectionRefused},
		reply{responses: []string{`event {cursor: "4"}`, heartbeat}, err: errResetByProxy},
		respond(`event {cursor: "5"}`))
	require.Equal(t, "1 2 4 5", cursorsIn(f.succeeds("events north -f -c edge1 -n core --type instance.* -o json")))
	for i, cursor := range []string{"3", "3", "4"} {
		requireMessage(t, `cluster_id: "edge1" namespace: "core" name: "north" types: "instance.*" heartbeat_interval {seconds: 2}
			after_cursor: "`+cursor+`"`, f.sent("WatchEvents")[i])
	}
}

func TestFollowWithoutEarlierEventsStartsAtTheLatestCursor(t *testing.T) {
	f := newFixture(t)
	f.on("ListEvents", respond(listed(2)+`latest_cursor: "3" next_page_token: "2"`))
	f.on("WatchEvents", respond(`event {cursor: "4"}`))
	require.Equal(t, "4", cursorsIn(f.succeeds("events -f --max 0 -o json")))
	require.Equal(t, "3", f.firstSent("WatchEvents").(*kdumgrv1.WatchEventsRequest).GetAfterCursor())
}

func TestFollowedEventsContinueTheTableAsPlainText(t *testing.T) {
	f := newFixture(t)
	f.on("ListEvents", respond(`events {time `+noon+` type: "operation.failed" cluster_id: "edge1" namespace: "core" name: "north"
		caller: "alice" message: "two\nlines"}`))
	f.on("WatchEvents", respond(`event {time `+noon+` type: "cluster.offline" cluster_id: "edge2" message: "gone\033[2J"}`))
	require.Equal(t, ""+
		"TIME                 TYPE                 CLUSTER  TARGET      CALLER  MESSAGE\n"+
		"2026-03-01 12:00:00  operation.failed     edge1    core/north  alice   two lines\n"+
		"2026-03-01 12:00:00  cluster.offline      edge2    -           -       gone\ufffd[2J\n",
		f.succeeds("events -f"))
}

func TestExpiredCursorEndsTheCommandAndNamesItsFlag(t *testing.T) {
	f := newFixture(t)
	f.on("WatchEvents", refuse(codes.OutOfRange, "CURSOR_EXPIRED", "after_cursor", "after_cursor: later events have expired"))
	require.Equal(t, "--after: later events have expired (CURSOR_EXPIRED)", f.fails("events -f --after 1"))
	require.Equal(t, "1", f.firstSent("WatchEvents").(*kdumgrv1.WatchEventsRequest).GetAfterCursor())
}
