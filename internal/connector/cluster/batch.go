package cluster

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

const (
	// worthAList is how many reads of one kind in one namespace are made as one list.
	worthAList = 3
	// A list of that kind may bring twice as many objects as are wanted, strays more, and fairSize for each wanted one.
	strays   = 8
	fairSize = 64 * kdu.KiB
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
	all, whole, err := b.all(ctx, Query{Resource: ref.Resource, Namespace: ref.Namespace})
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", ref, err)
	}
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
		all, whole, err := b.all(ctx, Query{Resource: q.Resource, Namespace: q.Namespace})
		if whole || err != nil {
			return List{Objects: slices.DeleteFunc(slices.Clone(all), func(object *Object) bool { return !selector.Matches(labels.Set(object.GetLabels())) })}, err
		}
	}
	return b.once(ctx, q)
}

// all returns a namespace's objects of a kind, if it is worth asking for them, and whether there are no more.
// Where that has proved wasteful or is forbidden, the client does not try again.
func (b *Batch) all(ctx context.Context, kind Query) (objects []*Object, whole bool, err error) {
	b.mu.Lock()
	wanted := b.expected[kind]
	b.mu.Unlock()
	if _, known := b.client.unlistable.Get(kind); known || wanted < worthAList {
		return nil, false, nil
	}
	page := kind
	page.limit = 2*wanted + strays
	list, err := b.once(ctx, page)
	if err != nil && !IsRefusal(err) {
		return nil, false, err
	}
	if whole = err == nil && list.Whole.GetContinue() == ""; !whole || list.size > kdu.Bytes(wanted)*fairSize {
		b.client.unlistable.Put(kind, struct{}{}, 0)
	}
	return list.Objects, whole, nil
}

func (b *Batch) once(ctx context.Context, q Query) (List, error) {
	b.mu.Lock()
	if b.lists[q] == nil {
		b.lists[q] = sync.OnceValues(func() (List, error) {
			defer b.takeSlot()()
			return b.client.List(ctx, q)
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
