package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

const (
	// defaultAnswerTimeout is how long a process waits for the answer to a question. After that the task is stopped, so that
	// a dead cluster cannot occupy the pool. The task starts again when the answer has come.
	defaultAnswerTimeout = 2 * time.Second
	// giveWayInterval is how often a process that waits for an answer checks whether another task needs it.
	giveWayInterval = 100 * time.Millisecond
	// maxKills is how many of a task's processes the system may kill before the task fails.
	maxKills = 3

	// ProcessMemory is what each process may use without a reservation, which is enough for nearly all charts.
	ProcessMemory = 160 * kdu.MiB
	// inputFactor is about how much memory a task needs for each byte of its input.
	inputFactor = 4
	// smallTaskMemory is the most that a task may be expected to need without a reservation.
	smallTaskMemory = 32 * kdu.MiB
)

// These errors make a task start again. They never reach a caller.
var (
	errSlowAnswer     = errors.New("the task was stopped while it waited for an answer")
	errKilledBySystem = errors.New("the worker process was killed from outside")
	errNeedsMore      = errors.New("the task needs more memory than it has reserved")
)

// job is one call of a task, across all its attempts.
type job struct {
	pool *Pool
	call Call
	// start is the request that starts the task, without its first chunk.
	start request
	blob  *kdu.Blob
	// reserve is the memory that an attempt reserves, and maxMemory the most that any attempt may use.
	reserve, maxMemory kdu.Bytes
	// timeLeft is what remains of the limit on time. An attempt that has run out of memory counts against the next one.
	timeLeft time.Duration
	// answers lets a later attempt get past the questions that an earlier attempt asked.
	answers map[string][]byte
	// pending delivers the outcome of the question that is being answered. It is nil if there is none.
	pending chan error
	kills   int
}

// run returns a task's encoded output. The task first gets the memory that its input suggests. If that is too little, it starts
// again with all that the limit allows, and for that it waits until no other large task runs.
func (p *Pool) run(ctx context.Context, call Call, start request, blob *kdu.Blob) ([]byte, error) {
	call.Time = cmp.Or(call.Time, p.limits.RenderTime)
	start.Limits = p.limits
	j := &job{pool: p, call: call, start: start, blob: blob, timeLeft: call.Time.Max, answers: map[string][]byte{}}
	j.maxMemory = max(call.Memory, p.limits.RenderMemory.Max)
	inputSize := kdu.Bytes(len(start.Body)) + cmp.Or(blob, &kdu.Blob{}).Size
	if expected := max(call.Memory, inputFactor*inputSize); expected > smallTaskMemory {
		j.reserve = expected
	}
	for j.kills < maxKills {
		timeBefore := j.timeLeft
		output, err := j.attempt(ctx)
		if !errors.Is(err, errNeedsMore) {
			j.timeLeft = timeBefore
		}
		if answerErr := j.awaitPending(); answerErr != nil {
			return nil, answerErr
		}
		switch {
		case errors.Is(err, errSlowAnswer):
			// The next attempt has the answer.
		case errors.Is(err, errNeedsMore):
			j.reserve = j.maxMemory
		case errors.Is(err, errKilledBySystem):
			j.kills++
		default:
			return output, err
		}
	}
	return nil, kdu.Errorf(kdu.LimitExceeded,
		"%s got its render process killed three times: the system may have less memory than the server's --%s",
		call.Doing, p.limits.RenderMemory.Flag)
}

