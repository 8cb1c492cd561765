package health

import (
	"context"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/wakeup"
)

// informerSet runs a kube.Informer for each query, or one for many, from the first time that a query is read.
// It is not safe for concurrent use.
type informerSet struct {
	client *kube.Client
	// changed receives a value when any informer's content has changed.
	changed wakeup.Signal
	byQuery map[kube.Query]*runningInformer
	running sync.WaitGroup
	merger  kube.Merger
	// unusable has the wide queries that have failed where narrow ones may not.
	unusable map[kube.Query]bool
}

type runningInformer struct {
	*kube.Informer
	stop context.CancelFunc
	// used is whether the informer was read since the last stopUnused.
	used bool
	// keepUntil spares a wide informer that is needed on and off, as that of the events is.
	keepUntil time.Time
}

func newInformerSet(client *kube.Client) *informerSet {
	return &informerSet{
		client: client, changed: wakeup.New(), byQuery: map[kube.Query]*runningInformer{}, unusable: map[kube.Query]bool{},
	}
}

// snapshot returns what is known of a query's objects. If the query has no informer yet, it starts one under ctx.
func (s *informerSet) snapshot(ctx context.Context, q kube.Query) kube.Snapshot {
	sources := s.merger.Sources(q)
	for _, wide := range sources[:len(sources)-1] {
		if s.unusable[wide] {
			continue
		}
		informer := s.informer(ctx, wide)
		snapshot := informer.SnapshotOf(q)
		if mayBeTooWide(snapshot) && q.MayAnswerAfter(snapshot.Err) {
			s.unusable[wide], informer.keepUntil = true, time.Time{}
			continue
		}
		informer.keepUntil = time.Now().Add(time.Minute)
		return snapshot
	}
	return s.informer(ctx, q).Snapshot()
}

// mayBeTooWide reports whether a list may have failed because of objects that nobody has asked for.
func mayBeTooWide(s kube.Snapshot) bool {
	return errors.Is(s.Err, kube.ErrTooLarge) || kdu.Is(s.Err, kdu.ClusterForbidden) || !s.Synced && apierrors.IsInternalError(s.Err)
}

func (s *informerSet) informer(ctx context.Context, q kube.Query) *runningInformer {
	informer := s.byQuery[q]
	if informer == nil {
		runCtx, stop := context.WithCancel(ctx)
		informer = &runningInformer{Informer: s.client.NewInformer(q, s.changed.Send), stop: stop}
		s.byQuery[q] = informer
		s.running.Go(func() { informer.Run(runCtx) })
	}
	informer.used = true
	return informer
}

// stopUnused stops the informers that were not read since its last call.
func (s *informerSet) stopUnused() {
	for q, informer := range s.byQuery {
		if !informer.used && time.Now().After(informer.keepUntil) {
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
