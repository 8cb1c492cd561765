package quota

import (
	"sync"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// maxGuaranteed is the most places that a Queue guarantees each cluster.
const maxGuaranteed = 16

// Queue counts unfinished work against a Quota. It is safe for concurrent use.
//
// Nobody can tell in time which clusters are dead, so other clusters' work must never keep a cluster from having some of its
// own. Each cluster is therefore guaranteed a few places beyond the total: an eighth of the total, from 1 to maxGuaranteed.
type Queue struct {
	quota Quota

	mu    sync.Mutex
	total int
	held  map[kdu.ClusterID]int
}

// NewQueue returns an empty queue.
func NewQueue(quota Quota) *Queue { return &Queue{quota: quota, held: map[kdu.ClusterID]int{}} }

// Admission says which limits apply to a new place in a Queue.
type Admission int

const (
	// WithinTotal is for a cluster that is not registered yet, since a caller can name any number of those.
	WithinTotal Admission = iota
	// WithGuarantee also admits work that is within its cluster's guarantee.
	WithGuarantee
	// Always is for work that was admitted earlier.
	Always
)

// Add takes a place if the limits allow it, and reports whether it did.
func (q *Queue) Add(cluster kdu.ClusterID, admission Admission) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	held := q.held[cluster]
	guaranteed := admission == WithGuarantee && held < min(max(q.quota.Total/8, 1), maxGuaranteed)
	fits := held < q.quota.PerCluster && (q.total < q.quota.Total || guaranteed)
	if !fits && admission != Always {
		return false
	}
	q.held[cluster]++
	q.total++
	return true
}

// Remove gives a place back.
func (q *Queue) Remove(cluster kdu.ClusterID) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.total--
	if q.held[cluster]--; q.held[cluster] == 0 {
		delete(q.held, cluster)
	}
}

// Load returns how many places a cluster has.
func (q *Queue) Load(cluster kdu.ClusterID) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.held[cluster]
}