func (j *job) attempt(ctx context.Context) ([]byte, error) {
	reservation := j.pool.memory.NewReservation()
	defer reservation.Release()
	if err := reservation.AddWhenFree(ctx, j.reserve); err != nil {
		return nil, err
	}
	j.start.Memory = min(ProcessMemory+j.reserve, j.maxMemory)
	releaseCPU, release := j.pool.acquire(ctx, j.call.Cluster)
	defer release()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	chunks, err := openChunks(ctx, j.blob)
	if err != nil {
		return nil, err
	}
	defer func() { _ = chunks.content.Close() }()
	proc, err := j.getProcess()
	if err != nil {
		return nil, fmt.Errorf("start a render process: %w", err)
	}
	stopKillOnCancel := context.AfterFunc(ctx, proc.kill)
	result, err := j.runIn(ctx, proc, chunks, releaseCPU)
	cancelled := !stopKillOnCancel()
	if err != nil {
		proc.kill()
		return nil, err
	}
	if cancelled || result.Retire {
		proc.kill()
	} else {
		j.pool.put(proc)
	}
	if j.pending != nil {
		return nil, errSlowAnswer
	}
	if err := chunks.verify(); err != nil {
		return nil, err
	}
	return result.Output, result.err()
}

func (j *job) getProcess() (*process, error) {
	if j.kills > 0 {
		// Whatever killed the last process may have killed all the idle processes too.
		return startProcess()
	}
	return j.pool.get()
}

// runIn starts the task in a process, and sends it answers and chunks until the task has a result.
func (j *job) runIn(ctx context.Context, proc *process, chunks *chunkSource, releaseCPU func()) (response, error) {
	req := j.start
	var err error
	req.Chunk, err = chunks.next()
	for err == nil {
		sent := time.Now()
		timer := time.AfterFunc(j.timeLeft, proc.kill)
		resp, lost := proc.roundTrip(req)
		j.timeLeft -= time.Since(sent)
		timedOut := !timer.Stop()
		req = request{}
		switch {
		case ctx.Err() != nil:
			err = ctx.Err()
		case timedOut:
			err = j.call.Time.Exceeded(j.call.Doing + " takes more time than")
		case lost != nil:
			err = j.exitReason(proc)
		case resp.WantsChunk:
			req.Chunk, err = chunks.next()
		case resp.Question != "":
			req.Body, err = j.answer(resp.Question, releaseCPU)
		default:
			return resp, nil
		}
	}
	return response{}, err
}

// answer gets the answer to a question. If that takes too long, or another task needs the process meanwhile, it returns nil and
// leaves j.pending set.
func (j *job) answer(question string, releaseCPU func()) ([]byte, error) {
	if j.pending != nil {
		return nil, nil
	}
	if answer, known := j.answers[question]; known {
		return answer, nil
	}
	pending := make(chan error, 1)
	go func() {
		answer, err := j.call.Answer(question)
		j.answers[question] = answer
		pending <- err
	}()
	giveWay, timeout := time.Tick(giveWayInterval), time.After(j.pool.answerTimeout)
	// Most answers come at once, and a task that went on without its CPU would make the pool start more processes.
	slow := time.AfterFunc(giveWayInterval/10, releaseCPU)
	defer slow.Stop()
	for {
		select {
		case err := <-pending:
			return j.answers[question], err
		case <-giveWay:
			if !j.pool.slots.IsWanted(j.call.Cluster) && j.reserve == 0 {
				continue
			}
		case <-timeout:
		}
		j.pending = pending
		return nil, nil
	}
}

// awaitPending waits for the answer that an attempt has not waited for.
func (j *job) awaitPending() error {
	if j.pending == nil {
		return nil
	}
	err := <-j.pending
	j.pending = nil
	return err
}

// exitReason returns the error for a process that stopped responding. The error never includes the
// process's standard error, which may quote values.
func (j *job) exitReason(proc *process) error {
	proc.kill()
	switch {
	case proc.ranOutOfMemory() && j.start.Memory < j.maxMemory:
		return errNeedsMore
	case proc.ranOutOfMemory():
		limit := kdu.Limit[kdu.Bytes]{Max: j.start.Memory, Flag: j.pool.limits.RenderMemory.Flag}
		return limit.Exceeded(j.call.Doing + " takes more memory than")
	case proc.cmd.ProcessState.Exited():
		return kdu.Errorf(kdu.InvalidChart, "%s crashed its render process", j.call.Doing)
	}
	return errKilledBySystem
}
