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

	"golang.org/x/term"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	redrawInterval = 100 * time.Millisecond
	// maxRowsPerLine cuts a long message, so that the view fits on the screen.
	maxRowsPerLine = 3

	// ANSI escape sequences.
	cursorUpFormat = "\x1b[%dA"
	eraseBelow     = "\r\x1b[J"
	eraseScreen    = "\x1b[H\x1b[J"
)

var spinner = []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")

// terminalWidth returns the width of the standard error's terminal. It returns 0 if there is no terminal that can redraw.
func (s *session) terminalWidth() int {
	file, ok := s.stderr.(*os.File)
	if !ok || os.Getenv("TERM") == "dumb" {
		return 0
	}
	width, _, err := term.GetSize(int(file.Fd()))
	if err != nil {
		return 0
	}
	return cmp.Or(width, 80)
}

// liveView is the progressView for a terminal. It keeps redrawing a few lines: the elapsed time, the count of ready objects,
// and what the operation is doing or waiting for.
type liveView struct {
	session    *session
	started    time.Time
	stop       context.CancelFunc
	goroutines sync.WaitGroup

	mu     sync.Mutex
	event  *kdumgrv1.OperationEvent
	status *kdumgrv1.StatusResponse
}

// startLiveView draws until the view is closed.
func (s *session) startLiveView(op *kdumgrv1.Operation) *liveView {
	ctx, stop := context.WithCancel(s.ctx)
	view := &liveView{session: s, started: time.Now(), stop: stop}
	view.goroutines.Go(func() {
		screen := redrawer{session: s}
		for frame := 0; ctx.Err() == nil; frame++ {
			screen.draw(view.lines(frame))
			time.Sleep(redrawInterval)
		}
		screen.draw(nil)
	})
	if op.GetNamespace() != "" {
		view.goroutines.Go(func() { view.watchStatus(ctx, op) })
	}
	return view
}

func (v *liveView) show(event *kdumgrv1.OperationEvent) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.event = event
}

// close erases the view.
func (v *liveView) close() {
	v.stop()
	v.goroutines.Wait()
}

// watchStatus keeps the count of ready objects current. It ignores errors, because the view works without the count.
func (v *liveView) watchStatus(ctx context.Context, op *kdumgrv1.Operation) {
	req := &kdumgrv1.WatchStatusRequest{ClusterId: op.GetClusterId(), Namespace: op.GetNamespace(), Name: op.GetName()}
	_ = v.session.followStatus(ctx, req, func(resp *kdumgrv1.WatchStatusResponse) error {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.status = resp.GetStatus()
		return nil
	})
}

func (v *liveView) lines(frame int) []string {
	v.mu.Lock()
	defer v.mu.Unlock()
	heading := fmt.Sprintf("%c %s", spinner[frame%len(spinner)], time.Since(v.started).Round(time.Second))
	if resources := v.status.GetResources(); len(resources) > 0 {
		heading += fmt.Sprintf("  %d of %d objects ready", countReady(resources), len(resources))
	}
	if len(v.event.GetAwaited()) == 0 {
		return []string{heading + "  " + oneLine(v.event.GetMessage())}
	}
	lines := []string{heading + "  waiting for:"}
	for _, awaited := range v.event.GetAwaited() {
		lines = append(lines, fmt.Sprintf("    %s/%s: %s", awaited.GetKind(), awaited.GetName(), oneLine(awaited.GetMessage())))
	}
	return lines
}

// redrawer keeps a few lines at the bottom of a terminal up to date.
type redrawer struct {
	session *session
	// drawnRows is how many rows the last draw wrote.
	drawnRows int
}

// draw replaces the previous drawing. It wraps long lines itself, so that it knows how many rows to erase next time.
func (r *redrawer) draw(lines []string) {
	var text strings.Builder
	if r.drawnRows > 0 {
		fmt.Fprintf(&text, cursorUpFormat, r.drawnRows)
	}
	text.WriteString(eraseBelow)
	r.drawnRows = 0
	width := max(r.session.terminalWidth()-1, 10)
	for i, line := range lines {
		rows := slices.Collect(slices.Chunk([]rune(line), width))
		for _, runes := range rows[:min(len(rows), maxRowsPerLine)] {
			row := string(runes)
			if i > 0 {
				row = r.session.yellowOnStderr(row)
			}
			text.WriteString(row + "\n")
			r.drawnRows++
		}
	}
	r.session.logf("%s", &text)
}
