package fsync

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	"github.com/kdumgr/kdumgr/internal/seal"
)

// A cluster's kubeconfig can be in two files, and the file that was written last is used:
//
//   - The plain file is at OSM's path. Both OSM and kdumgr may write it.
//   - The sealed file is encrypted, and only kdumgr writes it. Its first line is the digest that the plain file had at
//     the time, which shows whether OSM has replaced the plain file since.
//
// Without a key, the sealed file is not encrypted, and exists only in GridFS, as a copy of a plain file that kdumgr created. OSM's
// reverse_sync deletes every file in a cluster's GridFS directory that OSM's own disk lacks, such as one that kdumgr has just written.
//
// kdumgr deletes the plain file only if kdumgr created it. The cluster's record therefore keeps the digest of a plain
// file that kdumgr created, which the methods here take as ownDigest.

const sealedKubeconfigFile = "kubeconfig"

func plainKubeconfigPath(id kdu.ClusterID) string { return string(id) + "/.kube/config" }

func sealedKubeconfigPath(id kdu.ClusterID) string {
	return ownDirectory + "/clusters/" + string(id) + "/" + sealedKubeconfigFile
}

// Kubeconfig returns a cluster's kubeconfig, or KubeconfigNotFound. It prefers the sealed file, unless the plain file has
// changed since the sealed file was written.
func (s *Store) Kubeconfig(ctx context.Context, id kdu.ClusterID) ([]byte, error) {
	plain, hasPlain, err := s.read(ctx, plainKubeconfigPath(id))
	if err != nil {
		return nil, err
	}
	if hasPlain && s.keys.Current() == "" {
		return plain, nil
	}
	sealed, hasSealed, err := s.readSealed(ctx, sealedKubeconfigPath(id))
	if err != nil {
		return nil, err
	}
	plainDigestAtSealing, kubeconfig, _ := bytes.Cut(sealed, []byte("\n"))
	if hasPlain && kdu.DigestOf(plain) != kdu.Digest(plainDigestAtSealing) {
		return plain, nil
	}
	if hasSealed {
		return kubeconfig, nil
	}
	return nil, kdu.Errorf(kdu.KubeconfigNotFound,
		"no kubeconfig was given for cluster %q, and none is stored at %s in the file store: send a kubeconfig with InitCluster",
		id, plainKubeconfigPath(id))
}

// PutKubeconfig creates or replaces a cluster's kubeconfig. ownDigest is the digest of the plain file that kdumgr last
// wrote, if any, and the result is its new value. A plain file that OSM created stays OSM's even if kdumgr overwrites it.
func (s *Store) PutKubeconfig(ctx context.Context, id kdu.ClusterID, kubeconfig []byte, ownDigest kdu.Digest) (kdu.Digest, error) {
	plain, hasPlain, err := s.read(ctx, plainKubeconfigPath(id))
	if err != nil {
		return ownDigest, err
	}
	if err := s.checkCanDecrypt(ctx, id); err != nil {
		return ownDigest, err
	}
	if err := lease.FromContext(ctx).Check(); err != nil {
		return ownDigest, err
	}

	hasKey := s.keys.Current() != ""
	if !hasKey || s.shareKubeconfigs {
		if !hasPlain || kdu.DigestOf(plain) == ownDigest {
			ownDigest = kdu.DigestOf(kubeconfig)
		}
		if err := s.write(ctx, plainKubeconfigPath(id), kubeconfig); err != nil {
			return ownDigest, err
		}
		plain = kubeconfig
	}
	if _, isGridFS := s.backend.(gridFS); !hasKey && !isGridFS {
		return ownDigest, nil
	}
	if !hasKey && ownDigest != kdu.DigestOf(plain) {
		// The plain file is OSM's to delete, and a copy of an earlier kubeconfig must not take its place then.
		return ownDigest, s.removeSealed(ctx, id)
	}
	firstLine := []byte(kdu.DigestOf(plain) + "\n")
	if err := s.writeSealed(ctx, sealedKubeconfigPath(id), slices.Concat(firstLine, kubeconfig)); err != nil {
		return ownDigest, err
	}
	if !hasKey || s.shareKubeconfigs {
		return ownDigest, nil
	}
	return ownDigest, s.removePlainIfOwn(ctx, id, ownDigest)
}

// checkCanDecrypt fails if the cluster has a sealed file that this server cannot decrypt. Such a file must be neither
// overwritten nor deleted.
func (s *Store) checkCanDecrypt(ctx context.Context, id kdu.ClusterID) error {
	_, _, err := s.readSealed(ctx, sealedKubeconfigPath(id))
	return err
}

// RemoveKubeconfig deletes a cluster's sealed file, and its plain file if that file's digest is ownDigest.
func (s *Store) RemoveKubeconfig(ctx context.Context, id kdu.ClusterID, ownDigest kdu.Digest) error {
	if err := s.checkCanDecrypt(ctx, id); err != nil {
		return err
	}
	if err := s.removePlainIfOwn(ctx, id, ownDigest); err != nil {
		return err
	}
	return s.removeSealed(ctx, id)
}

func (s *Store) removeSealed(ctx context.Context, id kdu.ClusterID) error {
	// The top two directories are shared with other clusters, so they stay.
	return s.removeWithEmptyParents(ctx, pathPrefixes(sealedKubeconfigPath(id))[2:])
}

func (s *Store) removePlainIfOwn(ctx context.Context, id kdu.ClusterID, ownDigest kdu.Digest) error {
	plain, found, err := s.read(ctx, plainKubeconfigPath(id))
	if err != nil {
		return err
	}
	if !found || kdu.DigestOf(plain) != ownDigest {
		return nil
	}
	return s.removeWithEmptyParents(ctx, pathPrefixes(plainKubeconfigPath(id)))
}

// removeWithEmptyParents takes a file's pathPrefixes. It deletes the file, and each of the directories that is then empty.
func (s *Store) removeWithEmptyParents(ctx context.Context, prefixes []string) error {
	if err := lease.FromContext(ctx).Check(); err != nil {
		return err
	}
	for _, name := range slices.Backward(prefixes) {
		if err := s.removeFileOrEmptyDir(ctx, name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return unavailable("remove", name, err)
		}
	}
	return nil
}

func (s *Store) removeFileOrEmptyDir(ctx context.Context, name string) error {
	n, err := s.backend.stat(ctx, name)
	if err != nil {
		return err
	}
	if n.kind == typeLink {
		return nil
	}
	if n.kind == typeDir {
		children, err := s.backend.walk(ctx, name, 1)
		if err != nil || len(children) > 0 {
			return err
		}
	}
	return s.backend.remove(ctx, name)
}

// SealKubeconfig encrypts a kubeconfig that kdumgr stored before it had a key, and reports whether the plain file is now
// gone. It does nothing if the plain file is OSM's. It also does nothing if an encrypted file exists, because the plain file
// was then shared on purpose.
func (s *Store) SealKubeconfig(ctx context.Context, id kdu.ClusterID, ownDigest kdu.Digest) (moved bool, err error) {
	kubeconfig, err := s.Kubeconfig(ctx, id)
	if err != nil {
		return false, err
	}
	stored, _, err := s.read(ctx, sealedKubeconfigPath(id))
	if err != nil {
		return false, err
	}
	if seal.KeyOf(stored) != "" || kdu.DigestOf(kubeconfig) != ownDigest {
		return false, nil
	}
	if _, err := s.PutKubeconfig(ctx, id, kubeconfig, ownDigest); err != nil {
		return false, err
	}
	return !s.shareKubeconfigs, nil
}
