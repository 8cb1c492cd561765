// Package wakeup lets one goroutine tell another that there is work, without waiting for it.
package wakeup

// Signal is a channel that holds at most one signal. Several signals that are sent before the next receive count as one.
type Signal chan struct{}

// New returns a channel that holds no signal.
func New() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}
