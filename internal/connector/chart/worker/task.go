// Package worker runs tasks in child processes of the server's own binary, with limits on time and memory.
// A chart can loop for ever or overflow the stack, and a Go process can neither stop a goroutine nor survive
// a stack overflow. A worker process has an empty environment and no credentials: if a task needs an object
// from a cluster, it asks the server.
package worker

import (
	"bytes"
	"context"
	"encoding/gob"
	"io"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Task is a function that runs in a worker process. In and Out are sent with encoding/gob.
type Task[In, Out any] struct {
	Name string
	Run  func(Env, In) (Out, error)
}

// Env is what a running task can use besides its input.
type Env struct {
	Limits kdu.Limits
	// Ask sends a question to the server's Call.Answer, and returns the answer. It returns nil if the server
	// will not wait for the answer. The task should then end soon, and its result is ignored.
	Ask func(question string) []byte
}

// Call has the options for one run of a task.
type Call struct {
	// Cluster is the cluster whose quota of worker processes the task uses. It is empty for a call without a cluster.
	Cluster kdu.ClusterID
	// Doing describes the task in errors, such as "rendering the chart".
	Doing string
	// Answer is called once for each distinct question that the task asks. Its time does not count against Time.
	Answer func(question string) ([]byte, error)
	// Time, if set, replaces the server's limit on render time.
	Time kdu.Limit[time.Duration]
	// Memory is what the task is expected to need, if that is more than its input suggests. If it is larger than the server's
	// limit on render memory, it replaces that limit.
	Memory kdu.Bytes
}

// Do runs the task in one of the pool's processes. The task may be started more than once, so it must have no side effects.
func (t Task[In, Out]) Do(ctx context.Context, pool *Pool, call Call, in In) (out Out, err error) {
	input, err := encode(in)
	if err != nil {
		return out, err
	}
	output, err := pool.run(ctx, call, request{Task: t.Name, Body: input}, blobOf(in))
	if err != nil {
		return out, err
	}
	return decode[Out](output)
}

// Handler is a Task of any input and output type.
type Handler interface {
	name() string
	handle(env Env, input []byte, content io.Reader) ([]byte, error)
}

func (t Task[In, Out]) name() string { return t.Name }

func (t Task[In, Out]) handle(env Env, input []byte, content io.Reader) ([]byte, error) {
	in, err := decode[In](input)
	if err != nil {
		return nil, err
	}
	if blob := blobOf(in); blob != nil {
		blob.Open = func(context.Context) (io.ReadCloser, error) { return io.NopCloser(content), nil }
	}
	out, err := t.Run(env, in)
	if err != nil {
		return nil, err
	}
	return encode(out)
}

func encode[T any](value T) ([]byte, error) {
	var encoded bytes.Buffer
	err := gob.NewEncoder(&encoded).Encode(&value)
	return encoded.Bytes(), err
}

func decode[T any](encoded []byte) (value T, err error) {
	err = gob.NewDecoder(bytes.NewReader(encoded)).Decode(&value)
	return value, err
}

// Message lets a protobuf message be part of a task's input or output.
type Message[M proto.Message] struct{ M M }

// Wrap returns the Message for a protobuf message.
func Wrap[M proto.Message](m M) Message[M] { return Message[M]{m} }

// GobEncode implements gob.GobEncoder.
func (m Message[M]) GobEncode() ([]byte, error) { return proto.Marshal(m.M) }

// GobDecode implements gob.GobDecoder.
func (m *Message[M]) GobDecode(encoded []byte) error {
	m.M, _ = m.M.ProtoReflect().Type().New().Interface().(M)
	return proto.Unmarshal(encoded, m.M)
}
