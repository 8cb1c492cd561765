package worker

import "github.com/kdumgr/kdumgr/internal/kdu"

// The server writes requests to a worker process's standard input, and reads one response to each from its
// standard output. Both are encoded with encoding/gob.

// request starts a task, answers the running task's question with a Body, or continues the task's blob with a Chunk.
type request struct {
	Task   string
	Limits kdu.Limits
	// Memory is the task's memory limit.
	Memory kdu.Bytes
	Body   []byte
	Chunk  chunk
}

// chunk is a part of a task's blob.
type chunk struct {
	Data []byte
	Last bool
}

// response is a question from the running task, a request for the next chunk, or else the task's result.
type response struct {
	Question   string
	WantsChunk bool
	Output     []byte
	Error      taskError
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
