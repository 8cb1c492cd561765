package replica

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
)

const ttl = 10 * time.Second

func heartbeatOf(id string, at time.Time) *recordv1.Replica {
	return &recordv1.Replica{Id: id, Tasks: []string{"task"}, HeartbeatTime: timestamppb.New(at), Ttl: durationpb.New(ttl)}
}

func TestServerIsDeadOnceItsHeartbeatHasStoodStillWhateverItsClockSays(t *testing.T) {
	s, now := NewSet(nil, ttl), time.Now()
	still, ancient := heartbeatOf("still", now.Add(time.Hour)), heartbeatOf("ancient", now.Add(-time.Hour))
	for elapsed := time.Duration(0); elapsed < 2*ttl; elapsed += s.HeartbeatInterval() {
		s.note([]*recordv1.Replica{still, ancient, heartbeatOf("slow clock", now.Add(elapsed-time.Hour))}, now.Add(elapsed))
		require.Equal(t, elapsed < ttl, s.IsRunning("still"), elapsed)
		require.Equal(t, elapsed > 0, s.IsRunning("slow clock"), elapsed)
		require.False(t, s.IsRunning("ancient"))
		require.False(t, s.IsRunning("unknown"))
	}
}

func TestOutageOfTheStoreKillsNobody(t *testing.T) {
	s, now := NewSet(nil, ttl), time.Now()
	records := []*recordv1.Replica{heartbeatOf("other", now)}
	s.note(records, now)
	s.note(records, now.Add(time.Minute))
	require.True(t, s.IsRunning("other"))
}

func TestEachKeyHasOneOwnerAndOnlyADeadServersKeysMove(t *testing.T) {
	// Only a shared store has more than one server, and the zero Store counts as one.
	sets := []*Set{NewSet(&store.Store{}, ttl, "task"), NewSet(&store.Store{}, ttl, "task"), NewSet(&store.Store{}, ttl, "task")}
	owners := func(running []*Set) map[string]string {
		var records []*recordv1.Replica
		for _, s := range running {
			records = append(records, heartbeatOf(s.ID(), time.Now()))
		}
		byKey := map[string]string{}
		for _, s := range running {
			s.note(records, time.Now().Add(-ttl/2))
			s.note(records, time.Now())
			for i := range 300 {
				if key := fmt.Sprint(i); s.Owns("task", key) {
					require.NotContains(t, byKey, key)
					byKey[key] = s.ID()
				}
			}
			require.False(t, s.Owns("other task", "1"))
		}
		require.Len(t, byKey, 300)
		return byKey
	}
	before, after := owners(sets), owners(sets[1:])
	moved := 0
	for key, owner := range before {
		require.Equal(t, owner == sets[0].ID(), after[key] != owner)
		if after[key] != owner {
			moved++
		}
	}
	require.InDelta(t, 100, moved, 50)
}
