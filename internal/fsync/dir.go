package fsync

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
)

type dir struct{ root *os.Root }

// OpenDir keeps files under a directory, which it creates if need be.
func OpenDir(name string) (*Store, error) {
	if err := os.MkdirAll(name, 0o700); err != nil {
		return nil, fmt.Errorf("create the file store: %w", err)
	}
	root, err := os.OpenRoot(name)
	if err != nil {
		return nil, fmt.Errorf("open the file store: %w", err)
	}
	return &Store{tree: dir{root}}, nil
}

func (d dir) read(_ context.Context, name string) ([]byte, error) { return d.root.ReadFile(name) }

func (d dir) write(_ context.Context, name string, content []byte) error {
	if err := d.root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	draft := name + "." + rand.Text()
	file, err := d.root.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = d.root.Rename(draft, name)
	}
	if err != nil {
		return errors.Join(err, d.root.Remove(draft))
	}
	// The rename survives a power cut only once its directory is on disk.
	parent, err := d.root.Open(path.Dir(name))
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close())
}

func (d dir) exists(_ context.Context, name string) (bool, error) {
	_, err := d.root.Stat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

func (d dir) close() error { return d.root.Close() }
