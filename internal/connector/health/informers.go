package health

import (
	"context"
	"sync"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// informerSet runs one kube.Informer for each query, from the first time that the query is read.
// It is not safe for concurrent use.
type informerSet struct {
	client *kube.Client
	// changed receives a value when any informer's content has changed.
	changed chan struct{}
	byQuery map[kube.Query]*runningInformer
	running sync.WaitGroup
}

type runningInformer struct {
	*kube.Informer
	stop context.CancelFunc
	// used is whether the informer was read since the last stopUnused.
	used bool
}

func newInformerSet(client *kube.Client) *informerSet {
	return &informerSet{client: client, changed: make(chan struct{}, 1), byQuery: map[kube.Query]*runningInformer{}}
}

// snapshot returns what is known of a query's objects. If the query has no informer yet, it starts one under ctx.
func (s *informerSet) snapshot(ctx context.Context, q kube.Query) kube.Snapshot {
	informer := s.byQuery[q]
	if informer == nil {
		runCtx, stop := context.WithCancel(ctx)
		informer = &runningInformer{Informer: s.client.NewInformer(q, s.notify), stop: stop}
		s.byQuery[q] = informer
		s.running.Go(func() { informer.Run(runCtx) })
	}
	informer.used = true
	return informer.Snapshot()
}

func (s *informerSet) notify() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// stopUnused stops the informers that were not read since its last call.
func (s *informerSet) stopUnused() {
	for q, informer := range s.byQuery {
		if !informer.used {
			informer.stop()
			delete(s.byQuery, q)
		}
		informer.used = false
	}
}

// close stops all informers, and waits for them.
func (s *informerSet) close() {
	for _, informer := range s.byQuery {
		informer.stop()
	}
	s.running.Wait()
}
