package fsync

import (
	"context"
	"strings"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

func chartPath(digest kdu.Digest) string {
	return ownDirectory + "/charts/" + strings.Replace(string(digest), ":", "/", 1) + ".tgz"
}

// PutChart stores a chart archive under its digest, unless the archive is already stored, and returns the digest.
func (s *Store) PutChart(ctx context.Context, archive []byte) (kdu.Digest, error) {
	digest := kdu.DigestOf(archive)
	name := chartPath(digest)
	return digest, unavailable("write", name, s.writeChartOnce(ctx, name, archive))
}

func (s *Store) writeChartOnce(ctx context.Context, name string, archive []byte) error {
	if exists, err := s.backend.exists(ctx, name); err != nil || exists {
		return err
	}
	if err := s.chartWriteLock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.chartWriteLock.Release(1)
	// Another call may have written the chart while this call waited for the lock.
	if exists, err := s.backend.exists(ctx, name); err != nil || exists {
		return err
	}
	return s.backend.write(ctx, name, s.keys.Seal(archive, name))
}

// Chart returns a stored archive. It returns ChartNotKept if the archive is missing or does not match its digest.
func (s *Store) Chart(ctx context.Context, digest kdu.Digest) ([]byte, error) {
	name := chartPath(digest)
	archive, found, err := s.readSealed(ctx, name)
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, kdu.Errorf(kdu.ChartNotKept, "the chart archive %s is not in the file store: send the chart again", name)
	}
	if kdu.DigestOf(archive) != digest {
		return nil, kdu.Errorf(kdu.ChartNotKept,
			"the chart archive %s in the file store is damaged: delete that file, and send the chart again", name)
	}
	return archive, nil
}
