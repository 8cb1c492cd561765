package health

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/connector/cluster"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Lister is a Finder that asks the cluster, once for each query. It serves one goroutine.
type Lister struct {
	Client *cluster.Client
	// Err is the first fault, other than being forbidden to see something.
	Err error

	found map[cluster.Query][]*cluster.Object
}

// Finder returns the Finder that lists under ctx.
func (l *Lister) Finder(ctx context.Context) Finder {
	l.found = map[cluster.Query][]*cluster.Object{}
	return func(q cluster.Query) []*cluster.Object {
		if _, asked := l.found[q]; !asked && l.Err == nil {
			objects, err := l.Client.List(ctx, q)
			if err != nil && !kdu.Is(err, kdu.ClusterForbidden) {
				l.Err = err
			}
			l.found[q] = objects.Objects
		}
		return l.found[q]
	}
}
