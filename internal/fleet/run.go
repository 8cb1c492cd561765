package fleet

import (
	"context"
	"slices"
	"time"
)

// listInterval is how often a server looks for fleets that other servers have created, or have left.
const listInterval = 500 * time.Millisecond

// running is a controller's goroutine.
type running struct {
	controller *controller
	stop       context.CancelFunc
	done       chan struct{}
}

// Run keeps a controller running for each fleet that this server owns, until ctx ends. It returns once they have stopped.
func (s *Service) Run(ctx context.Context) error {
	controllers := map[string]running{}
	stop := func(name string) {
		controllers[name].stop()
		<-controllers[name].done
		delete(controllers, name)
	}
	for ctx.Err() == nil {
		names, err := s.Store.FleetNames(ctx)
		// While the store is down the controllers go on, and keep the outcomes of their operations.
		if err == nil {
			names = slices.DeleteFunc(names, func(name string) bool { return !s.Replicas.Owns(Task, name) })
			for name := range controllers {
				if !slices.Contains(names, name) {
					stop(name)
				}
			}
			for _, name := range names {
				if _, isRunning := controllers[name]; !isRunning {
					controllers[name] = s.startController(ctx, name)
				}
			}
		}
		select {
		case <-s.commanded:
			for _, r := range controllers {
				r.controller.wake.Send()
			}
		case <-time.After(listInterval):
		case <-ctx.Done():
		}
	}
	for name := range controllers {
		stop(name)
	}
	return nil
}

func (s *Service) startController(ctx context.Context, name string) running {
	ctx, stop := context.WithCancel(ctx)
	r := running{controller: newController(s, name), stop: stop, done: make(chan struct{})}
	go func() {
		defer close(r.done)
		r.controller.run(ctx)
	}()
	return r
}
