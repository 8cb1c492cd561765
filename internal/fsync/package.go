package fsync

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

const maxPathBytes = 4096

// Content is a chart as Package found it. Exactly one of its functions is set.
type Content struct {
	// OpenFile reads a chart archive.
	OpenFile func(context.Context) (io.ReadCloser, error)
	// ReadDirectory returns the files of an unpacked chart, by their paths within the chart.
	ReadDirectory func(context.Context) (map[string][]byte, error)
	// Size is that of the archive, or of all the files.
	Size kdu.Bytes
}

// Package finds a chart that another program has put into the file store, such as a chart in one of OSM's VNF packages.
// Neither the path nor any symbolic link may lead into a cluster's directory, into kdumgr's own directory, or out of the
// file store.
func (s *Store) Package(ctx context.Context, name string, limits kdu.Limits) (Content, error) {
	r := &packageReader{backend: s.backend, limits: limits, files: map[string]node{}, allowedTopDirs: map[string]bool{}}
	content, err := r.read(ctx, name)
	return content, unavailable("read", name, err)
}

// packageReader is the state of one call of Package.
type packageReader struct {
	backend backend
	limits  kdu.Limits
	// files are the chart's files that have been found so far, by their paths within the chart.
	files map[string]node
	// nodeCount counts directories and links as well as files.
	nodeCount int
	totalSize kdu.Bytes
	// allowedTopDirs caches the top-level directories that are known not to belong to a cluster.
	allowedTopDirs map[string]bool
}

func (r *packageReader) read(ctx context.Context, name string) (Content, error) {
	clean := path.Clean(name)
	if !fs.ValidPath(clean) || strings.ContainsRune(name, 0) || len(name) > maxPathBytes {
		return Content{}, kdu.Errorf(kdu.InvalidArgument,
			"invalid file store path %.300q: give a path from the file store's root, without a leading slash", name)
	}
	chart, err := r.resolve(ctx, clean, 0)
	if err != nil {
		return Content{}, err
	}
	if chart.kind == typeFile {
		if kdu.Bytes(chart.size) > r.limits.Archive.Max {
			return Content{}, r.limits.Archive.Exceeded("the archive is larger than")
		}
		return Content{Size: kdu.Bytes(chart.size), OpenFile: func(ctx context.Context) (io.ReadCloser, error) {
			file, err := chart.open(ctx)
			if err != nil {
				return nil, unavailable("read", name, err)
			}
			return storeReader{file, name}, nil
		}}, nil
	}
	if err := r.collect(ctx, chart, "", 0); err != nil {
		return Content{}, err
	}
	return Content{Size: r.totalSize, ReadDirectory: func(ctx context.Context) (map[string][]byte, error) {
		files, err := r.readFiles(ctx)
		return files, unavailable("read", name, err)
	}}, nil
}

// storeReader reports a backend's errors as StoreUnavailable.
type storeReader struct {
	io.ReadCloser
	name string
}

func (r storeReader) Read(buffer []byte) (int, error) {
	n, err := r.ReadCloser.Read(buffer)
	if err == io.EOF {
		return n, err
	}
	return n, unavailable("read", r.name, err)
}

// resolve returns the file or directory that a clean path leads to. links is how many links have been followed so far.
func (r *packageReader) resolve(ctx context.Context, name string, links int) (n node, err error) {
	if err := r.checkAllowed(ctx, name); err != nil {
		return node{}, err
	}
	for _, prefix := range pathPrefixes(name) {
		n, err = r.backend.stat(ctx, prefix)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return node{}, kdu.Errorf(kdu.ChartNotFound, "the file store has no file or directory %.300q", prefix)
		case err != nil:
			return node{}, err
		case n.kind == typeLink:
			return r.followLink(ctx, n, strings.TrimPrefix(name, prefix), links)
		}
	}
	return n, nil
}

