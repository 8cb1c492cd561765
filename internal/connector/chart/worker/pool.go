package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/quota"
)

const (
	// headStart is how long a task has a processor to itself. Usual tasks end within it, so there are as
	// many workers as processors; one that goes on lets another worker start beside it.
	headStart = 500 * time.Millisecond
	// patience is how long a worker waits for an answer. Then it is given up, so that a dead cluster
	// holds none, and its task starts again once the answer has come.
	patience = 2 * time.Second
	// idleTime is how long a worker is kept without a task. The last one stays.
	idleTime = time.Minute
)

// Pool is a server's workers. It is safe for concurrent use.
type Pool struct {
	limits kdu.Limits
	// slots bounds the workers, and processors those within their head start.
	slots, processors *quota.Limiter

	mu     sync.Mutex
	idle   []*process
	closed bool
}

// NewPool returns a pool of up to size workers, of which a cluster gets three quarters.
func NewPool(size int, limits kdu.Limits) *Pool {
	p := &Pool{
		limits:     limits,
		slots:      quota.NewLimiter(quota.Quota{Total: size, PerCluster: max(1, size*3/4)}),
		processors: quota.NewLimiter(quota.Quota{Total: runtime.GOMAXPROCS(0), PerCluster: size}),
	}
	// If this fails, the first task reports why.
	if first, err := start(); err == nil {
		p.park(first)
	}
	return p
}

// Close ends the idle workers. The others end with their tasks.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.idle {
		w.retirement.Stop()
		w.end()
	}
	p.idle, p.closed = nil, true
}

// take returns the worker that was used last, or a new one.
func (p *Pool) take() (*process, error) {
	p.mu.Lock()
	if last := len(p.idle) - 1; last >= 0 {
		defer p.mu.Unlock()
		w := p.idle[last]
		p.idle = p.idle[:last]
		w.retirement.Stop()
		return w, nil
	}
	p.mu.Unlock()
	return start()
}

func (p *Pool) park(w *process) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		w.end()
		return
	}
	p.idle = append(p.idle, w)
	w.retirement = time.AfterFunc(idleTime, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if i := slices.Index(p.idle, w); i >= 0 && i < len(p.idle)-1 {
			p.idle = slices.Delete(p.idle, i, i+1)
			w.end()
		}
	})
}

var (
	errGivenUp = errors.New("the worker was given up")
	errKilled  = errors.New("the worker was killed")
)

func (p *Pool) run(ctx context.Context, call Call, first order) ([]byte, error) {
	call.Time = cmp.Or(call.Time, p.limits.RenderTime)
	first.Limits, first.Memory = p.limits, max(call.Memory, p.limits.RenderMemory.Max)
	j := &job{pool: p, call: call, first: first, answers: map[string][]byte{}}
	for kills := 0; ; {
		output, err := j.attempt(ctx)
		switch {
		case errors.Is(err, errGivenUp):
		case !errors.Is(err, errKilled):
			return output, err
		case kills == 2:
			return nil, kdu.Errorf(kdu.LimitExceeded, "%s got its worker killed three times: the system may have less memory than the server's --%s",
				call.Doing, p.limits.RenderMemory.Flag)
		default:
			// It may have been killed while it was idle, with all the others.
			kills++
			j.fresh = true
		}
	}
}

// job is one call of a task, through all its attempts.
type job struct {
	pool    *Pool
	call    Call
	first   order
	answers map[string][]byte
	// fresh is whether it needs a new worker.
	fresh bool
}

// admit waits for the job's turn, and returns the function that ends it. That can be repeated.
func (j *job) admit(ctx context.Context) (leave func()) {
	cluster := j.call.Cluster
	j.pool.slots.Acquire(ctx, cluster)
	j.pool.processors.Acquire(ctx, cluster)
	share := sync.OnceFunc(func() { j.pool.processors.Release(cluster) })
	timer := time.AfterFunc(headStart, share)
	return sync.OnceFunc(func() {
		timer.Stop()
		share()
		j.pool.slots.Release(cluster)
	})
}

func (j *job) attempt(ctx context.Context) ([]byte, error) {
	leave := j.admit(ctx)
	defer leave()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	take := j.pool.take
	if j.fresh {
		take = start
	}
	w, err := take()
	if err != nil {
		return nil, fmt.Errorf("start a worker: %w", err)
	}
	spare := context.AfterFunc(ctx, w.end)
	last, err := j.converse(ctx, w, leave)
	if spare() && err == nil && !last.Grown {
		j.pool.park(w)
	} else {
		w.end()
	}
	if told := last.Failure; err == nil && told.Reason != "" {
		err = &kdu.Error{Reason: told.Reason, Message: told.Message, Field: told.Field}
	}
	return last.Output, err
}

// converse gives the worker its task, and answers its questions until it reports the end.
func (j *job) converse(ctx context.Context, w *process, leave func()) (report, error) {
	next, left := j.first, j.call.Time.Max
	for {
		sent, clock := time.Now(), time.AfterFunc(left, w.end)
		r, err := w.exchange(next)
		left -= time.Since(sent)
		switch inTime := clock.Stop(); {
		case ctx.Err() != nil:
			return r, ctx.Err()
		case !inTime:
			return r, j.call.Time.Exceeded(j.call.Doing + " takes more time than")
		case err != nil:
			return r, j.autopsy(w)
		case r.Question == "":
			return r, nil
		}
		if _, known := j.answers[r.Question]; !known {
			waiting := time.AfterFunc(patience, func() {
				w.end()
				leave()
			})
			j.answers[r.Question], err = j.call.Answer(r.Question)
			if kept := waiting.Stop(); err != nil || !kept {
				return r, cmp.Or(err, errGivenUp)
			}
		}
		next = order{Body: j.answers[r.Question]}
	}
}

// autopsy says why a worker stopped answering. What it printed may quote values, and is not passed on.
func (j *job) autopsy(w *process) error {
	w.end()
	switch {
	case w.diedOfMemory():
		return kdu.Limit[kdu.Bytes]{Max: j.first.Memory, Flag: j.pool.limits.RenderMemory.Flag}.Exceeded(j.call.Doing + " takes more memory than")
	case w.cmd.ProcessState.Exited():
		return kdu.Errorf(kdu.InvalidChart, "%s crashed its worker", j.call.Doing)
	}
	return errKilled
}
