package sandbox

import (
	"net/http"
	"sync/atomic"
)

// Outage makes a proxy hold requests until their senders give up. The zero value holds none.
type Outage struct {
	// Reads and Writes are whether those requests are held.
	Reads, Writes atomic.Bool
	// Held is the number of requests that are being held.
	Held atomic.Int64
}

// Wrap is the handler for Cluster.NewProxy.
func (o *Outage) Wrap(forward http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if isRead := req.Method == http.MethodGet; isRead && o.Reads.Load() || !isRead && o.Writes.Load() {
			o.Held.Add(1)
			defer o.Held.Add(-1)
			<-req.Context().Done()
			return
		}
		forward.ServeHTTP(w, req)
	})
}
