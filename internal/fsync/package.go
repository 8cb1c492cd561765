package fsync

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// node is one name in a tree, which is not followed if it is a link.
type node struct {
	name string
	kind entryType
	size int64
	// content is a file's bytes, or a link's target.
	content func(context.Context) ([]byte, error)
}

// Content is a file's, or else a directory's by path.
type Content struct {
	File      []byte
	Directory map[string][]byte
}

// Package returns a chart that somebody else has put into the store, as in a VNF package. Neither its
// path nor a link leads into a cluster's directory, into kdumgr's own, or out of the store.
func (s *Store) Package(ctx context.Context, name string, limits kdu.Limits) (Content, error) {
	r := &reading{tree: s.tree, limits: limits, files: map[string]node{}, open: map[string]bool{}}
	content, err := r.read(ctx, name)
	if _, told := errors.AsType[*kdu.Error](err); told {
		return Content{}, err
	}
	return content, unavailable("read", name, err)
}

// reading is one call of Package.
type reading struct {
	tree   tree
	limits kdu.Limits
	// files are those of the directory so far, by their paths in it. Of count, directories and links are part too.
	files map[string]node
	count int
	size  kdu.Bytes
	// open has the top directories that are known to be no cluster's.
	open map[string]bool
}

func (r *reading) read(ctx context.Context, name string) (content Content, err error) {
	if clean := path.Clean(name); !fs.ValidPath(clean) || strings.ContainsRune(name, 0) || len(name) > maxPathBytes {
		return Content{}, kdu.Errorf(kdu.InvalidArgument, "%.300q is no path within the file store: write it from the store's root, with no leading slash", name)
	}
	top, err := r.follow(ctx, path.Clean(name), 0)
	switch {
	case err != nil:
		return Content{}, err
	case top.kind == typeFile && kdu.Bytes(top.size) > r.limits.Archive.Max:
		return Content{}, r.limits.Archive.Exceeded("the archive is larger than")
	case top.kind == typeFile:
		content.File, err = top.content(ctx)
		return content, err
	}
	if err := r.collect(ctx, top, "", 0); err != nil {
		return Content{}, err
	}
	return r.readFiles(ctx)
}

// follow returns the file or directory that a clean path leads to, after so many links.
func (r *reading) follow(ctx context.Context, name string, links int) (n node, err error) {
	if err := r.permit(ctx, name); err != nil {
		return node{}, err
	}
	for _, step := range lineage(name) {
		n, err = r.tree.stat(ctx, step)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return node{}, kdu.Errorf(kdu.ChartNotFound, "the file store has no %.300q", step)
		case err != nil:
			return node{}, err
		case n.kind == typeLink:
			return r.followLink(ctx, n, strings.TrimPrefix(name, step), links)
		}
	}
	return n, nil
}

func (r *reading) followLink(ctx context.Context, link node, rest string, links int) (node, error) {
	if links == maxLinks || link.size > maxPathBytes {
		return node{}, kdu.Errorf(kdu.InvalidChart, "the link %.300q leads in a circle, or too far", link.name)
	}
	target, err := link.content(ctx)
	if err != nil {
		return node{}, err
	}
	name := path.Join(path.Dir(link.name), string(target), rest)
	if path.IsAbs(string(target)) || !fs.ValidPath(name) {
		return node{}, kdu.Errorf(kdu.SourceDenied, "the link %.300q leads out of the file store", link.name)
	}
	return r.follow(ctx, name, links+1)
}

// permit refuses the places that hold secrets. A cluster's directory is known by its kubeconfig,
// whether kdumgr has that cluster or only OSM.
func (r *reading) permit(ctx context.Context, name string) error {
	top, _, _ := strings.Cut(name, "/")
	closed := name == "." || strings.EqualFold(top, ownDirectory) ||
		slices.ContainsFunc([]string{"/.kube/", "/.config/helm/"}, func(part string) bool { return strings.Contains("/"+strings.ToLower(name)+"/", part) })
	if !closed && !r.open[top] {
		n, err := r.tree.stat(ctx, top)
		if err == nil && n.kind == typeLink {
			// Where it leads is judged when it is followed.
			return nil
		}
		_, err = r.tree.stat(ctx, top+"/.kube")
		if closed = err == nil; !closed && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if closed {
		return kdu.Errorf(kdu.SourceDenied, "%.300q is among the files of a cluster or of kdumgr itself, which no chart may reach", name)
	}
	r.open[top] = true
	return nil
}

// collect notes what a node holds, as the path under which the chart has it.
func (r *reading) collect(ctx context.Context, n node, as string, links int) (err error) {
	if n.kind == typeLink {
		if n, err = r.followLink(ctx, n, "", links); err != nil {
			return err
		}
		links++
	}
	if n.kind != typeDir {
		return r.addFile(n, as)
	}
	below, err := r.tree.walk(ctx, n.name, r.limits.Files.Max-r.count+1)
	if r.count += len(below); err == nil && r.count > r.limits.Files.Max {
		return r.limits.Files.Exceeded("the chart has more files than")
	}
	for _, inner := range below {
		if err == nil {
			err = r.permit(ctx, inner.name)
		}
		if err == nil && inner.kind != typeDir {
			err = r.collect(ctx, inner, path.Join(as, strings.TrimPrefix(inner.name, n.name+"/")), links)
		}
	}
	return err
}

func (r *reading) addFile(n node, as string) error {
	switch r.size += kdu.Bytes(n.size); {
	case n.kind != typeFile || !fs.ValidPath(n.name):
		return kdu.Errorf(kdu.InvalidChart, "%.300q is neither a plain file, a directory nor a link", n.name)
	case kdu.Bytes(n.size) > r.limits.File.Max:
		return r.limits.File.Exceeded("the chart's file " + as + " is larger than")
	case r.size > r.limits.Unpacked.Max:
		return r.limits.Unpacked.Exceeded("the chart, unpacked, is larger than")
	}
	r.files[as] = n
	return nil
}

func (r *reading) readFiles(ctx context.Context) (Content, error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	read := make(map[string]*[]byte, len(r.files))
	for name, file := range r.files {
		into := new([]byte)
		read[name] = into
		group.Go(func() (err error) {
			*into, err = file.content(ctx)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return Content{}, err
	}
	directory := make(map[string][]byte, len(read))
	for name, content := range read {
		directory[name] = *content
	}
	return Content{Directory: directory}, nil
}
