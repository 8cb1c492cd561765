package worker

import "github.com/kdumgr/kdumgr/internal/kdu"

// The server writes requests to a worker process's standard input, and reads one response to each from its
// standard output. Both are encoded with encoding/gob.

// request starts a task, or answers the running task's question. An answer has only a Body.
type request struct {
	Task   string
	Limits kdu.Limits
	// Memory is the task's memory limit.
	Memory kdu.Bytes
	Body   []byte
}

// response is a question from the running task or, if Question is empty, the task's result.
type response struct {
	Question string
	Output   []byte
	Error    taskError
	// Retire asks the server not to reuse the process, because it holds too much memory.
	Retire bool
}

// taskError has the fields of a kdu.Error that a task can set. It is zero if the task succeeded.
type taskError struct {
	Reason         kdu.Reason
	Message, Field string
}

func (r response) err() error {
	if r.Error.Reason == "" {
		return nil
	}
	return &kdu.Error{Reason: r.Error.Reason, Message: r.Error.Message, Field: r.Error.Field}
}
