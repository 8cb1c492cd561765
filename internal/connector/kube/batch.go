package kube

import (
	"context"
	"sync"
	"time"
)

// MergingReader is a Reader that can answer many reads from one request, if it is told of them first.
type MergingReader interface {
	Reader
	Expect(...Query)
}

// Batch is a MergingReader for a set of reads that belong together, such as those of one Status call. It sends each list
// only once, and at most Concurrency requests at a time. The objects that it returns are shared, and must not be
// changed. It is safe for concurrent use.
type Batch struct {
	client    *Client
	semaphore chan struct{}

	mu     sync.Mutex
	merger Merger
	lists  map[Query]func() (*index, error)
}

// NewBatch returns an empty batch.
func (c *Client) NewBatch() *Batch {
	return &Batch{client: c, semaphore: make(chan struct{}, Concurrency), lists: map[Query]func() (*index, error){}}
}

// Expect announces reads. For a Get, the query is that of its Ref.
func (b *Batch) Expect(queries ...Query) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.merger.Expect(queries...)
}

// Get implements Reader.
func (b *Batch) Get(ctx context.Context, ref Ref) (*Object, error) {
	if b.isExpected(ref.Query()) {
		objects, answered, _ := b.fromWideList(ctx, ref.Query())
		if answered && len(objects) == 0 {
			return nil, nil
		}
		if answered {
			return objects[0], nil
		}
	}
	release := b.acquire()
	defer release()
	return b.client.Get(ctx, ref)
}

func (b *Batch) isExpected(q Query) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, merged := b.merger.wide[q]
	return merged
}

// List implements Reader.
func (b *Batch) List(ctx context.Context, q Query) (List, error) {
	if objects, answered, err := b.fromWideList(ctx, q); answered {
		return List{Objects: objects}, err
	}
	own, err := b.listOnce(ctx, b.client, q)
	return List{Objects: own.objects}, err
}

// fromWideList answers a query from a wider one if it can. It passes on only an error that the query itself would get too,
// because the cause of any other may be an unrelated object.
func (b *Batch) fromWideList(ctx context.Context, q Query) (objects []*Object, answered bool, _ error) {
	b.mu.Lock()
	sources := b.merger.Sources(q)
	b.mu.Unlock()
	// Retrying a list that keeps failing would delay every batch, and the query itself has its own retries.
	singleAttempt := b.client.GivingUp(func(error, time.Duration) bool { return true })
	for _, wide := range sources[:len(sources)-1] {
		listed, err := b.listOnce(ctx, singleAttempt, wide)
		if err == nil || !q.MayAnswerAfter(err) {
			return listed.find(q), true, err
		}
	}
	return nil, false, nil
}

// listOnce sends a query the first time that it is asked for, and gives later callers the same result.
func (b *Batch) listOnce(ctx context.Context, client *Client, q Query) (*index, error) {
	b.mu.Lock()
	if b.lists[q] == nil {
		b.lists[q] = sync.OnceValues(func() (*index, error) {
			release := b.acquire()
			defer release()
			list, err := client.listWhole(ctx, q)
			return newIndex(list.Objects), err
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
