package fsync

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/semaphore"

	"github.com/kdumgr/kdumgr/internal/retry"
)

// readAttempts is how often a file is read if it keeps being replaced between the lookup of its entry and the download.
const readAttempts = 10

// uploadTimeout replaces the client's timeout for one request, which the driver would apply to a file's whole upload.
const uploadTimeout = 2 * time.Minute

// entry is a document in fs.files: one version of a name. A name has several entries only while it is being replaced, or
// after a writer crashed while replacing it. The newest entry is the valid one.
type entry struct {
	ID       bson.RawValue `bson:"_id"`
	Name     string        `bson:"filename"`
	Length   int           `bson:"length"`
	Uploaded time.Time     `bson:"uploadDate"`
	Metadata struct {
		Type nodeType `bson:"type"`
	} `bson:"metadata"`
}

// gridFS is the backend for MongoDB GridFS, in the layout that OSM uses.
type gridFS struct {
	db *mongo.Database
	// uploads limits concurrent uploads, because the driver allocates 16 MiB for each, however small the file is.
	uploads *semaphore.Weighted
}

// OpenGridFS returns a file store in db's default GridFS bucket. The caller must disconnect db's client.
func OpenGridFS(db *mongo.Database) *Store { return newStore(gridFS{db, semaphore.NewWeighted(2)}) }

// bucket returns a new handle each time, because a handle has buffers that goroutines cannot share. Those take half a
// MiB, so reads use the bucket's collections instead.
func (g gridFS) bucket() *mongo.GridFSBucket { return g.db.GridFSBucket() }

func (g gridFS) files() *mongo.Collection  { return g.db.Collection("fs.files") }
func (g gridFS) chunks() *mongo.Collection { return g.db.Collection("fs.chunks") }

// entries returns all versions of the names, newest first.
func (g gridFS) entries(ctx context.Context, names ...string) ([]entry, error) {
	newestFirst := bson.D{{Key: "uploadDate", Value: -1}, {Key: "_id", Value: -1}}
	cursor, err := g.files().Find(ctx, bson.M{"filename": bson.M{"$in": names}}, options.Find().SetSort(newestFirst))
	if err != nil {
		return nil, err
	}
	var found []entry
	err = cursor.All(ctx, &found)
	return found, err
}

func newest(entries []entry, name string) (entry, bool) {
	i := slices.IndexFunc(entries, func(e entry) bool { return e.Name == name })
	if i < 0 {
		return entry{}, false
	}
	return entries[i], true
}

// resolve follows the symbolic links in name. It returns the resulting name, with the entries of that name and of its
// parent directories.
func (g gridFS) resolve(ctx context.Context, name string) (string, []entry, error) {
	for range maxLinks {
		prefixes := pathPrefixes(name)
		entries, err := g.entries(ctx, prefixes...)
		if err != nil {
			return "", nil, err
		}
		i := slices.IndexFunc(prefixes, func(prefix string) bool {
			e, _ := newest(entries, prefix)
			return e.Metadata.Type == typeLink
		})
		if i < 0 {
			return name, entries, nil
		}
		link, _ := newest(entries, prefixes[i])
		target, err := g.download(ctx, link)
		if err != nil {
			return "", nil, err
		}
		name = path.Join(path.Dir(link.Name), string(target), strings.TrimPrefix(name, link.Name))
		if path.IsAbs(string(target)) || !fs.ValidPath(name) {
			return "", nil, fmt.Errorf("the link %s points outside the file store", link.Name)
		}
	}
	return "", nil, errors.New("too many levels of symbolic links")
}

var errReplaced = errors.New("the file keeps being replaced while it is read, or its GridFS chunks are missing")

// download returns errReplaced if the entry or any of its chunks has been deleted.
func (g gridFS) download(ctx context.Context, e entry) ([]byte, error) {
	content, err := openChunks(ctx, g.chunks(), e.ID, e.Length)
	if err != nil {
		return nil, err
	}
	defer func() { _ = content.Close() }()
	return io.ReadAll(content)
}

func (g gridFS) read(ctx context.Context, name string) (content []byte, err error) {
	wasReplaced := func(err error) bool { return errors.Is(err, errReplaced) }
	err = retry.Immediately(readAttempts, wasReplaced, func() (err error) {
		content, err = g.tryRead(ctx, name)
		return err
	})
	return content, err
}

func (g gridFS) tryRead(ctx context.Context, name string) ([]byte, error) {
	resolved, entries, err := g.resolve(ctx, name)
	if err != nil {
		return nil, err
	}
	e, found := newest(entries, resolved)
	if !found {
		return nil, fs.ErrNotExist
	}
	if e.Metadata.Type == typeDir {
		return nil, errors.New("is a directory")
	}
	return g.download(ctx, e)
}

