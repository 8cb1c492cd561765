package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// cleanupScript waits for the end of its standard input, which comes however the program that made the sandbox exits.
// Then it kills the process group $1 and removes the directory $2.
const cleanupScript = `trap '' HUP INT TERM; cat >/dev/null; kill -s KILL -- "-$1"; rm -rf "$2" || { sleep 1; rm -rf "$2"; }`

// Sandbox owns a temporary directory and some processes. Neither outlives the program that made the sandbox,
// even if that program is killed.
type Sandbox struct {
	// Dir holds the processes' data and logs.
	Dir string
	// KubernetesVersion and MongoVersion are versions that conda-forge has. To try others, set them before starting anything.
	KubernetesVersion, MongoVersion string
	// ControlPlaneNiceness is the nice value that StartShared gives the control plane, and not MongoDB.
	ControlPlaneNiceness int
	// toolEnv has more environment variables for the tools.
	toolEnv []string

	// groupLeader leads the process group that all the processes join, and keeps the group's id in use.
	groupLeader *exec.Cmd
	// cleaner runs cleanupScript, which acts once cleanerInput is closed.
	cleaner      *exec.Cmd
	cleanerInput io.Closer
	running      sync.WaitGroup

	mu       sync.Mutex
	cleanups []func() error
}

// New returns an empty sandbox.
func New() (*Sandbox, error) {
	dir, err := os.MkdirTemp("", "kdumgr-sandbox-")
	if err != nil {
		return nil, err
	}
	s := &Sandbox{Dir: dir, KubernetesVersion: kubernetesVersion, MongoVersion: mongoVersion, groupLeader: exec.Command("sleep", "2147483647")}
	s.groupLeader.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := s.groupLeader.Start(); err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	s.cleaner = exec.Command("sh", "-c", cleanupScript, "cleaner", strconv.Itoa(s.groupLeader.Process.Pid), dir)
	s.cleaner.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	s.cleanerInput, err = s.cleaner.StdinPipe()
	if err != nil {
		return nil, errors.Join(err, s.groupLeader.Process.Kill(), os.Remove(dir))
	}
	if err := s.cleaner.Start(); err != nil {
		return nil, errors.Join(err, s.groupLeader.Process.Kill(), os.Remove(dir))
	}
	return s, nil
}

// Close ends all the sandbox's processes and removes its directory.
func (s *Sandbox) Close() error {
	var errs []error
	for _, cleanup := range s.cleanups {
		errs = append(errs, cleanup())
	}
	errs = append(errs, s.cleanerInput.Close(), s.cleaner.Wait())
	_ = s.groupLeader.Wait() // The cleaner has killed the leader, so this is always an error.
	s.running.Wait()
	return errors.Join(errs...)
}

// Process is a program that runs in a sandbox.
type Process struct {
	cmd     *exec.Cmd
	logFile string
	exited  chan struct{}
	err     error
}

// Start runs a command in the sandbox, with its output in a log.
func (s *Sandbox) Start(cmd *exec.Cmd) (*Process, error) {
	log, err := os.CreateTemp(s.Dir, filepath.Base(cmd.Path)+"-*.log")
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: s.groupLeader.Process.Pid}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &Process{cmd: cmd, logFile: log.Name(), exited: make(chan struct{})}
	s.running.Go(func() {
		p.err = cmd.Wait()
		close(p.exited)
	})
	return p, nil
}

// startTool runs a tool in an environment of its own, so that the tool does not read the user's kubeconfig.
func (s *Sandbox) startTool(ctx context.Context, tool Tool, args ...string) (*Process, error) {
	path, err := tool.Path(ctx)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(path, args...)
	cmd.Env = append([]string{"HOME=" + s.Dir, "KWOK_WORKDIR=" + s.Dir}, s.toolEnv...)
	return s.Start(cmd)
}

// Signal sends the process a signal.
func (p *Process) Signal(signal os.Signal) error { return p.cmd.Process.Signal(signal) }

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Wait returns once the process has exited, with an error unless its status was 0.
func (p *Process) Wait() error {
	<-p.exited
	return p.err
}

// Log returns all that the process has printed.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.logFile)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Await calls ready until it succeeds. It gives up if the process exits, or after two minutes.
func (p *Process) Await(ctx context.Context, ready func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for {
		err := ready(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-p.exited:
			err = errors.Join(errors.New("the process exited"), p.err)
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.Canceled) {
				return ctx.Err()
			}
		}
		log := p.Log()
		return fmt.Errorf("%s did not start: %w\n%s", filepath.Base(p.cmd.Path), err, log[max(0, len(log)-4000):])
	}
}

// awaitListening returns once the process accepts connections at an address.
func (p *Process) awaitListening(ctx context.Context, address string) error {
	return p.Await(ctx, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// freePorts returns different loopback ports that nothing listens on.
func freePorts(n int) ([]string, error) {
	ports := make([]string, n)
	for i := range ports {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer func() { _ = listener.Close() }()
		_, ports[i], _ = net.SplitHostPort(listener.Addr().String())
	}
	return ports, nil
}
