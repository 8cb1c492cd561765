package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fatih/color"
	"golang.org/x/term"
	"google.golang.org/grpc"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// terminalWidth returns 0 unless the log goes to a terminal that can redraw.
func (s *session) terminalWidth() int {
	file, ok := s.log.(*os.File)
	if !ok || os.Getenv("TERM") == "dumb" {
		return 0
	}
	width, _, err := term.GetSize(int(file.Fd()))
	if err != nil {
		return 0
	}
	return cmp.Or(width, 80)
}

// follow shows an operation's progress and then its warnings, and returns it as it ended.
func (s *session) follow(op *kdumgrv1.Operation) (*kdumgrv1.Operation, error) {
	id, show, hide := op.GetId(), s.logEvent, func() {}
	if s.terminalWidth() > 0 {
		show, hide = s.startBoard(op)
	}
	var seen int32
	err := receive(s.ctx, s, func() (grpc.ServerStreamingClient[kdumgrv1.WatchOperationResponse], error) {
		return s.WatchOperation(s.ctx, &kdumgrv1.WatchOperationRequest{OperationId: id, AfterEvent: seen})
	}, func(resp *kdumgrv1.WatchOperationResponse) error {
		op = cmp.Or(resp.GetOperation(), op)
		// The last event only repeats the outcome.
		if event := resp.GetEvent(); event != nil && op.GetEndTime() == nil {
			seen = event.GetNumber()
			show(event)
		}
		return nil
	})
	hide()
	if err != nil && infoOf(err) == nil {
		s.logf("The operation goes on.\n  To follow it: kdumgr operation watch %s\n  To stop it:   kdumgr operation cancel %[1]s\n", id+s.given)
	}
	s.warn(op.GetWarnings())
	if op.GetError() != nil && s.format == "" {
		s.printOutcomes(op)
	}
	return op, err
}

func (s *session) logEvent(event *kdumgrv1.OperationEvent) {
	s.logf("%s %s\n", event.GetTime().AsTime().Local().Format(time.TimeOnly), oneLine(event.GetMessage()))
}

// board is the lines at the bottom of a terminal that say how far an operation is.
type board struct {
	*session
	began time.Time

	mu     sync.Mutex
	event  *kdumgrv1.OperationEvent
	status *kdumgrv1.StatusResponse
	drawn  int
}

// startBoard draws until hide is called.
func (s *session) startBoard(op *kdumgrv1.Operation) (show func(*kdumgrv1.OperationEvent), hide func()) {
	b := &board{session: s, began: time.Now()}
	ctx, cancel := context.WithCancel(s.ctx)
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for frame := 0; ctx.Err() == nil; frame++ {
			b.draw(b.lines(frame))
			time.Sleep(100 * time.Millisecond)
		}
		b.draw(nil)
	})
	if op.GetNamespace() != "" {
		drawing.Go(func() { b.count(ctx, op) })
	}
	show = func(event *kdumgrv1.OperationEvent) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.event = event
	}
	return show, func() {
		cancel()
		drawing.Wait()
	}
}

// count follows the instance's objects. The board does without them if that fails.
func (b *board) count(ctx context.Context, op *kdumgrv1.Operation) {
	_ = receive(ctx, b.session, func() (grpc.ServerStreamingClient[kdumgrv1.WatchStatusResponse], error) {
		return b.WatchStatus(ctx, &kdumgrv1.WatchStatusRequest{ClusterId: op.GetClusterId(), Namespace: op.GetNamespace(), Name: op.GetName()})
	}, func(resp *kdumgrv1.WatchStatusResponse) error {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.status = resp.GetStatus()
		return nil
	})
}

func (b *board) lines(frame int) []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	const spinner = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
	head := fmt.Sprintf("%c %s", []rune(spinner)[frame%10], time.Since(b.began).Round(time.Second))
	if all := b.status.GetResources(); len(all) > 0 {
		head += fmt.Sprintf("  %d of %d objects ready", len(all)-len(unready(all)), len(all))
	}
	if len(b.event.GetAwaited()) == 0 {
		return []string{head + "  " + oneLine(b.event.GetMessage())}
	}
	lines := []string{head + "  waiting for:"}
	for _, awaited := range b.event.GetAwaited() {
		lines = append(lines, fmt.Sprintf("    %s/%s: %s", awaited.GetKind(), awaited.GetName(), oneLine(awaited.GetMessage())))
	}
	return lines
}

// draw replaces what it drew last. It wraps lines itself, to know how many rows they take.
func (b *board) draw(lines []string) {
	const mostRows = 3
	var text strings.Builder
	if b.drawn > 0 {
		fmt.Fprintf(&text, "\x1b[%dA", b.drawn)
	}
	text.WriteString("\r\x1b[J")
	b.drawn = 0
	for i, line := range lines {
		rows := slices.Collect(slices.Chunk([]rune(line), max(b.terminalWidth()-1, 10)))
		for _, row := range rows[:min(len(rows), mostRows)] {
			if b.drawn++; i > 0 {
				text.WriteString(b.paintLog(color.FgYellow, string(row)) + "\n")
			} else {
				text.WriteString(string(row) + "\n")
			}
		}
	}
	b.logf("%s", &text)
}

func unready(resources []*kdumgrv1.Resource) []*kdumgrv1.Resource {
	return slices.DeleteFunc(slices.Clone(resources), func(r *kdumgrv1.Resource) bool { return r.GetHealth() == kdumgrv1.Health_HEALTH_READY })
}
