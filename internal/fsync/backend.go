package fsync

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
)

const (
	// fileMode is the mode of every file that kdumgr writes: kubeconfigs are secret, and charts may be.
	fileMode = 0o600
	// maxLinks is how many symbolic links in a row are followed.
	maxLinks = 8
)

// backend is the interface that a directory and GridFS each implement. Names are paths that are valid for io/fs.
// Symbolic links are followed as long as they stay inside the file store.
type backend interface {
	// read returns fs.ErrNotExist if there is no such file.
	read(ctx context.Context, name string) ([]byte, error)
	// write creates or replaces a file atomically: a reader gets either the old content or the new.
	write(ctx context.Context, name string, content io.Reader) error
	// remove deletes a file or an empty directory.
	remove(ctx context.Context, name string) error
	// find is like os.Stat. It returns fs.ErrNotExist if there is no such name.
	find(ctx context.Context, name string) (node, error)
	// stat is like os.Lstat: it does not follow a link in the name's last element. It returns fs.ErrNotExist if there
	// is no such name.
	stat(ctx context.Context, name string) (node, error)
	// walk returns up to limit nodes below a directory, at any depth. It does not follow links.
	walk(ctx context.Context, directory string, limit int) ([]node, error)
	// spool stores content under no name, until remove is called. If the process dies first, the content goes by itself.
	spool(ctx context.Context, content io.Reader) (open openFunc, remove func(), err error)
	// checkRoom returns an error if the disk is full.
	checkRoom() error
	close() error
}

// nodeType has the values that OSM uses in the GridFS field metadata.type.
type nodeType string

const (
	typeFile nodeType = "file"
	typeDir  nodeType = "dir"
	typeLink nodeType = "sym"
)

// node describes a file, a directory or a symbolic link.
type node struct {
	name string
	// kind is empty for anything else, such as a socket or a device.
	kind nodeType
	size int64
	// content returns a file's bytes, or a link's target.
	content func(context.Context) ([]byte, error)
	// open is set for a file.
	open openFunc
}

type openFunc = func(context.Context) (io.ReadCloser, error)

// exists reports whether a name leads to anything.
func exists(ctx context.Context, b backend, name string) (bool, error) {
	_, err := b.find(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// pathPrefixes returns a name's parent directories from the top down, and then the name: "a", "a/b", "a/b/c".
func pathPrefixes(name string) []string {
	if parent := path.Dir(name); parent != "." {
		return append(pathPrefixes(parent), name)
	}
	return []string{name}
}
