package health

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Lister provides a Finder that lists each query once. It is not safe for concurrent use.
type Lister struct {
	Reader kube.Reader
	// Forbidden is the first error of a list that was forbidden.
	Forbidden error
	// Err is the first other error. After it, the Finder sends no more lists.
	Err error

	results map[kube.Query][]*kube.Object
}

// Finder returns a Finder that lists under ctx. Check Err after using it.
func (l *Lister) Finder(ctx context.Context) Finder {
	l.results = map[kube.Query][]*kube.Object{}
	return func(q kube.Query) []*kube.Object {
		if objects, listed := l.results[q]; listed || l.Err != nil {
			return objects
		}
		list, err := l.Reader.List(ctx, q)
		if !kdu.Is(err, kdu.ClusterForbidden) {
			l.Err = err
		} else if l.Forbidden == nil {
			l.Forbidden = err
		}
		l.results[q] = list.Objects
		return list.Objects
	}
}
