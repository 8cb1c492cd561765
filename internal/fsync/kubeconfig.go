package fsync

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
)

const sealedKubeconfig = "kubeconfig"

// kubeconfigName is where OSM keeps a cluster's kubeconfig.
func kubeconfigName(id kdu.ClusterID) string { return string(id) + "/.kube/config" }

func sealedName(id kdu.ClusterID) string {
	return ownDirectory + "/clusters/" + string(id) + "/" + sealedKubeconfig
}

// Kubeconfig returns a cluster's kubeconfig, or KubeconfigNotFound. The sealed one counts, unless
// OSM's has changed since that was written: its first line has the digest that OSM's had then.
func (s *Store) Kubeconfig(ctx context.Context, id kdu.ClusterID) ([]byte, error) {
	plain, isPlain, err := s.read(ctx, kubeconfigName(id))
	if err != nil || isPlain && s.keys.Current() == "" {
		return plain, err
	}
	sealed, isSealed, err := s.open(ctx, sealedName(id))
	beside, text, _ := bytes.Cut(sealed, []byte("\n"))
	switch {
	case err != nil:
		return nil, err
	case isPlain && kdu.DigestOf(plain) != kdu.Digest(beside):
		return plain, nil
	case isSealed:
		return text, nil
	}
	return nil, kdu.Errorf(kdu.KubeconfigNotFound, "the file store has no %s: send the kubeconfig with InitCluster", kubeconfigName(id))
}

// PutKubeconfig creates or replaces a cluster's kubeconfig. own is the digest of the file that kdumgr
// last put at OSM's path, and the result takes its place. A file that OSM put there stays OSM's.
func (s *Store) PutKubeconfig(ctx context.Context, id kdu.ClusterID, text []byte, own kdu.Digest) (kdu.Digest, error) {
	name, sealing := kubeconfigName(id), s.keys.Current() != ""
	plain, isPlain, err := s.read(ctx, name)
	// What cannot be opened is not written over.
	_, _, unopened := s.open(ctx, sealedName(id))
	if err := cmp.Or(err, unopened, lease.FromContext(ctx).Check()); err != nil {
		return own, err
	}
	if !sealing || s.share {
		if !isPlain || kdu.DigestOf(plain) == own {
			own = kdu.DigestOf(text)
		}
		if err := s.tree.write(ctx, name, text); err != nil || !sealing {
			return own, unavailable("write", name, err)
		}
		plain = text
	}
	sealed := s.keys.Seal(slices.Concat([]byte(kdu.DigestOf(plain)+"\n"), text), sealedName(id))
	if err := s.tree.write(ctx, sealedName(id), sealed); err != nil || s.share {
		return own, unavailable("write", sealedName(id), err)
	}
	return own, s.removePlain(ctx, id, own)
}

// RemoveKubeconfig deletes a cluster's sealed kubeconfig, and its plain one if that has the digest.
func (s *Store) RemoveKubeconfig(ctx context.Context, id kdu.ClusterID, own kdu.Digest) error {
	if _, _, err := s.open(ctx, sealedName(id)); err != nil {
		return err
	}
	// The two directories at its top are other clusters' too.
	return cmp.Or(s.removePlain(ctx, id, own), s.removeEmpty(ctx, lineage(sealedName(id))[2:]))
}

func (s *Store) removePlain(ctx context.Context, id kdu.ClusterID, own kdu.Digest) error {
	text, found, err := s.read(ctx, kubeconfigName(id))
	if !found || kdu.DigestOf(text) != own {
		return err
	}
	return s.removeEmpty(ctx, lineage(kubeconfigName(id)))
}

// removeEmpty deletes a file, and those of its directories that this leaves empty.
func (s *Store) removeEmpty(ctx context.Context, names []string) error {
	if err := lease.FromContext(ctx).Check(); err != nil {
		return err
	}
	for _, name := range slices.Backward(names) {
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

// SealKubeconfig seals a cluster's plain kubeconfig, if that has the digest and there is no sealed one:
// beside one, it was shared on purpose. It reports whether the plain one is gone.
func (s *Store) SealKubeconfig(ctx context.Context, id kdu.ClusterID, own kdu.Digest) (moved bool, err error) {
	text, err := s.Kubeconfig(ctx, id)
	_, isSealed, unread := s.read(ctx, sealedName(id))
	if err := cmp.Or(err, unread); err != nil || isSealed || kdu.DigestOf(text) != own {
		return false, err
	}
	_, err = s.PutKubeconfig(ctx, id, text, own)
	return err == nil && !s.share, err
}
