package worker

import (
	"bufio"
	"encoding/gob"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"sync"
	"time"
)

// process is the server's handle on a worker process.
type process struct {
	cmd    *exec.Cmd
	stdin  io.Writer
	stdout *bufio.Reader
	stderr prefixBuffer
	// kill kills the process and waits for its exit. It may be called more than once, and concurrently.
	kill func()
	// idleTimer runs while the process is idle in the pool.
	idleTimer *time.Timer
}

func startProcess() (*process, error) {
	binary, err := ownBinary()
	if err != nil {
		return nil, err
	}
	p := &process{cmd: &exec.Cmd{Path: binary, Args: []string{os.Args[0], Command}, Env: []string{}, Dir: "/"}}
	p.cmd.Stderr = &p.stderr
	p.stdin, err = p.cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := p.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	p.stdout = bufio.NewReader(stdout)
	p.kill = sync.OnceFunc(func() {
		_ = p.cmd.Process.Kill()
		_ = p.cmd.Wait()
	})
	return p, p.cmd.Start()
}

func ownBinary() (string, error) {
	if runtime.GOOS == "linux" {
		// This path leads to the running binary even if another version has replaced its file.
		return "/proc/self/exe", nil
	}
	return os.Executable()
}

// roundTrip sends a request and waits for its response. Each message gets a new encoder or decoder,
// because a reused one would keep a buffer as large as its largest message.
func (p *process) roundTrip(req request) (response, error) {
	if err := gob.NewEncoder(p.stdin).Encode(req); err != nil {
		return response{}, err
	}
	var resp response
	err := gob.NewDecoder(p.stdout).Decode(&resp)
	return resp, err
}

// outOfMemory matches the Go runtime's fatal errors for a failed allocation and for a stack overflow.
var outOfMemory = regexp.MustCompile(`out of memory|cannot allocate|failed to allocate|stack exceeds`)

// ranOutOfMemory may be called only after kill.
func (p *process) ranOutOfMemory() bool {
	return p.cmd.ProcessState.ExitCode() == exitOutOfMemory || outOfMemory.Match(p.stderr)
}

// prefixBuffer keeps the first KiB that is written to it, and discards the rest.
type prefixBuffer []byte

func (b *prefixBuffer) Write(text []byte) (int, error) {
	*b = append(*b, text[:min(len(text), 1024-len(*b))]...)
	return len(text), nil
}
