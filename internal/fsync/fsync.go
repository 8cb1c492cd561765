// Package fsync is the file store that replicas share with each other and with OSM: a directory,
// or MongoDB GridFS. docs/server.md describes its layout.
package fsync

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"path"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lru"
	"github.com/kdumgr/kdumgr/internal/seal"
)

const (
	// fileMode suits every file here: kubeconfigs are secret, and charts may be.
	fileMode = 0o600
	// ownDirectory has kdumgr's files, because OSM deletes what it does not know in a cluster's directory.
	ownDirectory = "kdumgr"
	maxLinks     = 8
	maxPathBytes = 4096
)

// entryType is the kind of a name, in the words of OSM's metadata.type.
type entryType string

const (
	typeFile entryType = "file"
	typeDir  entryType = "dir"
	typeLink entryType = "sym"
)

// Store reads and writes the shared files. It is safe for concurrent use.
type Store struct {
	tree tree
	keys seal.Keys
	// share is whether kubeconfigs go to OSM's path even though there is a key.
	share bool
	// adding admits one new chart at a time, as many calls bring the same one at once.
	adding *semaphore.Weighted
	// brought has the archives that were put last.
	brought *lru.Cache[kdu.Digest, []byte]
}

func newStore(t tree) *Store {
	return &Store{tree: t, adding: semaphore.NewWeighted(1), brought: lru.New[kdu.Digest, []byte](4 * kdu.MiB)}
}

// UseKeys seals what is written from now on, if there is a key. With share, OSM still gets its plain kubeconfigs.
func (s *Store) UseKeys(keys seal.Keys, share bool) { s.keys, s.share = keys, share }

// tree is what a directory and GridFS each provide. Names are valid for io/fs. Links are followed
// as long as they stay inside the tree.
type tree interface {
	// read returns fs.ErrNotExist if there is no such file.
	read(ctx context.Context, name string) ([]byte, error)
	// write replaces a file in one step: a reader gets the old content or the new.
	write(ctx context.Context, name string, content []byte) error
	// remove deletes a file, or a directory that is empty.
	remove(ctx context.Context, name string) error
	exists(ctx context.Context, name string) (bool, error)
	// stat follows no link that is the name's last part. It returns fs.ErrNotExist if there is nothing.
	stat(ctx context.Context, name string) (node, error)
	// walk returns what lies below a directory, at any depth, and stops once it has so many. It follows no link.
	walk(ctx context.Context, directory string, most int) ([]node, error)
	close() error
}

// Close releases what the store opened.
func (s *Store) Close() error { return s.tree.close() }

func chartName(digest kdu.Digest) string {
	return ownDirectory + "/charts/" + strings.Replace(string(digest), ":", "/", 1) + ".tgz"
}

// ClusterFile returns a file from a cluster's directory, if it is there.
func (s *Store) ClusterFile(ctx context.Context, id kdu.ClusterID, name string) (content []byte, found bool, err error) {
	if !fs.ValidPath(name) {
		return nil, false, nil
	}
	return s.read(ctx, string(id)+"/"+name)
}

// PutChart keeps a chart archive, and returns the digest that finds it.
func (s *Store) PutChart(ctx context.Context, archive []byte) (kdu.Digest, error) {
	digest := kdu.DigestOf(archive)
	name := chartName(digest)
	kept, err := s.tree.exists(ctx, name)
	if err == nil && !kept {
		err = s.addChart(ctx, name, archive)
	}
	if err == nil {
		s.brought.Put(digest, archive, kdu.Bytes(cap(archive)))
	}
	return digest, unavailable("write", name, err)
}

// JustPut returns an archive that this server has put lately, or nil. It must not be changed.
func (s *Store) JustPut(digest kdu.Digest) []byte {
	archive, _ := s.brought.Get(digest)
	return archive
}

// addChart writes an archive, unless a call whose turn came first has.
func (s *Store) addChart(ctx context.Context, name string, archive []byte) error {
	if err := s.adding.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.adding.Release(1)
	if kept, err := s.tree.exists(ctx, name); kept || err != nil {
		return err
	}
	return s.tree.write(ctx, name, s.keys.Seal(archive, name))
}

// Chart returns a kept archive, or ChartNotKept.
func (s *Store) Chart(ctx context.Context, digest kdu.Digest) ([]byte, error) {
	name := chartName(digest)
	archive, found, err := s.open(ctx, name)
	switch {
	case err == nil && !found:
		return nil, kdu.Errorf(kdu.ChartNotKept, "the file store has no %s: send the chart", name)
	case err == nil && kdu.DigestOf(archive) != digest:
		return nil, kdu.Errorf(kdu.ChartNotKept, "%s in the file store is damaged: delete it there, and send the chart", name)
	}
	return archive, err
}

// open returns one of kdumgr's own files, sealed or not.
func (s *Store) open(ctx context.Context, name string) (content []byte, found bool, err error) {
	if content, found, err = s.read(ctx, name); found {
		content, err = s.keys.Open(content, name)
	}
	return content, found, err
}

func (s *Store) read(ctx context.Context, name string) (content []byte, found bool, err error) {
	content, err = s.tree.read(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, nil
	}
	return content, err == nil, unavailable("read", name, err)
}

// Reseal seals all of kdumgr's own files with the current key.
func (s *Store) Reseal(ctx context.Context) error {
	nodes, err := s.tree.walk(ctx, ownDirectory, math.MaxInt)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return unavailable("read", ownDirectory, err)
	}
	for _, n := range nodes {
		// The others are drafts that a server left when it died.
		if n.kind != typeFile || path.Ext(n.name) != ".tgz" && path.Base(n.name) != sealedKubeconfig {
			continue
		}
		content, found, err := s.read(ctx, n.name)
		if found && seal.KeyOf(content) != s.keys.Current() {
			if content, err = s.keys.Open(content, n.name); err == nil {
				err = unavailable("write", n.name, s.tree.write(ctx, n.name, s.keys.Seal(content, n.name)))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func unavailable(verb, name string, err error) error {
	if err == nil {
		return nil
	}
	return kdu.Errorf(kdu.StoreUnavailable, "cannot %s %s in the file store: %v", verb, name, err)
}
