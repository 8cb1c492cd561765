package group

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// State says how far a task has come.
type State int

// The states of a task. All but the first two are final.
const (
	Pending State = iota
	Running
	Succeeded
	Failed
	// Cancelled does not count against Group.MaxFailures.
	Cancelled
	// Skipped means that the task never started.
	Skipped
)

// Task is one child operation. While Group.Run runs, read a task only in Group.OnProgress.
type Task struct {
	// Name is for messages. It need not be unique.
	Name      string
	DependsOn []*Task
	// Submit has the child accepted and returns its id, without waiting for its end. It must return the same
	// child if it is called again, even on another server. It runs on a goroutine of its own.
	Submit func(context.Context) (kdu.OperationID, error)
	// SubmitTimeout is how long Submit is retried while the child's target is busy. Store errors are retried beyond
	// that time. Zero means that neither is retried. A full queue is always waited for.
	SubmitTimeout time.Duration
	// Tolerated is an error reason that counts as success, or empty. Err still has the error.
	Tolerated kdu.Reason

	// State and ID are set by Run. A resumed parent may restore them first: Run then follows a Running
	// task's child, submits it if ID is empty, and leaves a task in a final state alone.
	State State
	ID    kdu.OperationID
	// Record is the child's last record once the task has ended. It is nil if there never was a child.
	Record *recordv1.Operation
	// Err says why the task did not succeed. For a Skipped task it is a *DependencyError, ErrTooManyFailures,
	// or the parent's cancellation or timeout.
	Err error
}

// Unfinished reports whether the task is Pending or Running.
func (t *Task) Unfinished() bool { return t.State == Pending || t.State == Running }

// Unsuccessful reports whether the task is Failed, Cancelled or Skipped.
func (t *Task) Unsuccessful() bool { return !t.Unfinished() && t.State != Succeeded }

// update applies a report from the task's follower.
func (t *Task) update(r report) {
	t.ID = r.id
	if !r.ended {
		return
	}
	t.Record, t.Err = r.record, r.err
	if t.Err == nil {
		t.Err = kdu.OperationError(r.record.GetOperation())
	}
	switch {
	case t.Err == nil || kdu.Is(t.Err, t.Tolerated):
		t.State = Succeeded
	case kdu.Is(t.Err, kdu.Cancelled):
		t.State = Cancelled
	default:
		t.State = Failed
	}
}

// ErrTooManyFailures is the error of a task that was skipped because Group.MaxFailures was reached.
var ErrTooManyFailures = errors.New("too many other tasks have failed")

// DependencyError is the error of a task that was skipped because a dependency did not succeed.
type DependencyError struct {
	Dependency *Task
}

func (e *DependencyError) Error() string {
	return fmt.Sprintf("the dependency %q did not succeed", e.Dependency.Name)
}
