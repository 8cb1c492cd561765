package health

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// mirrors keeps a copy of what each query selects, by watch, from the first time that it is asked for.
type mirrors struct {
	client *kube.Client
	// changed has a signal when any copy has changed.
	changed  chan struct{}
	byQuery  map[kube.Query]*mirror
	watching sync.WaitGroup
}

func newMirrors(client *kube.Client) *mirrors {
	return &mirrors{client: client, changed: make(chan struct{}, 1), byQuery: map[kube.Query]*mirror{}}
}

func (ms *mirrors) get(ctx context.Context, q kube.Query) view {
	m := ms.byQuery[q]
	if m == nil {
		watchCtx, stop := context.WithCancel(ctx)
		m = &mirror{changed: ms.changed, stop: stop}
		ms.byQuery[q] = m
		ms.watching.Go(func() { ms.client.ListAndWatch(watchCtx, q, m) })
	}
	m.wanted = true
	return m.view()
}

// sweep stops the mirrors that were not asked for since the last sweep.
func (ms *mirrors) sweep() {
	for q, m := range ms.byQuery {
		if !m.wanted {
			m.stop()
			delete(ms.byQuery, q)
		}
		m.wanted = false
	}
}

func (ms *mirrors) close() {
	for _, m := range ms.byQuery {
		m.stop()
	}
	ms.watching.Wait()
}

// view is a mirror at one moment.
type view struct {
	// listed is false until the first list has come.
	listed  bool
	objects []*kube.Object
	// deleted is the last state of the object that was deleted last.
	deleted *kube.Object
	// err is why the copy may be out of date.
	err error
}

type mirror struct {
	changed chan<- struct{}
	stop    context.CancelFunc
	wanted  bool

	mu      sync.Mutex
	objects map[string]*kube.Object
	deleted *kube.Object
	err     error
}

func (m *mirror) view() view {
	m.mu.Lock()
	defer m.mu.Unlock()
	objects := slices.SortedFunc(maps.Values(m.objects), func(a, b *kube.Object) int { return strings.Compare(a.GetName(), b.GetName()) })
	return view{listed: m.objects != nil, objects: objects, deleted: m.deleted, err: m.err}
}

func (m *mirror) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	select {
	case m.changed <- struct{}{}:
	default:
	}
}

func (m *mirror) Listed(objects []*kube.Object) {
	m.update(func() {
		m.objects, m.err = make(map[string]*kube.Object, len(objects)), nil
		for _, object := range objects {
			m.objects[object.GetName()] = object
		}
	})
}

func (m *mirror) Changed(object *kube.Object, gone bool) {
	m.update(func() {
		m.objects[object.GetName()] = object
		if gone {
			delete(m.objects, object.GetName())
			m.deleted = object
		}
	})
}

func (m *mirror) Failed(err error) { m.update(func() { m.err = err }) }
