package release

import (
	"context"
	"fmt"
	"hash/maphash"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// This file has what a server remembers from one check of a release to the next. Checks visit every instance in turn, so they
// would push all that callers use out of the other caches, and still miss.

const (
	packedHistoryBytes  = 64 * kdu.MiB
	matchingObjectBytes = 16 * kdu.MiB
)

// CachedForCheck is Cached for a check. It runs discovery if the client has no APIs yet.
func (c Cluster) CachedForCheck(ctx context.Context, target kdu.Target) (*State, error) {
	if s := c.Cached(target); s != nil {
		if !c.hasPacked(s) {
			s.KeepForChecks()
		}
		return s, nil
	}
	kept, ok := c.Cache.packed.Get(target)
	if !ok {
		return nil, nil
	}
	cached, err := kept.history.Unpack()
	if err != nil {
		return nil, err
	}
	s := c.NewState(target)
	s.Storage, s.APIs = cached.History(c.Client, target.Namespace, target.Name), c.Client.CachedAPIs()
	if s.APIs == nil {
		return s, s.Discover(ctx)
	}
	return s, nil
}

// packedHistory is a release's history, with the version of its newest release Secret.
type packedHistory struct {
	version string
	history storage.PackedHistory
}

func (c Cluster) hasPacked(s *State) bool {
	kept, ok := c.Cache.packed.Get(s.Target)
	return ok && kept.version == s.Storage.Newest().Version()
}

// KeepForChecks is AddToCache for a check.
func (s *State) KeepForChecks() {
	// A history that cannot be decoded is not kept, so the next check reports its error.
	cached, err := s.Storage.ForCache()
	if err != nil {
		return
	}
	if packed, err := cached.Pack(); err == nil {
		s.Cache.packed.Put(s.Target, packedHistory{s.Storage.Newest().Version(), packed}, kdu.Bytes(len(packed)))
	}
}

// ObjectVersion identifies one state of a live object, together with what a revision wants of that object.
type ObjectVersion uint64

// ObjectVersions is a set of versions.
type ObjectVersions map[ObjectVersion]bool

var versionSeed = maphash.MakeSeed()

// VersionOf returns a live object's version. desiredReplicas is the count that the object is compared with.
func VersionOf(revision *storage.Revision, live *kube.Object, desiredReplicas int64) ObjectVersion {
	return ObjectVersion(maphash.String(versionSeed, fmt.Sprintln(revision.Version(), live.GetUID(), live.GetResourceVersion(), desiredReplicas)))
}

// MatchingObjects returns the versions that SetMatchingObjects was last given. The set is shared, and must not be changed.
func (s *State) MatchingObjects() ObjectVersions {
	versions, _ := s.Cache.matching.Get(s.Target)
	return versions
}

// SetMatchingObjects remembers the versions of the objects that have no drift.
func (s *State) SetMatchingObjects(versions ObjectVersions) {
	const bytesPerEntry = 32
	s.Cache.matching.Put(s.Target, versions, kdu.Bytes(bytesPerEntry*len(versions)))
}
