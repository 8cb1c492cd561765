package fsync

import (
	"bytes"
	"context"
	"io"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// The driver's GridFS streams take 16 MiB each, so the functions in this file read and write chunks themselves.

const (
	// spoolCollection is apart from the bucket, so that OSM never sees an unfinished file.
	spoolCollection = "spool"
	// spoolLifetime is when MongoDB deletes the chunks that a dead server has left.
	spoolLifetime = 24 * time.Hour
	// chunksPerBatch is how many chunks a reader holds.
	chunksPerBatch = 4
)

type chunk struct {
	File    bson.ObjectID `bson:"files_id"`
	Number  int           `bson:"n"`
	Data    []byte        `bson:"data"`
	Created time.Time     `bson:"created"`
}

func (g gridFS) spool(ctx context.Context, content io.Reader) (openFunc, func(), error) {
	chunks, id := g.db.Collection(spoolCollection), bson.NewObjectID()
	_, err := chunks.Indexes().CreateMany(ctx, []mongo.IndexModel{
		{Keys: bson.D{{Key: "files_id", Value: 1}, {Key: "n", Value: 1}}},
		{Keys: bson.M{"created": 1}, Options: options.Index().SetExpireAfterSeconds(int32(spoolLifetime.Seconds()))},
	})
	if err != nil {
		return nil, nil, err
	}
	remove := func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		// After a failure, spoolLifetime applies.
		_, _ = chunks.DeleteMany(ctx, bson.M{"files_id": id})
	}
	length, err := writeChunks(ctx, chunks, id, content)
	if err != nil {
		remove()
		return nil, nil, err
	}
	return func(ctx context.Context) (io.ReadCloser, error) { return openChunks(ctx, chunks, id, length) }, remove, nil
}

func writeChunks(ctx context.Context, chunks *mongo.Collection, id bson.ObjectID, content io.Reader) (length int, err error) {
	var data bytes.Buffer
	for number := 0; ; number++ {
		data.Reset()
		size, err := data.ReadFrom(io.LimitReader(content, int64(mongo.DefaultGridFSChunkSize)))
		if err != nil || size == 0 {
			return length, err
		}
		if _, err := chunks.InsertOne(ctx, chunk{File: id, Number: number, Data: data.Bytes(), Created: time.Now()}); err != nil {
			return length, err
		}
		length += int(size)
	}
}

// chunkReader reads a file's chunks in their order.
type chunkReader struct {
	ctx    context.Context
	cursor *mongo.Cursor
	data   []byte
	// left is how many bytes the chunks that are still to come should have.
	left int
}

func openChunks[ID bson.ObjectID | bson.RawValue](ctx context.Context, chunks *mongo.Collection, id ID, length int) (io.ReadCloser, error) {
	cursor, err := chunks.Find(ctx, bson.M{"files_id": id}, options.Find().SetSort(bson.M{"n": 1}).SetBatchSize(chunksPerBatch))
	if err != nil {
		return nil, err
	}
	return &chunkReader{ctx: ctx, cursor: cursor, left: length}, nil
}

func (r *chunkReader) Read(buffer []byte) (int, error) {
	for len(r.data) == 0 {
		if r.left <= 0 {
			return 0, io.EOF
		}
		if !r.cursor.Next(r.ctx) {
			if err := r.cursor.Err(); err != nil {
				return 0, err
			}
			return 0, errReplaced
		}
		_, r.data, _ = r.cursor.Current.Lookup("data").BinaryOK()
		r.left -= len(r.data)
	}
	n := copy(buffer, r.data)
	r.data = r.data[n:]
	return n, nil
}

func (r *chunkReader) Close() error { return r.cursor.Close(r.ctx) }
