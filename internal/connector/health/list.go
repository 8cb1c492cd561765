package health

import (
	"cmp"
	"context"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Lister is a Finder that asks the cluster, once for each query. It serves one goroutine.
type Lister struct {
	Reader kube.Reader
	// Err is the first fault, other than being forbidden to see something, and Forbidden the first of those.
	Err, Forbidden error

	found map[kube.Query][]*kube.Object
}

// Finder returns the Finder that lists under ctx.
func (l *Lister) Finder(ctx context.Context) Finder {
	l.found = map[kube.Query][]*kube.Object{}
	return func(q kube.Query) []*kube.Object {
		if _, asked := l.found[q]; !asked && l.Err == nil {
			objects, err := l.Reader.List(ctx, q)
			if kdu.Is(err, kdu.ClusterForbidden) {
				l.Forbidden = cmp.Or(l.Forbidden, err)
			} else {
				l.Err = err
			}
			l.found[q] = objects.Objects
		}
		return l.found[q]
	}
}
