package kube

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

const (
	// worthAList is how many reads of one kind in one namespace are made as one list.
	worthAList = 3
	// A list of that kind may bring twice as many objects as are wanted, strays more, and fairSize for each wanted one.
	strays      = 8
	fairSize    = 64 * kdu.KiB
	maxListSize = 8 * kdu.MiB
	// unlistableTime is how long no list is tried after one that failed or brought more.
	unlistableTime = 10 * time.Minute
)

// Batch is a Reader for one look at a cluster. It sends each query once, and Concurrency of them at a
// time. What it returns is shared, and must not be changed. It is safe for concurrent use.
type Batch struct {
	client *Client
	slots  chan struct{}

	mu       sync.Mutex
	expected map[Query]int
	lists    map[Query]func() (List, error)
}

// NewBatch returns a batch that has asked nothing yet.
func (c *Client) NewBatch() *Batch {
	return &Batch{client: c, slots: make(chan struct{}, Concurrency), expected: map[Query]int{}, lists: map[Query]func() (List, error){}}
}

// Expect announces a Get, or a List by labels, before any is made. The API server spends more on a request
// than on an object, so several of one kind are answered from one list of their namespace. That is not
// done for Secrets, which are others' business, nor for custom kinds, where another's object may fail to convert.
func (b *Batch) Expect(resource Resource, namespace string) {
	if namespace != "" && resource != Secrets && scheme.Scheme.Recognizes(resource.GroupVersionKind) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.expected[Query{Resource: resource, Namespace: namespace}]++
	}
}

// Get implements Reader.
func (b *Batch) Get(ctx context.Context, ref Ref) (*Object, error) {
	all, whole := b.all(ctx, Query{Resource: ref.Resource, Namespace: ref.Namespace})
	if i := slices.IndexFunc(all, func(object *Object) bool { return object.GetName() == ref.Name }); i >= 0 {
		return all[i], nil
	}
	if whole {
		return nil, nil
	}
	defer b.takeSlot()()
	return b.client.Get(ctx, ref)
}

// List implements Reader.
func (b *Batch) List(ctx context.Context, q Query) (List, error) {
	if selector, err := labels.Parse(q.Labels); err == nil && q.Fields == "" {
		if all, whole := b.all(ctx, Query{Resource: q.Resource, Namespace: q.Namespace}); whole {
			return List{Objects: slices.DeleteFunc(slices.Clone(all), func(object *Object) bool { return !selector.Matches(labels.Set(object.GetLabels())) })}, nil
		}
	}
	return b.once(ctx, b.client, q)
}

// all returns a namespace's objects of a kind, if it is worth asking for them, and whether there are no more.
// A list that fails may do so for another's object, so the reads that take its place have the last word.
func (b *Batch) all(ctx context.Context, kind Query) (objects []*Object, whole bool) {
	b.mu.Lock()
	wanted := b.expected[kind]
	b.mu.Unlock()
	if since, known := b.client.unlistable.Get(kind); wanted < worthAList || known && time.Since(since) < unlistableTime {
		return nil, false
	}
	page := kind
	page.limit, page.size = 2*wanted+strays, min(kdu.Bytes(wanted)*fairSize, maxListSize)
	list, err := b.once(ctx, b.client.WithRetry(nil), page)
	if whole = err == nil && list.Whole.GetContinue() == ""; !whole && ctx.Err() == nil {
		b.client.unlistable.Put(kind, time.Now(), 0)
	}
	return list.Objects, whole
}

func (b *Batch) once(ctx context.Context, client *Client, q Query) (List, error) {
	b.mu.Lock()
	if b.lists[q] == nil {
		b.lists[q] = sync.OnceValues(func() (List, error) {
			defer b.takeSlot()()
			return client.List(ctx, q)
		})
	}
	list := b.lists[q]
	b.mu.Unlock()
	return list()
}

func (b *Batch) takeSlot() (give func()) {
	b.slots <- struct{}{}
	return func() { <-b.slots }
}
