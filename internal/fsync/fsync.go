// Package fsync is the file store, which holds kubeconfigs, chart archives and OSM's VNF packages. kdumgr's servers
// share it with each other and with OSM. It is a directory or MongoDB GridFS. docs/server.md describes its layout.
package fsync

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"math"
	"path"

	"golang.org/x/sync/semaphore"

	"github.com/kdumgr/kdumgr/internal/disk"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/seal"
)

// ownDirectory holds kdumgr's own files. They cannot go into a cluster's directory, because OSM deletes files there
// that it does not know.
const ownDirectory = "kdumgr"

// Store reads and writes the shared files. It is safe for concurrent use.
type Store struct {
	backend backend
	keys    seal.Keys
	// shareKubeconfigs is whether kubeconfigs are also written unencrypted to OSM's path when there is a key.
	shareKubeconfigs bool
	// chartWriteLocks let one call at a time write a new chart, because many calls often send the same chart at once. A chart's name
	// chooses its lock.
	chartWriteLocks [256]*semaphore.Weighted
	// sealingLarge lets one large archive at a time be in memory for sealing.
	sealingLarge *semaphore.Weighted
	spooled      *semaphore.Weighted
}

func newStore(b backend) *Store {
	s := &Store{backend: b, sealingLarge: semaphore.NewWeighted(1), spooled: semaphore.NewWeighted(maxSpooled)}
	for i := range s.chartWriteLocks {
		s.chartWriteLocks[i] = semaphore.NewWeighted(1)
	}
	return s
}

// CheckRoom returns StoreUnavailable if the file store's disk is full.
func (s *Store) CheckRoom() error { return unavailable("write", "anything", s.backend.checkRoom()) }

// UseKeys makes the store encrypt what it writes from now on, if keys has a key. With shareKubeconfigs, an unencrypted
// copy of each kubeconfig is still written for OSM.
func (s *Store) UseKeys(keys seal.Keys, shareKubeconfigs bool) {
	s.keys, s.shareKubeconfigs = keys, shareKubeconfigs
}

// Close closes the directory. It leaves a MongoDB client connected.
func (s *Store) Close() error { return s.backend.close() }

// ClusterFile returns a file from a cluster's directory, and whether the file exists.
func (s *Store) ClusterFile(ctx context.Context, id kdu.ClusterID, name string) (content []byte, found bool, err error) {
	if !fs.ValidPath(name) {
		return nil, false, nil
	}
	return s.read(ctx, string(id)+"/"+name)
}

// read returns a file's content as it is stored.
func (s *Store) read(ctx context.Context, name string) (content []byte, found bool, err error) {
	content, err = s.backend.read(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, nil
	}
	if err != nil {
		return nil, false, unavailable("read", name, err)
	}
	return content, true, nil
}

func (s *Store) write(ctx context.Context, name string, content []byte) error {
	return unavailable("write", name, s.backend.write(ctx, name, bytes.NewReader(content)))
}

// readSealed returns one of kdumgr's own files, decrypted if it is encrypted.
func (s *Store) readSealed(ctx context.Context, name string) (content []byte, found bool, err error) {
	stored, found, err := s.read(ctx, name)
	if err != nil || !found {
		return nil, false, err
	}
	content, err = s.keys.Open(stored, name)
	return content, true, err
}

// writeSealed writes one of kdumgr's own files, encrypted if there is a key.
func (s *Store) writeSealed(ctx context.Context, name string, content []byte) error {
	return s.write(ctx, name, s.keys.Seal(content, name))
}

// Reseal encrypts all of kdumgr's own files with the current key.
func (s *Store) Reseal(ctx context.Context) error {
	nodes, err := s.backend.walk(ctx, ownDirectory, math.MaxInt)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return unavailable("read", ownDirectory, err)
	}
	for _, n := range nodes {
		// Any other file is a temporary file that a crashed server left behind.
		isChartOrKubeconfig := path.Ext(n.name) == ".tgz" || path.Base(n.name) == sealedKubeconfigFile
		if n.kind != typeFile || !isChartOrKubeconfig {
			continue
		}
		if err := s.resealFile(ctx, n.name); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) resealFile(ctx context.Context, name string) error {
	stored, found, err := s.read(ctx, name)
	if err != nil {
		return err
	}
	if !found || seal.KeyOf(stored) == s.keys.Current() {
		return nil
	}
	content, err := s.keys.Open(stored, name)
	if err != nil {
		return err
	}
	return s.writeSealed(ctx, name, content)
}

// unavailable wraps a backend's error as StoreUnavailable. It returns nil for nil.
func unavailable(verb, name string, err error) error {
	if err == nil {
		return nil
	}
	if own, ok := errors.AsType[*kdu.Error](err); ok {
		// The source of a write has failed.
		return own
	}
	if disk.IsFull(err) {
		failure := kdu.Errorf(kdu.StoreUnavailable, "cannot %s %s in the file store, because its disk is full: %v", verb, name, err)
		failure.Lasting = true
		return failure
	}
	return kdu.Errorf(kdu.StoreUnavailable, "cannot %s %s in the file store: %v", verb, name, err)
}