// followLink resolves a link's target, with rest appended to the target.
func (r *packageReader) followLink(ctx context.Context, link node, rest string, links int) (node, error) {
	if links == maxLinks || link.size > maxPathBytes {
		return node{}, kdu.Errorf(kdu.InvalidChart,
			"cannot follow the link %.300q: it is part of a loop or of too many links in a row, or its target is too long", link.name)
	}
	target, err := link.content(ctx)
	if err != nil {
		return node{}, err
	}
	name := path.Join(path.Dir(link.name), string(target), rest)
	if path.IsAbs(string(target)) || !fs.ValidPath(name) {
		return node{}, kdu.Errorf(kdu.SourceDenied, "the link %.300q points outside the file store", link.name)
	}
	return r.resolve(ctx, name, links+1)
}

// checkAllowed returns SourceDenied for a path that may hold secrets. A top-level directory counts as a cluster's if it
// has a .kube directory, so clusters that only OSM knows are protected too.
func (r *packageReader) checkAllowed(ctx context.Context, name string) error {
	top, _, _ := strings.Cut(name, "/")
	lowered := "/" + strings.ToLower(name) + "/"
	hasCredentials := strings.Contains(lowered, "/.kube/") || strings.Contains(lowered, "/.config/helm/")
	if name == "." || strings.EqualFold(top, ownDirectory) || hasCredentials {
		return errPrivatePath(name)
	}
	if r.allowedTopDirs[top] {
		return nil
	}
	if n, err := r.backend.stat(ctx, top); err == nil && n.kind == typeLink {
		// The link's target is checked when the link is followed.
		return nil
	}
	_, err := r.backend.stat(ctx, top+"/.kube")
	if errors.Is(err, fs.ErrNotExist) {
		r.allowedTopDirs[top] = true
		return nil
	}
	if err != nil {
		return err
	}
	return errPrivatePath(name)
}

func errPrivatePath(name string) error {
	return kdu.Errorf(kdu.SourceDenied, "a chart cannot be read from %.300q: that path has a cluster's or kdumgr's own files", name)
}

// collect adds a file, or all the files below a directory, to r.files. pathInChart is where the node is in the chart.
func (r *packageReader) collect(ctx context.Context, n node, pathInChart string, links int) error {
	if n.kind == typeLink {
		target, err := r.followLink(ctx, n, "", links)
		if err != nil {
			return err
		}
		n = target
		links++
	}
	if n.kind != typeDir {
		return r.addFile(n, pathInChart)
	}
	descendants, err := r.backend.walk(ctx, n.name, r.limits.Files.Max-r.nodeCount+1)
	if err != nil {
		return err
	}
	r.nodeCount += len(descendants)
	if r.nodeCount > r.limits.Files.Max {
		return r.limits.Files.Exceeded("the chart has more files than")
	}
	for _, descendant := range descendants {
		if err := r.checkAllowed(ctx, descendant.name); err != nil {
			return err
		}
		if descendant.kind == typeDir {
			continue
		}
		relative := strings.TrimPrefix(descendant.name, n.name+"/")
		if err := r.collect(ctx, descendant, path.Join(pathInChart, relative), links); err != nil {
			return err
		}
	}
	return nil
}

func (r *packageReader) addFile(n node, pathInChart string) error {
	r.totalSize += kdu.Bytes(n.size)
	switch {
	case n.kind != typeFile || !fs.ValidPath(n.name):
		return kdu.Errorf(kdu.InvalidChart, "%.300q is not a regular file, a directory or a symbolic link", n.name)
	case kdu.Bytes(n.size) > r.limits.File.Max:
		return r.limits.File.Exceeded("the chart's file " + pathInChart + " is larger than")
	case r.totalSize > r.limits.Unpacked.Max:
		return r.limits.Unpacked.Exceeded("the unpacked chart is larger than")
	}
	r.files[pathInChart] = n
	return nil
}

// readFiles reads the collected files, several at a time.
func (r *packageReader) readFiles(ctx context.Context) (map[string][]byte, error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	var mu sync.Mutex
	directory := make(map[string][]byte, len(r.files))
	for name, file := range r.files {
		group.Go(func() error {
			content, err := file.content(ctx)
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			directory[name] = content
			return nil
		})
	}
	err := group.Wait()
	return directory, err
}
