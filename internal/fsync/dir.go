package fsync

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"

	"github.com/kdumgr/kdumgr/internal/disk"
)

// dir is the backend for a directory. os.Root keeps paths and links from leaving the directory.
type dir struct {
	root *os.Root
	disk *disk.Disk
}

// OpenDir returns a file store in a directory, and creates the directory if it is missing.
func OpenDir(name string) (*Store, error) {
	if err := os.MkdirAll(name, 0o700); err != nil {
		return nil, fmt.Errorf("create the file store: %w", err)
	}
	root, err := os.OpenRoot(name)
	if err != nil {
		return nil, fmt.Errorf("open the file store: %w", err)
	}
	return newStore(dir{root, &disk.Disk{Directory: name}}), nil
}

func (d dir) read(_ context.Context, name string) ([]byte, error) { return d.root.ReadFile(name) }

func (d dir) write(_ context.Context, name string, content io.Reader) error {
	if err := d.root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	temporary := name + "." + rand.Text()
	file, err := d.root.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, d.root.Remove(temporary))
	}
	if err := d.root.Rename(temporary, name); err != nil {
		return errors.Join(err, d.root.Remove(temporary))
	}
	// The rename survives a power cut only once the directory has been synced.
	parent, err := d.root.Open(path.Dir(name))
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close())
}

func (d dir) remove(_ context.Context, name string) error { return d.root.Remove(name) }

func (d dir) find(_ context.Context, name string) (node, error) {
	info, err := d.root.Stat(name)
	if err != nil {
		return node{}, err
	}
	return d.nodeOf(name, info), nil
}

func (d dir) stat(_ context.Context, name string) (node, error) {
	info, err := d.root.Lstat(name)
	if errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ENAMETOOLONG) {
		return node{}, fs.ErrNotExist
	}
	if err != nil {
		return node{}, err
	}
	return d.nodeOf(name, info), nil
}

func (d dir) nodeOf(name string, info fs.FileInfo) node {
	n := node{name: name, size: info.Size()}
	switch info.Mode().Type() {
	case 0:
		n.kind, n.content = typeFile, func(ctx context.Context) ([]byte, error) { return d.read(ctx, name) }
		n.open = func(context.Context) (io.ReadCloser, error) { return d.root.Open(name) }
	case fs.ModeDir:
		n.kind = typeDir
	case fs.ModeSymlink:
		n.kind, n.content = typeLink, func(context.Context) ([]byte, error) {
			target, err := d.root.Readlink(name)
			return []byte(target), err
		}
	default:
	}
	return n
}

func (d dir) walk(ctx context.Context, directory string, limit int) (nodes []node, err error) {
	err = fs.WalkDir(d.root.FS(), directory, func(name string, _ fs.DirEntry, err error) error {
		if err != nil || name == directory {
			return err
		}
		n, err := d.stat(ctx, name)
		if err != nil {
			return err
		}
		nodes = append(nodes, n)
		if len(nodes) == limit {
			return fs.SkipAll
		}
		return nil
	})
	return nodes, err
}

func (d dir) spool(_ context.Context, content io.Reader) (openFunc, func(), error) {
	if err := d.root.MkdirAll(ownDirectory, 0o755); err != nil {
		return nil, nil, err
	}
	name := ownDirectory + "/.spool." + rand.Text()
	file, err := d.root.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, fileMode)
	if err != nil {
		return nil, nil, err
	}
	if err := d.root.Remove(name); err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	size, err := io.Copy(file, content)
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	open := func(context.Context) (io.ReadCloser, error) {
		return io.NopCloser(io.NewSectionReader(file, 0, size)), nil
	}
	return open, func() { _ = file.Close() }, nil
}

func (d dir) checkRoom() error { return d.disk.CheckRoom() }

func (d dir) close() error { return d.root.Close() }
