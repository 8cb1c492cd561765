// Package worker runs tasks in child processes of the server's own binary, under limits of time and
// memory. Go cannot stop a goroutine or survive its running out of stack, and a chart can make it do
// both. A worker has an empty environment and no credentials: what it needs of a cluster, it asks for.
package worker

import (
	"bytes"
	"context"
	"encoding/gob"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Task is a function that runs in a worker. In and Out travel by encoding/gob.
type Task[In, Out any] struct {
	Name string
	Run  func(Env, In) (Out, error)
}

// Env is what a task has beside its input.
type Env struct {
	Limits kdu.Limits
	// Ask puts a question to the server. If that fails, the task does not go on.
	Ask func(question string) []byte
}

// Call says for whom a task runs, and within what.
type Call struct {
	// Cluster is whose share of the workers it takes. It is empty for a call that has no cluster.
	Cluster kdu.ClusterID
	// Doing starts the error for a limit: "rendering the chart".
	Doing string
	// Answer serves the task's questions, each once. The time that it takes does not count.
	Answer func(question string) ([]byte, error)
	// Time and Memory are the limits on rendering, unless they are set.
	Time   kdu.Limit[time.Duration]
	Memory kdu.Bytes
}

// Do runs the task in one of the pool's workers.
func (t Task[In, Out]) Do(ctx context.Context, pool *Pool, call Call, in In) (out Out, err error) {
	input, err := encode(in)
	if err != nil {
		return out, err
	}
	output, err := pool.run(ctx, call, order{Task: t.Name, Body: input})
	if err != nil {
		return out, err
	}
	return decode[Out](output)
}

// Handler is any Task, as a worker sees it.
type Handler interface {
	name() string
	handle(env Env, input []byte) ([]byte, error)
}

func (t Task[In, Out]) name() string { return t.Name }

func (t Task[In, Out]) handle(env Env, input []byte) ([]byte, error) {
	in, err := decode[In](input)
	if err != nil {
		return nil, err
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

// Wrap returns a message for a task.
func Wrap[M proto.Message](m M) Message[M] { return Message[M]{m} }

// GobEncode implements gob.GobEncoder.
func (m Message[M]) GobEncode() ([]byte, error) { return proto.Marshal(m.M) }

// GobDecode implements gob.GobDecoder.
func (m *Message[M]) GobDecode(encoded []byte) error {
	m.M, _ = m.M.ProtoReflect().Type().New().Interface().(M)
	return proto.Unmarshal(encoded, m.M)
}

// order goes to a worker: a task with its input, or the answer to its question.
type order struct {
	Task   string
	Limits kdu.Limits
	Memory kdu.Bytes
	Body   []byte
}

// report comes from a worker: a question, or how its task ended.
type report struct {
	Question string
	Output   []byte
	Failure  failure
	// Grown is whether the worker holds so much memory that it had better be replaced.
	Grown bool
}

// failure is a kdu.Error, or zero.
type failure struct {
	Reason         kdu.Reason
	Message, Field string
}
