package worker

import (
	"bufio"
	"encoding/gob"
	"errors"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"sync"
	"time"
)

// process is a worker, as its server sees it.
type process struct {
	cmd     *exec.Cmd
	orders  io.Writer
	reports *bufio.Reader
	stderr  head
	// end kills the worker and waits for it. It can be repeated.
	end func()
	// retirement is set while the worker is idle.
	retirement *time.Timer
}

func start() (*process, error) {
	// The file may have been replaced by another version since the server started.
	binary, err := "/proc/self/exe", error(nil)
	if runtime.GOOS != "linux" {
		binary, err = os.Executable()
	}
	p := &process{cmd: &exec.Cmd{Path: binary, Args: []string{os.Args[0], Command}, Env: []string{}, Dir: "/"}}
	p.cmd.Stderr = &p.stderr
	stdin, inErr := p.cmd.StdinPipe()
	stdout, outErr := p.cmd.StdoutPipe()
	if err := errors.Join(err, inErr, outErr); err != nil {
		return nil, err
	}
	p.orders, p.reports = stdin, bufio.NewReader(stdout)
	p.end = sync.OnceFunc(func() {
		_ = p.cmd.Process.Kill()
		_ = p.cmd.Wait()
	})
	return p, p.cmd.Start()
}

// exchange sends an order and waits for the report that follows it. Each has its own codec, as one
// that is kept holds on to a buffer as large as its largest message.
func (p *process) exchange(o order) (r report, err error) {
	if err = gob.NewEncoder(p.orders).Encode(o); err == nil {
		err = gob.NewDecoder(p.reports).Decode(&r)
	}
	return r, err
}

// outOfMemory is how Go's runtime dies of an allocation that the system refuses, or of endless recursion.
var outOfMemory = regexp.MustCompile(`out of memory|cannot allocate|failed to allocate|stack exceeds`)

// diedOfMemory is valid after end.
func (p *process) diedOfMemory() bool {
	return p.cmd.ProcessState.ExitCode() == exitMemory || outOfMemory.Match(p.stderr)
}

// head keeps the start of what is written to it.
type head []byte

func (h *head) Write(text []byte) (int, error) {
	*h = append(*h, text[:min(len(text), 1024-len(*h))]...)
	return len(text), nil
}
