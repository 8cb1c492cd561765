package cluster

import (
	"context"
	"sync"
)

// Once is a Reader for one call, which sends each query only once. It is safe for concurrent use.
type Once struct {
	Reader

	mu    sync.Mutex
	lists map[Query]func() (List, error)
}

// NewOnce returns a reader that has asked nothing yet.
func NewOnce(reader Reader) *Once {
	return &Once{Reader: reader, lists: map[Query]func() (List, error){}}
}

// List implements Reader. The objects are shared, and must not be changed.
func (o *Once) List(ctx context.Context, q Query) (List, error) {
	o.mu.Lock()
	if o.lists[q] == nil {
		o.lists[q] = sync.OnceValues(func() (List, error) { return o.Reader.List(ctx, q) })
	}
	list := o.lists[q]
	o.mu.Unlock()
	return list()
}
