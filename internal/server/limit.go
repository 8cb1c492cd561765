package server

import (
	"sync"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// callLimiter limits how many unary calls, or how many streams, each caller has open. It is safe for concurrent use.
type callLimiter struct {
	// noun is "calls" or "streams", as in the name of the server's flag.
	noun  string
	limit int

	mu   sync.Mutex
	open map[string]int
}

func newCallLimiter(noun string, limit int) *callLimiter {
	return &callLimiter{noun: noun, limit: limit, open: map[string]int{}}
}

// acquire counts a call until release is called. It returns TooManyCalls if the caller is at the limit.
func (l *callLimiter) acquire(caller string) (release func(), err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open[caller] >= l.limit {
		return nil, kdu.Errorf(kdu.TooManyCalls,
			"the caller already has %d %s open, which is the server's --max-%[2]s-per-caller: try again when some have ended", l.limit, l.noun)
	}
	l.open[caller]++
	return func() { l.release(caller) }, nil
}

func (l *callLimiter) release(caller string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open[caller]--
	if l.open[caller] == 0 {
		delete(l.open, caller)
	}
}
