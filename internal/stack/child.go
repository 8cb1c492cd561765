package stack

import (
	"context"
	"sync"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// report is a child's id once that is known, and then its last record or why it has none.
type report struct {
	task   *task
	id     kdu.OperationID
	record *recordv1.Operation
	err    error
}

// wait is what a child is waiting for.
type wait struct {
	task  *task
	event *kdumgrv1.OperationEvent
}

// child follows one task, beside the goroutine that owns the stack.
type child struct {
	work *work
	task *task
	// id is empty until the child is accepted.
	id      kdu.OperationID
	reports chan<- report
	// waits gets each of its events that says what it waits for.
	waits chan<- wait
}

// run passes the end of stack on as a cancel, unless the lease has ended too: then another server goes on.
func (c *child) run(stack, leased context.Context) {
	last := report{task: c.task, id: c.id}
	defer func() { c.reports <- last }()
	if last.id == "" {
		if last.id, last.err = c.submit(stack, leased); last.err != nil {
			return
		}
		c.reports <- last
	}
	var cancelling sync.WaitGroup
	defer cancelling.Wait()
	awaiting, ended := context.WithCancel(leased)
	defer ended()
	cancelling.Go(func() {
		select {
		case <-awaiting.Done():
		case <-stack.Done():
			// This fails only when the child has ended or the lease has.
			_ = retry.WhileStoreUnavailable(awaiting, func(ctx context.Context) (err error) {
				if err = lease.FromContext(ctx).Check(); err == nil {
					_, err = c.work.operations.Cancel(ctx, last.id, c.work.run.SkipUndo())
				}
				return err
			})
		}
	})
	var told int32
	last.err = c.work.operations.Watch(awaiting, last.id, func(record *recordv1.Operation) error {
		last.record = record
		if event := record.GetEvents()[len(record.GetEvents())-1]; len(event.GetAwaited()) > 0 && event.GetNumber() != told {
			select {
			case c.waits <- wait{c.task, event}:
				told = event.GetNumber()
			case <-awaiting.Done():
			}
		}
		return nil
	})
}

// submit waits for its turn if somebody else is changing the instance, or the server is full.
func (c *child) submit(stack, leased context.Context) (kdu.OperationID, error) {
	parent, giveUp := c.work.run.ID(), time.Now().Add(c.task.timeout)
	for failures := 1; ; failures++ {
		if err := lease.FromContext(leased).Check(); err != nil {
			return "", err
		}
		id, err := c.task.submit(leased, lifecycle.Child{Parent: parent})
		switch passing := kdu.Is(err, kdu.Busy) || kdu.Is(err, kdu.QueueFull); {
		case !kdu.Is(err, kdu.StoreUnavailable) && (!passing || time.Now().After(giveUp)):
			return id, err
		case !retry.Sleep(stack, retry.Backoff(failures)):
			return "", kdu.FromContextError(stack, stack.Err(), "")
		}
	}
}
