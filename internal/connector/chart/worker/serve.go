package worker

import (
	"bufio"
	"encoding/gob"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"syscall"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Command is the argument with which the server's binary must call Serve.
const Command = "worker"

const (
	// exitOutOfMemory is the exit code of a worker process that has exceeded its memory limit.
	exitOutOfMemory = 3
	// maxIdleMemory is the most memory that a worker process may hold after a task and still be reused.
	maxIdleMemory = 128 * kdu.MiB
)

// Serve turns this process into a worker process, which runs one task at a time. The process exits when the server does.
func Serve(handlers ...Handler) {
	// These signals reach the whole process group, and a server that is shutting down still needs its worker processes.
	signal.Ignore(os.Interrupt, syscall.SIGTERM)
	// One processor runs the task, and the other watches its memory.
	runtime.GOMAXPROCS(2)
	// The live heap is small, so at the default setting a task would spend a fifth of its time collecting garbage.
	debug.SetGCPercent(200)

	server := serverConn{requests: make(chan request), output: os.Stdout}
	// A library that prints must not corrupt the responses.
	os.Stdout = os.Stderr
	go server.readRequests()
	for req := range server.requests {
		handler := handlers[slices.IndexFunc(handlers, func(h Handler) bool { return h.name() == req.Task })]
		stopWatching := watchMemory(req.Memory)
		output, err := handler.handle(Env{Limits: req.Limits, Ask: server.ask}, req.Body, &chunkReader{server, req.Chunk})
		stopWatching()
		resp := response{Output: output, Retire: memoryInUse() > maxIdleMemory}
		if err != nil {
			apiErr := kdu.AsError(err)
			resp.Error = taskError{Reason: apiErr.Reason, Message: apiErr.Message, Field: apiErr.Field}
		}
		server.send(resp)
	}
}

// serverConn is a worker process's connection to the server. Any error on it means that the server has
// gone, and ends the process.
type serverConn struct {
	requests chan request
	output   *os.File
}

// readRequests has its own goroutine, so that it notices the server's exit even while a task is running.
func (c serverConn) readRequests() {
	input := bufio.NewReader(os.Stdin)
	for {
		var req request
		if err := gob.NewDecoder(input).Decode(&req); err != nil {
			os.Exit(0)
		}
		c.requests <- req
	}
}

func (c serverConn) send(resp response) {
	if err := gob.NewEncoder(c.output).Encode(resp); err != nil {
		os.Exit(0)
	}
}

func (c serverConn) ask(question string) []byte {
	c.send(response{Question: question})
	return (<-c.requests).Body
}

// watchMemory exits the process if its memory exceeds the limit before stop is called.
func watchMemory(limit kdu.Bytes) (stop func()) {
	// The soft limit makes the runtime collect garbage before garbage can exceed the hard limit.
	debug.SetMemoryLimit(int64(limit / 10 * 9))
	debug.SetMaxStack(int(limit / 2))
	ticker, stopped := time.NewTicker(10*time.Millisecond), make(chan struct{})
	go func() {
		defer ticker.Stop()
		for {
			select {
			case <-stopped:
				return
			case <-ticker.C:
				if memoryInUse() > limit {
					os.Exit(exitOutOfMemory)
				}
			}
		}
	}()
	return func() { close(stopped) }
}

func memoryInUse() kdu.Bytes {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return kdu.Bytes(samples[0].Value.Uint64() - samples[1].Value.Uint64())
}