func (g gridFS) find(ctx context.Context, name string) (node, error) {
	resolved, entries, err := g.resolve(ctx, name)
	if err != nil {
		return node{}, err
	}
	e, found := newest(entries, resolved)
	if !found {
		return node{}, fs.ErrNotExist
	}
	return g.nodeOf(e), nil
}

func (g gridFS) nodeOf(e entry) node {
	return node{
		name:    e.Name,
		kind:    cmp.Or(e.Metadata.Type, typeFile),
		size:    int64(e.Length),
		content: func(ctx context.Context) ([]byte, error) { return g.download(ctx, e) },
		open: func(ctx context.Context) (io.ReadCloser, error) {
			return openChunks(ctx, g.chunks(), e.ID, e.Length)
		},
	}
}

func (g gridFS) stat(ctx context.Context, name string) (node, error) {
	entries, err := g.entries(ctx, name)
	if err != nil {
		return node{}, err
	}
	if len(entries) > 0 {
		return g.nodeOf(entries[0]), nil
	}
	// A directory may have no entry of its own, and then exists if anything is below it.
	below, err := g.walk(ctx, name, 1)
	if err != nil {
		return node{}, err
	}
	if len(below) == 0 {
		return node{}, fs.ErrNotExist
	}
	return node{name: name, kind: typeDir}, nil
}

func (g gridFS) walk(ctx context.Context, directory string, limit int) ([]node, error) {
	// '0' is the character after '/', so this range has all the names that start with the directory and a slash.
	below := bson.M{"filename": bson.M{"$gt": directory + "/", "$lt": directory + "0"}}
	// This is the bucket's index in reverse, so each name's newest entry comes first.
	order := bson.D{{Key: "filename", Value: -1}, {Key: "uploadDate", Value: -1}}
	cursor, err := g.files().Find(ctx, below, options.Find().SetSort(order))
	if err != nil {
		return nil, err
	}
	defer func() { _ = cursor.Close(ctx) }()
	var nodes []node
	for len(nodes) < limit && cursor.Next(ctx) {
		var e entry
		if err := cursor.Decode(&e); err != nil {
			return nil, err
		}
		if len(nodes) == 0 || nodes[len(nodes)-1].name != e.Name {
			nodes = append(nodes, g.nodeOf(e))
		}
	}
	return nodes, cursor.Err()
}

func (g gridFS) write(ctx context.Context, name string, content io.Reader) error {
	name, entries, err := g.resolve(ctx, name)
	if err != nil {
		return err
	}
	prefixes := pathPrefixes(name)
	for _, parent := range prefixes[:len(prefixes)-1] {
		if _, found := newest(entries, parent); !found {
			if err := g.replace(ctx, parent, bytes.NewReader(nil), bson.M{"type": typeDir}, time.Time{}); err != nil {
				return err
			}
		}
	}
	old, _ := newest(entries, name)
	return g.replace(ctx, name, content, bson.M{"type": typeFile, "permissions": fileMode}, old.Uploaded)
}

// replace uploads an entry, dates it later than after, and then deletes all but the name's newest entry. OSM fails to read
// a name that has two entries.
func (g gridFS) replace(ctx context.Context, name string, content io.Reader, metadata bson.M, after time.Time) error {
	if err := g.uploads.Acquire(ctx, 1); err != nil {
		return err
	}
	bucket := g.bucket()
	uploadCtx, cancel := context.WithTimeout(ctx, uploadTimeout)
	defer cancel()
	id, err := bucket.UploadFromStream(uploadCtx, name, content, options.GridFSUpload().SetMetadata(metadata))
	g.uploads.Release(1)
	if err != nil {
		return err
	}
	// Upload dates come from the writers' clocks, and the previous writer's clock may be ahead of this server's.
	later := bson.M{"$max": bson.M{"uploadDate": after.Add(time.Millisecond)}}
	if _, err := bucket.GetFilesCollection().UpdateByID(ctx, id, later); err != nil {
		return err
	}
	entries, err := g.entries(ctx, name)
	if err != nil {
		return err
	}
	for _, old := range entries[min(1, len(entries)):] {
		// Match the date too: if a concurrent writer has just raised the entry's date, that entry may now be the newest.
		deleted, err := bucket.GetFilesCollection().DeleteOne(ctx, bson.M{"_id": old.ID, "uploadDate": old.Uploaded})
		if err != nil {
			return err
		}
		if deleted.DeletedCount == 0 {
			continue
		}
		if _, err := bucket.GetChunksCollection().DeleteMany(ctx, bson.M{"files_id": old.ID}); err != nil {
			return err
		}
	}
	return nil
}

func (g gridFS) remove(ctx context.Context, name string) error {
	entries, err := g.entries(ctx, name)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if err := g.bucket().Delete(ctx, e.ID); err != nil && !errors.Is(err, mongo.ErrFileNotFound) {
			return err
		}
	}
	return nil
}

// checkRoom leaves the disk to MongoDB.
func (gridFS) checkRoom() error { return nil }

func (gridFS) close() error { return nil }
