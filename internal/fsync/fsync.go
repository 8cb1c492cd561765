// Package fsync is the file store that replicas share with each other and with OSM: a directory,
// or MongoDB GridFS. docs/server.md describes its layout.
package fsync

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/kdumgr/kdumgr/internal/kdu"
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
type Store struct{ tree tree }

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

// kubeconfigName is where OSM keeps a cluster's kubeconfig.
func kubeconfigName(id kdu.ClusterID) string { return string(id) + "/.kube/config" }

func chartName(digest kdu.Digest) string {
	return ownDirectory + "/charts/" + strings.Replace(string(digest), ":", "/", 1) + ".tgz"
}

// Kubeconfig returns a cluster's kubeconfig, or KubeconfigNotFound.
func (s *Store) Kubeconfig(ctx context.Context, id kdu.ClusterID) ([]byte, error) {
	name := kubeconfigName(id)
	text, err := s.tree.read(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, kdu.Errorf(kdu.KubeconfigNotFound, "the file store has no %s: send the kubeconfig with InitCluster", name)
	}
	return text, unavailable("read", name, err)
}

// ClusterFile returns a file from a cluster's directory, if it is there.
func (s *Store) ClusterFile(ctx context.Context, id kdu.ClusterID, name string) (content []byte, found bool, err error) {
	if !fs.ValidPath(name) {
		return nil, false, nil
	}
	name = string(id) + "/" + name
	content, err = s.tree.read(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, nil
	}
	return content, err == nil, unavailable("read", name, err)
}

// PutKubeconfig creates or replaces a cluster's kubeconfig.
func (s *Store) PutKubeconfig(ctx context.Context, id kdu.ClusterID, text []byte) error {
	name := kubeconfigName(id)
	return unavailable("write", name, s.tree.write(ctx, name, text))
}

// RemoveKubeconfig deletes a cluster's kubeconfig if it has the digest, and the directories that this leaves empty.
func (s *Store) RemoveKubeconfig(ctx context.Context, id kdu.ClusterID, own kdu.Digest) error {
	text, err := s.Kubeconfig(ctx, id)
	if own == "" || kdu.Is(err, kdu.KubeconfigNotFound) || err == nil && kdu.DigestOf(text) != own {
		return nil
	}
	if err := cmp.Or(err, kdu.LeaseOf(ctx).Check()); err != nil {
		return err
	}
	for _, name := range slices.Backward(lineage(kubeconfigName(id))) {
		n, err := s.tree.stat(ctx, name)
		var below []node
		if n.kind == typeDir && err == nil {
			below, err = s.tree.walk(ctx, name, 1)
		}
		if err == nil && len(below) == 0 && n.kind != typeLink {
			err = s.tree.remove(ctx, name)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return unavailable("remove", name, err)
		}
	}
	return nil
}

// PutChart keeps a chart archive, and returns the digest that finds it.
func (s *Store) PutChart(ctx context.Context, archive []byte) (kdu.Digest, error) {
	digest := kdu.DigestOf(archive)
	name := chartName(digest)
	kept, err := s.tree.exists(ctx, name)
	if err == nil && !kept {
		err = s.tree.write(ctx, name, archive)
	}
	return digest, unavailable("write", name, err)
}

// Chart returns a kept archive, or ChartNotKept.
func (s *Store) Chart(ctx context.Context, digest kdu.Digest) ([]byte, error) {
	name := chartName(digest)
	archive, err := s.tree.read(ctx, name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, kdu.Errorf(kdu.ChartNotKept, "the file store has no %s: send the chart", name)
	case err == nil && kdu.DigestOf(archive) != digest:
		return nil, kdu.Errorf(kdu.ChartNotKept, "%s in the file store is damaged: delete it there, and send the chart", name)
	}
	return archive, unavailable("read", name, err)
}

func unavailable(verb, name string, err error) error {
	if err == nil {
		return nil
	}
	return kdu.Errorf(kdu.StoreUnavailable, "cannot %s %s in the file store: %v", verb, name, err)
}
