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
	// defaultAnswerTimeout is how long a process waits for the answer to a question. After that the process is
	// killed, so that a dead cluster cannot occupy the pool. The task starts again when the answer has come.
	defaultAnswerTimeout = 2 * time.Second
	// maxKills is how many of a task's processes the system may kill before the task fails.
	maxKills = 3
)

// These errors make a task start again. They never reach a caller.
var (
	errSlowAnswer     = errors.New("the worker process was stopped while it waited for an answer")
	errKilledBySystem = errors.New("the worker process was killed from outside")
)

// job is one call of a task, across all its attempts.
type job struct {
	pool *Pool
	call Call
	// start is the request that starts the task.
	start request
	// answers lets a later attempt get past the questions that an earlier attempt asked.
	answers map[string][]byte
	kills   int
}

// run returns a task's encoded output.
func (p *Pool) run(ctx context.Context, call Call, start request) ([]byte, error) {
	call.Time = cmp.Or(call.Time, p.limits.RenderTime)
	start.Limits = p.limits
	start.Memory = max(call.Memory, p.limits.RenderMemory.Max)
	j := &job{pool: p, call: call, start: start, answers: map[string][]byte{}}
	for j.kills < maxKills {
		output, err := j.attempt(ctx)
		switch {
		case errors.Is(err, errSlowAnswer):
			// The next attempt has the answer.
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
	release := j.pool.acquire(ctx, j.call.Cluster)
	defer release()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	proc, err := j.getProcess()
	if err != nil {
		return nil, fmt.Errorf("start a render process: %w", err)
	}
	stopKillOnCancel := context.AfterFunc(ctx, proc.kill)
	result, err := j.runIn(ctx, proc, release)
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
	return result.Output, result.err()
}

func (j *job) getProcess() (*process, error) {
	if j.kills > 0 {
		// Whatever killed the last process may have killed all the idle processes too.
		return startProcess()
	}
	return j.pool.get()
}

// runIn starts the task in a process, and answers its questions until the task has a result.
func (j *job) runIn(ctx context.Context, proc *process, release func()) (response, error) {
	req := j.start
	timeLeft := j.call.Time.Max
	for {
		sent := time.Now()
		timer := time.AfterFunc(timeLeft, proc.kill)
		resp, err := proc.roundTrip(req)
		timeLeft -= time.Since(sent)
		timedOut := !timer.Stop()
		switch {
		case ctx.Err() != nil:
			return response{}, ctx.Err()
		case timedOut:
			return response{}, j.call.Time.Exceeded(j.call.Doing + " takes more time than")
		case err != nil:
			return response{}, j.exitReason(proc)
		case resp.Question == "":
			return resp, nil
		}
		answer, err := j.answer(resp.Question, proc, release)
		if err != nil {
			return response{}, err
		}
		req = request{Body: answer}
	}
}

// answer gets the answer to a question. If that takes longer than answerTimeout, it kills the process and
// calls release meanwhile, and returns errSlowAnswer once the answer has come.
func (j *job) answer(question string, proc *process, release func()) ([]byte, error) {
	if answer, known := j.answers[question]; known {
		return answer, nil
	}
	timer := time.AfterFunc(j.pool.answerTimeout, func() {
		proc.kill()
		release()
	})
	answer, err := j.call.Answer(question)
	timedOut := !timer.Stop()
	if err != nil {
		return nil, err
	}
	j.answers[question] = answer
	if timedOut {
		return nil, errSlowAnswer
	}
	return answer, nil
}

// exitReason returns the error for a process that stopped responding. The error never includes the
// process's standard error, which may quote values.
func (j *job) exitReason(proc *process) error {
	proc.kill()
	switch {
	case proc.ranOutOfMemory():
		limit := kdu.Limit[kdu.Bytes]{Max: j.start.Memory, Flag: j.pool.limits.RenderMemory.Flag}
		return limit.Exceeded(j.call.Doing + " takes more memory than")
	case proc.cmd.ProcessState.Exited():
		return kdu.Errorf(kdu.InvalidChart, "%s crashed its render process", j.call.Doing)
	}
	return errKilledBySystem
}
