package quota

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// fill takes places until one is refused, and returns how many it got.
func fill(q *Queue, cluster kdu.ClusterID, admission Admission) (places int) {
	for q.Add(cluster, admission) {
		places++
	}
	return places
}

func TestFullQueueStillGivesEachRegisteredClusterItsGuarantee(t *testing.T) {
	for total, guaranteed := range map[int]int{2: 1, 32: 4, 4000: 16} {
		q := NewQueue(Quota{Total: total, PerCluster: total})
		require.Equal(t, total, fill(q, "dead", WithGuarantee))
		require.Zero(t, fill(q, "unregistered", WithinTotal))
		require.Equal(t, guaranteed, fill(q, "healthy", WithGuarantee))
		q.Remove("healthy")
		require.Equal(t, 1, fill(q, "healthy", WithGuarantee))
	}
}

func TestOnlyWorkAdmittedEarlierExceedsAClustersLimit(t *testing.T) {
	q := NewQueue(Quota{Total: 100, PerCluster: 2})
	require.Equal(t, 2, fill(q, "edge", WithGuarantee))
	require.True(t, q.Add("edge", Always))
	require.Equal(t, 3, q.Load("edge"))
	for range 3 {
		q.Remove("edge")
	}
	require.Empty(t, q.held)
}
