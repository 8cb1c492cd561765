package fsync

import (
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"strings"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/memory"
)

func chartPath(digest kdu.Digest) string {
	return ownDirectory + "/charts/" + strings.Replace(string(digest), ":", "/", 1) + ".tgz"
}

// PutChart stores a chart archive under its digest, unless the archive is already stored.
func (s *Store) PutChart(ctx context.Context, archive *kdu.Blob) error {
	name := chartPath(archive.Digest)
	if stored, err := exists(ctx, s.backend, name); err != nil || stored {
		return unavailable("write", name, err)
	}
	lock := s.chartWriteLocks[crc32.ChecksumIEEE([]byte(name))%uint32(len(s.chartWriteLocks))]
	if err := lock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer lock.Release(1)
	// Another call may have written the chart while this call waited for the lock.
	if stored, err := exists(ctx, s.backend, name); err != nil || stored {
		return unavailable("write", name, err)
	}
	if s.keys.Current() != "" {
		return s.sealChart(ctx, name, archive)
	}
	content, err := archive.Open(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	return unavailable("write", name, s.backend.write(ctx, name, content))
}

// sealChart needs the whole archive in memory, because a file is sealed in one piece.
func (s *Store) sealChart(ctx context.Context, name string, archive *kdu.Blob) error {
	if archive.Size > memory.Small {
		if err := s.sealingLarge.Acquire(ctx, 1); err != nil {
			return err
		}
		defer s.sealingLarge.Release(1)
	}
	content, err := archive.ReadAll(ctx)
	if err != nil {
		return err
	}
	return s.writeSealed(ctx, name, content)
}

// RemoveChart removes an archive, if it is stored.
func (s *Store) RemoveChart(ctx context.Context, digest kdu.Digest) error {
	name := chartPath(digest)
	if err := s.backend.remove(ctx, name); !errors.Is(err, fs.ErrNotExist) {
		return unavailable("remove", name, err)
	}
	return nil
}

// Chart returns a stored archive without reading it. The error, now or while the archive is read, is ChartNotKept if the archive is
// missing or does not match its digest.
func (s *Store) Chart(ctx context.Context, digest kdu.Digest) (*kdu.Blob, error) {
	name := chartPath(digest)
	file, err := s.backend.find(ctx, name)
	if err != nil {
		return nil, chartError(name, err)
	}
	size := kdu.Bytes(file.size)
	damaged := kdu.Errorf(kdu.ChartNotKept, "the chart archive %s in the file store is damaged: delete that file, and send the chart again", name)
	return &kdu.Blob{Digest: digest, Size: size, Open: func(ctx context.Context) (io.ReadCloser, error) {
		content, err := s.openChart(ctx, name, size)
		if err != nil {
			return nil, err
		}
		return newVerifyingReader(storeReader{content, name}, content, digest, damaged), nil
	}}, nil
}

// openChart streams a large archive, unless it may be sealed.
func (s *Store) openChart(ctx context.Context, name string, size kdu.Bytes) (io.ReadCloser, error) {
	if size <= memory.Small || s.keys.Current() != "" {
		stored, err := s.backend.read(ctx, name)
		if err != nil {
			return nil, chartError(name, err)
		}
		content, err := s.keys.Open(stored, name)
		return io.NopCloser(bytes.NewReader(content)), err
	}
	file, err := s.backend.find(ctx, name)
	if err != nil {
		return nil, chartError(name, err)
	}
	if file.kind != typeFile {
		return nil, chartError(name, errors.New("it is not a file"))
	}
	content, err := file.open(ctx)
	if err != nil {
		return nil, chartError(name, err)
	}
	return content, nil
}

func chartError(name string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return kdu.Errorf(kdu.ChartNotKept, "the chart archive %s is not in the file store: send the chart again", name)
	}
	return unavailable("read", name, err)
}
