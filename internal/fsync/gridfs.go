package fsync

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/semaphore"
)

// readAttempts covers entries that are replaced between finding them and reading their chunks.
const readAttempts = 10

// entry is one version of a name. A name has several only while it is being replaced, or after a
// writer died doing so; the newest counts.
type entry struct {
	ID       bson.RawValue `bson:"_id"`
	Name     string        `bson:"filename"`
	Length   int           `bson:"length"`
	Uploaded time.Time     `bson:"uploadDate"`
	Metadata struct {
		Type entryType `bson:"type"`
	} `bson:"metadata"`
}

type gridFS struct {
	db *mongo.Database
	// uploads are few at a time, because the driver takes 16 MiB for each, however small.
	uploads *semaphore.Weighted
}

// OpenGridFS keeps files in db's default GridFS bucket. The client stays the caller's to disconnect.
func OpenGridFS(db *mongo.Database) *Store { return newStore(gridFS{db, semaphore.NewWeighted(2)}) }

// bucket returns a new handle: the driver's keeps buffers that goroutines cannot share.
func (g gridFS) bucket() *mongo.GridFSBucket { return g.db.GridFSBucket() }

// entries returns all versions of the names, newest first.
func (g gridFS) entries(ctx context.Context, names ...string) ([]entry, error) {
	newestFirst := bson.D{{Key: "uploadDate", Value: -1}, {Key: "_id", Value: -1}}
	cursor, err := g.bucket().Find(ctx, bson.M{"filename": bson.M{"$in": names}}, options.GridFSFind().SetSort(newestFirst))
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

// lineage returns a name's directories from the top down, then the name.
func lineage(name string) []string {
	if parent := path.Dir(name); parent != "." {
		return append(lineage(parent), name)
	}
	return []string{name}
}

// resolve follows the links in name. It returns where they lead, and the entries of that name and
// of its directories.
func (g gridFS) resolve(ctx context.Context, name string) (string, []entry, error) {
	for range maxLinks {
		steps := lineage(name)
		entries, err := g.entries(ctx, steps...)
		if err != nil {
			return "", nil, err
		}
		i := slices.IndexFunc(steps, func(step string) bool {
			e, _ := newest(entries, step)
			return e.Metadata.Type == typeLink
		})
		if i < 0 {
			return name, entries, nil
		}
		link, _ := newest(entries, steps[i])
		target, err := g.download(ctx, link)
		if err != nil {
			return "", nil, err
		}
		name = path.Join(path.Dir(link.Name), string(target), strings.TrimPrefix(name, link.Name))
		if path.IsAbs(string(target)) || !fs.ValidPath(name) {
			return "", nil, fmt.Errorf("the link %s escapes from the file store", link.Name)
		}
	}
	return "", nil, errors.New("too many levels of symbolic links")
}

var errReplaced = errors.New("the file keeps being replaced, or has lost its chunks")

func (g gridFS) download(ctx context.Context, e entry) ([]byte, error) {
	var content bytes.Buffer
	_, err := g.bucket().DownloadToStream(ctx, e.ID, &content)
	// The driver reports no error when the last chunks are gone.
	if errors.Is(err, mongo.ErrFileNotFound) || errors.Is(err, mongo.ErrMissingChunk) || err == nil && content.Len() != e.Length {
		return nil, errReplaced
	}
	return content.Bytes(), err
}

func (g gridFS) read(ctx context.Context, name string) ([]byte, error) {
	for range readAttempts {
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
		if content, err := g.download(ctx, e); !errors.Is(err, errReplaced) {
			return content, err
		}
	}
	return nil, errReplaced
}

func (g gridFS) exists(ctx context.Context, name string) (bool, error) {
	resolved, entries, err := g.resolve(ctx, name)
	_, found := newest(entries, resolved)
	return found, err
}

func (g gridFS) nodeOf(e entry) node {
	return node{name: e.Name, kind: cmp.Or(e.Metadata.Type, typeFile), size: int64(e.Length), content: func(ctx context.Context) ([]byte, error) {
		return g.download(ctx, e)
	}}
}

func (g gridFS) stat(ctx context.Context, name string) (node, error) {
	entries, err := g.entries(ctx, name)
	if err != nil {
		return node{}, err
	}
	if len(entries) > 0 {
		return g.nodeOf(entries[0]), nil
	}
	// A directory need not have an entry.
	below, err := g.walk(ctx, name, 1)
	if err == nil && len(below) == 0 {
		err = fs.ErrNotExist
	}
	return node{name: name, kind: typeDir}, err
}

func (g gridFS) walk(ctx context.Context, directory string, most int) ([]node, error) {
	// '0' follows '/'. The order is that of the bucket's index backwards, so a name's newest entry comes first.
	below := bson.M{"filename": bson.M{"$gt": directory + "/", "$lt": directory + "0"}}
	order := bson.D{{Key: "filename", Value: -1}, {Key: "uploadDate", Value: -1}}
	cursor, err := g.bucket().Find(ctx, below, options.GridFSFind().SetSort(order))
	if err != nil {
		return nil, err
	}
	defer func() { _ = cursor.Close(ctx) }()
	var nodes []node
	for len(nodes) < most && cursor.Next(ctx) {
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

func (g gridFS) write(ctx context.Context, name string, content []byte) error {
	name, entries, err := g.resolve(ctx, name)
	if err != nil {
		return err
	}
	steps := lineage(name)
	for _, parent := range steps[:len(steps)-1] {
		if _, found := newest(entries, parent); !found {
			if err := g.replace(ctx, parent, nil, bson.M{"type": typeDir}, time.Time{}); err != nil {
				return err
			}
		}
	}
	old, _ := newest(entries, name)
	return g.replace(ctx, name, content, bson.M{"type": typeFile, "permissions": fileMode}, old.Uploaded)
}

// replace uploads an entry that is newer than after, then leaves only the name's newest: OSM's
// readers fail on a name that has two.
func (g gridFS) replace(ctx context.Context, name string, content []byte, metadata bson.M, after time.Time) error {
	if err := g.uploads.Acquire(ctx, 1); err != nil {
		return err
	}
	bucket := g.bucket()
	id, err := bucket.UploadFromStream(ctx, name, bytes.NewReader(content), options.GridFSUpload().SetMetadata(metadata))
	g.uploads.Release(1)
	if err != nil {
		return err
	}
	// Upload dates come from the writers' clocks, and the last writer's may be ahead of ours.
	later := bson.M{"$max": bson.M{"uploadDate": after.Add(time.Millisecond)}}
	if _, err := bucket.GetFilesCollection().UpdateByID(ctx, id, later); err != nil {
		return err
	}
	entries, err := g.entries(ctx, name)
	if err != nil {
		return err
	}
	for _, old := range entries[min(1, len(entries)):] {
		// An entry whose date has moved since may be the newest by now.
		deleted, err := bucket.GetFilesCollection().DeleteOne(ctx, bson.M{"_id": old.ID, "uploadDate": old.Uploaded})
		if err == nil && deleted.DeletedCount > 0 {
			_, err = bucket.GetChunksCollection().DeleteMany(ctx, bson.M{"files_id": old.ID})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (g gridFS) remove(ctx context.Context, name string) error {
	entries, err := g.entries(ctx, name)
	for _, e := range entries {
		if err := g.bucket().Delete(ctx, e.ID); err != nil && !errors.Is(err, mongo.ErrFileNotFound) {
			return err
		}
	}
	return err
}

func (gridFS) close() error { return nil }
