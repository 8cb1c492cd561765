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
	// minReadsForList is how many reads of one kind in one namespace are replaced by one list.
	minReadsForList = 3
	// A list also returns the objects of other releases, so its size is limited.
	maxListItems = 500
	maxListBytes = 8 * kdu.MiB
)

// Batch is a Reader for a set of reads that belong together, such as those of one Status call. It sends each list
// only once, and at most Concurrency requests at a time. The objects that it returns are shared, and must not be
// changed. It is safe for concurrent use.
type Batch struct {
	client    *Client
	semaphore chan struct{}

	mu sync.Mutex
	// expected counts the calls of Expect for each kind and namespace.
	expected map[Query]int
	lists    map[Query]func() (List, error)
}

// NewBatch returns an empty batch.
func (c *Client) NewBatch() *Batch {
	return &Batch{
		client: c, semaphore: make(chan struct{}, Concurrency), expected: map[Query]int{}, lists: map[Query]func() (List, error){},
	}
}

// Expect announces one Get, or one List by labels. Call it for all reads before making the first.
//
// A request costs the API server more than an object does, so several reads of one kind are answered from one list of
// their namespace. Secrets are never listed, so as not to fetch those of other releases. Nor are custom resources,
// because one unrelated object that fails to convert would fail the list.
func (b *Batch) Expect(resource Resource, namespace string) {
	if namespace != "" && resource != Secrets && scheme.Scheme.Recognizes(resource.GroupVersionKind) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.expected[Query{Resource: resource, Namespace: namespace}]++
	}
}

// Get implements Reader.
func (b *Batch) Get(ctx context.Context, ref Ref) (*Object, error) {
	listed, complete := b.listNamespace(ctx, ref.Resource, ref.Namespace)
	if i := slices.IndexFunc(listed, func(object *Object) bool { return object.GetName() == ref.Name }); i >= 0 {
		return listed[i], nil
	}
	if complete {
		return nil, nil
	}
	release := b.acquire()
	defer release()
	return b.client.Get(ctx, ref)
}

// List implements Reader.
func (b *Batch) List(ctx context.Context, q Query) (List, error) {
	selector, err := labels.Parse(q.Labels)
	if err != nil || q.Fields != "" {
		return b.listOnce(ctx, b.client, q)
	}
	listed, complete := b.listNamespace(ctx, q.Resource, q.Namespace)
	if !complete {
		return b.listOnce(ctx, b.client, q)
	}
	unselected := func(object *Object) bool { return !selector.Matches(labels.Set(object.GetLabels())) }
	return List{Objects: slices.DeleteFunc(slices.Clone(listed), unselected)}, nil
}

// listNamespace returns a namespace's objects of one kind, if enough reads are expected, and whether it got them all.
// It reports no error, since an unrelated object may be the cause. The caller falls back to its own request.
func (b *Batch) listNamespace(ctx context.Context, resource Resource, namespace string) (objects []*Object, complete bool) {
	all := Query{Resource: resource, Namespace: namespace}
	b.mu.Lock()
	expected := b.expected[all]
	b.mu.Unlock()
	if expected < minReadsForList {
		return nil, false
	}
	all.maxItems, all.maxBytes = maxListItems, maxListBytes
	// Retrying a list that keeps failing would delay every batch, and the fallback has its own retries.
	singleAttempt := b.client.WithRetry(nil).GivingUp(func(error, time.Duration) bool { return true })
	list, err := b.listOnce(ctx, singleAttempt, all)
	return list.Objects, err == nil && list.Raw.GetContinue() == ""
}

// listOnce sends a query the first time that it is asked for, and gives later callers the same result.
func (b *Batch) listOnce(ctx context.Context, client *Client, q Query) (List, error) {
	b.mu.Lock()
	if b.lists[q] == nil {
		b.lists[q] = sync.OnceValues(func() (List, error) {
			release := b.acquire()
			defer release()
			return client.List(ctx, q)
		})
	}
	list := b.lists[q]
	b.mu.Unlock()
	return list()
}

func (b *Batch) acquire() (release func()) {
	b.semaphore <- struct{}{}
	return func() { <-b.semaphore }
}
