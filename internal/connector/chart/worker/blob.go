package worker

import (
	"bytes"
	"context"
	"io"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// chunkSize is how much of a blob the server has in memory at a time.
const chunkSize = kdu.MiB

// blobInput is a task's input that has a blob in it. The blob may be nil.
type blobInput interface{ Blob() *kdu.Blob }

// blobOf returns the blob that a task's input is or has, or nil. The server streams that blob to the worker process, where the
// task can open it once.
func blobOf[In any](input In) *kdu.Blob {
	switch input := any(input).(type) {
	case *kdu.Blob:
		return input
	case blobInput:
		return input.Blob()
	}
	return nil
}

// chunkSource is the server's side of the stream.
type chunkSource struct {
	content io.ReadCloser
	buffer  bytes.Buffer
}

// openChunks accepts a nil blob.
func openChunks(ctx context.Context, blob *kdu.Blob) (*chunkSource, error) {
	if blob == nil {
		return &chunkSource{content: io.NopCloser(bytes.NewReader(nil))}, nil
	}
	content, err := blob.Open(ctx)
	return &chunkSource{content: content}, err
}

func (s *chunkSource) next() (chunk, error) {
	s.buffer.Reset()
	size, err := s.buffer.ReadFrom(io.LimitReader(s.content, int64(chunkSize)))
	return chunk{Data: s.buffer.Bytes(), Last: size < int64(chunkSize)}, err
}

// verify reads what the task has left, because a blob that is damaged fails only at its end.
func (s *chunkSource) verify() error {
	_, err := io.Copy(io.Discard, s.content)
	return err
}

// chunkReader is the worker process's side of the stream.
type chunkReader struct {
	server  serverConn
	current chunk
}

func (r *chunkReader) Read(buffer []byte) (int, error) {
	for len(r.current.Data) == 0 {
		if r.current.Last {
			return 0, io.EOF
		}
		r.server.send(response{WantsChunk: true})
		r.current = (<-r.server.requests).Chunk
	}
	n := copy(buffer, r.current.Data)
	r.current.Data = r.current.Data[n:]
	return n, nil
}
