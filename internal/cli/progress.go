package cli

import (
	"time"

	"github.com/kdumgr/kdumgr/internal/client"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// progressView shows an operation's events while it runs.
type progressView interface {
	show(*kdumgrv1.OperationEvent)
	close()
}

// eventLog is the progressView for a standard error that is not a terminal. It prints a line for each event.
type eventLog struct{ session *session }

func (l eventLog) show(event *kdumgrv1.OperationEvent) {
	l.session.logf("%s %s\n", event.GetTime().AsTime().Local().Format(time.TimeOnly), oneLine(event.GetMessage()))
}

func (eventLog) close() {}

// follow shows an operation's progress until it ends, and then its warnings. It returns the operation's final state.
func (s *session) follow(op *kdumgrv1.Operation) (*kdumgrv1.Operation, error) {
	var view progressView = eventLog{s}
	if s.terminalWidth() > 0 {
		view = s.startLiveView(op)
	}
	op, err := s.watchOperation(op, view)
	view.close()

	s.translator = s.translator.forOperation(op)
	// An error without ErrorInfo is a signal or a lost connection. Neither stops the operation.
	if err != nil && client.ErrorInfo(err) == nil {
		s.logf("The operation continues on the server.\n  To follow it: %s\n  To stop it:   %s\n",
			s.translator.command("WatchOperation"), s.translator.command("CancelOperation"))
	}
	s.diagnosis = op.GetDiagnosis()
	s.printWarnings(s.translator, op.GetWarnings())
	s.warnOfKeptValues(op.GetKeptValues())
	if op.GetError() != nil && s.format == formatText {
		s.printOperationResults(op)
	}
	return op, err
}

// watchOperation passes each event to the view once, also across reconnections.
// It returns the latest state of the operation that it has seen, even with an error.
func (s *session) watchOperation(op *kdumgrv1.Operation, view progressView) (*kdumgrv1.Operation, error) {
	err := s.FollowOperation(s.ctx, op.GetId(), func(resp *kdumgrv1.WatchOperationResponse) {
		if resp.GetOperation() != nil {
			op = resp.GetOperation()
		}
		// The final event only repeats the outcome, which the command prints anyway.
		if event := resp.GetEvent(); event != nil && op.GetEndTime() == nil {
			view.show(event)
		}
	})
	return op, err
}
