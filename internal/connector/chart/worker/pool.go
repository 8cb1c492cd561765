package worker

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/memory"
	"github.com/kdumgr/kdumgr/internal/quota"
)

const (
	// exclusiveCPUTime is how long a task has a CPU to itself. Most tasks finish within this time, so the pool
	// usually needs only one process per CPU. A task that takes longer lets another task start.
	exclusiveCPUTime = 500 * time.Millisecond
	// idleTimeout is how long a process stays without a task. The most recently used process always stays.
	idleTimeout = time.Minute
)

// Pool is a server's worker processes. It is safe for concurrent use.
type Pool struct {
	limits        kdu.Limits
	answerTimeout time.Duration
	// memory is for the tasks that need more than smallTaskMemory.
	memory *memory.Pool
	// slots limits the running tasks, and so the processes.
	slots *quota.Limiter
	// cpus limits the tasks that are within their exclusiveCPUTime.
	cpus *quota.Limiter

	mu sync.Mutex
	// idle has the most recently used process last.
	idle   []*process
	closed bool
}

// NewPool returns a pool of up to size processes. One cluster can use at most three quarters of them.
func NewPool(size int, limits kdu.Limits) *Pool {
	p := &Pool{
		limits:        limits,
		answerTimeout: defaultAnswerTimeout,
		slots:         quota.NewLimiter(quota.Quota{Total: size, PerCluster: max(1, size*3/4)}),
		cpus:          quota.NewLimiter(quota.Quota{Total: runtime.GOMAXPROCS(0), PerCluster: size}),
	}
	// Starting a process now speeds up the first task. If the start fails, that task tries again and reports the error.
	if first, err := startProcess(); err == nil {
		p.put(first)
	}
	return p
}

// Share makes large tasks reserve their memory from a pool, and lets the clusters with the least load go first. It must be called
// before the first task.
func (p *Pool) Share(largeTasks *memory.Pool, load func(kdu.ClusterID) int) {
	p.memory, p.slots.Load, p.cpus.Load = largeTasks, load, load
}

// Close kills the idle processes. Each busy process is killed when its task ends.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, proc := range p.idle {
		proc.idleTimer.Stop()
		proc.kill()
	}
	p.idle = nil
	p.closed = true
}

// acquire waits until a task for the cluster may run, or until ctx ends. In both cases the caller must call
// release. It calls releaseCPU too if the task stops computing.
func (p *Pool) acquire(ctx context.Context, cluster kdu.ClusterID) (releaseCPU, release func()) {
	p.slots.Acquire(ctx, cluster)
	p.cpus.Acquire(ctx, cluster)
	releaseCPU = sync.OnceFunc(func() { p.cpus.Release(cluster) })
	timer := time.AfterFunc(exclusiveCPUTime, releaseCPU)
	return releaseCPU, func() {
		timer.Stop()
		releaseCPU()
		p.slots.Release(cluster)
	}
}

// get returns the most recently used idle process, or starts a new process.
func (p *Pool) get() (*process, error) {
	if proc := p.popIdle(); proc != nil {
		return proc, nil
	}
	return startProcess()
}

func (p *Pool) popIdle() *process {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return nil
	}
	last := len(p.idle) - 1
	proc := p.idle[last]
	p.idle = p.idle[:last]
	proc.idleTimer.Stop()
	return proc
}

// put makes a process available for the next task.
func (p *Pool) put(proc *process) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		proc.kill()
		return
	}
	p.idle = append(p.idle, proc)
	proc.idleTimer = time.AfterFunc(idleTimeout, func() { p.expire(proc) })
}

// expire kills a process that is still idle, unless it is the most recently used.
func (p *Pool) expire(proc *process) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.idle, proc); i >= 0 && i < len(p.idle)-1 {
		p.idle = slices.Delete(p.idle, i, i+1)
		proc.kill()
	}
}
