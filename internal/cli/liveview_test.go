package cli

import (
	"bytes"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestLiveViewShowsTheReadyCountAndWhatIsAwaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		view := &liveView{started: time.Now().Add(-3 * time.Second)}
		view.show(&kdumgrv1.OperationEvent{Message: "applying"})
		require.Equal(t, []string{"⠋ 3s  applying"}, view.lines(0))

		pulling := &kdumgrv1.Resource{Kind: "Deployment", Name: "nrf", Message: "pulling\nthe image"}
		view.status = &kdumgrv1.StatusResponse{Resources: []*kdumgrv1.Resource{pulling, {Health: kdumgrv1.Health_HEALTH_READY}}}
		view.show(&kdumgrv1.OperationEvent{Awaited: []*kdumgrv1.Resource{pulling}})
		require.Equal(t, []string{"⠙ 3s  1 of 2 objects ready  waiting for:", "    Deployment/nrf: pulling the image"}, view.lines(1))
	})
}

func TestLiveViewErasesEveryRowThatItWrote(t *testing.T) {
	var screen bytes.Buffer
	view := &redrawer{session: &session{stderr: &screen}}
	view.draw([]string{"short", strings.Repeat("long ", 100)})
	require.Equal(t, 1+maxRowsPerLine, strings.Count(screen.String(), "\n"))
	screen.Reset()
	view.draw(nil)
	require.Equal(t, "\x1b[4A\r\x1b[J", screen.String())
}

func TestClosedLiveViewLeavesNothingOnTheScreen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var screen bytes.Buffer
		view := (&session{ctx: t.Context(), stderr: &screen}).startLiveView(&kdumgrv1.Operation{})
		time.Sleep(time.Second)
		view.close()
		require.Contains(t, screen.String(), "1s")
		require.True(t, strings.HasSuffix(screen.String(), "A\r\x1b[J"), "%q", screen.String())
	})
}
