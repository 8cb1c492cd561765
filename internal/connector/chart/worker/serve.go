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

// Command is the argument with which the server's binary is to call Serve.
const Command = "worker"

const (
	// exitMemory is the exit code of a worker that passed its limit.
	exitMemory = 3
	// grown is the memory past which a worker is not kept for another task.
	grown = 128 * kdu.MiB
)

// Serve makes this process a worker, which runs tasks one at a time. It exits when its server does.
func Serve(handlers ...Handler) {
	// These reach a whole process group, and the server still needs its workers while it stops.
	signal.Ignore(os.Interrupt, syscall.SIGTERM)
	// The memory is watched from beside the task.
	runtime.GOMAXPROCS(2)
	// Little outlives a task, so by default one would spend a fifth of its time on collecting garbage.
	debug.SetGCPercent(200)
	orders := make(chan order)
	go func() {
		for input := bufio.NewReader(os.Stdin); ; {
			var next order
			if gob.NewDecoder(input).Decode(&next) != nil {
				os.Exit(0)
			}
			orders <- next
		}
	}()
	output := os.Stdout
	// A library that prints must not get in between.
	os.Stdout = os.Stderr
	send := func(r report) {
		if gob.NewEncoder(output).Encode(r) != nil {
			os.Exit(0)
		}
	}
	for next := range orders {
		handler := handlers[slices.IndexFunc(handlers, func(h Handler) bool { return h.name() == next.Task })]
		stop := watchMemory(next.Memory)
		result, err := handler.handle(Env{Limits: next.Limits, Ask: func(question string) []byte {
			send(report{Question: question})
			return (<-orders).Body
		}}, next.Body)
		stop()
		done := report{Output: result, Grown: memoryInUse() > grown}
		if err != nil {
			told := kdu.AsError(err)
			done.Failure = failure{told.Reason, told.Message, told.Field}
		}
		send(done)
	}
}

// watchMemory ends the process if it passes the limit before stop is called.
func watchMemory(limit kdu.Bytes) (stop func()) {
	// Garbage is collected before it counts.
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
					os.Exit(exitMemory)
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
