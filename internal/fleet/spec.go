package fleet

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// specCacheBytes holds the specs of a few hundred revisions of the usual size. There is one such cache with values, and one without.
const specCacheBytes = 32 * kdu.MiB

// specKeys identifies a revision's spec.
type specKeys struct{ spec, content string }

func keysOf(revision *recordv1.FleetRevision) specKeys {
	return specKeys{revision.GetSpecKey(), revision.GetContentKey()}
}

// keysOfNumber returns the keys of a kept revision. It falls back to the newest, which serves for a change that needs no values.
func keysOfNumber(record *recordv1.Fleet, number int32) (keys specKeys) {
	for _, revision := range record.GetRevisions() {
		if keys = keysOf(revision); revision.GetRevision().GetRevision() == number {
			break
		}
	}
	return keys
}

// specsOf returns the spec of each of a fleet's revisions, without values. Every decision needs them all.
func (s *Service) specsOf(ctx context.Context, record *recordv1.Fleet) (map[int32]*rollout.Spec, error) {
	specs := map[int32]*rollout.Spec{}
	for _, revision := range record.GetRevisions() {
		spec, cached := s.specsWithoutValues.Get(keysOf(revision))
		if !cached {
			whole, err := s.loadSpec(ctx, keysOf(revision))
			if err != nil {
				return nil, err
			}
			spec = whole.WithoutValues()
			s.specsWithoutValues.Put(keysOf(revision), spec, sizeOf(spec))
		}
		specs[revision.GetRevision().GetRevision()] = spec
	}
	return specs, nil
}

// sizeOf estimates the memory that a spec takes.
func sizeOf(spec *rollout.Spec) kdu.Bytes { return kdu.Bytes(2 * proto.Size(spec.Request)) }

// loadSpec returns a spec with its values.
func (s *Service) loadSpec(ctx context.Context, keys specKeys) (*rollout.Spec, error) {
	if spec, cached := s.specs.Get(keys); cached {
		return spec, nil
	}
	stored, err := s.Store.FleetSpec(ctx, keys.spec)
	if err != nil {
		return nil, err
	}
	req := stored.GetRequest()
	if keys.content != keys.spec {
		earlier, err := s.Store.FleetSpec(ctx, keys.content)
		if err != nil {
			return nil, err
		}
		req = rollout.WithContentOf(req, earlier.GetRequest())
	}
	spec, err := rollout.Compile(req)
	if err != nil {
		return nil, err
	}
	s.specs.Put(keys, spec, sizeOf(spec))
	return spec, nil
}
