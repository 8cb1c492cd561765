package fsync

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

const (
	// maxInMemory is the size up to which spooled content stays in memory.
	maxInMemory = 512 * kdu.KiB
	// maxSpooled is how many larger files a server spools at a time, which limits the space that they take.
	maxSpooled = 128
	// maxSpoolWait is how long a call waits for its turn. The calls ahead of it may each be waiting for a second file.
	maxSpoolWait = 10 * time.Second
)

// Spool reads an upload or a download to its end, and keeps it in the file store, under no name, until discard is called. An error
// of the reader is returned as it is.
func (s *Store) Spool(ctx context.Context, content io.Reader) (blob *kdu.Blob, discard func(), err error) {
	var head bytes.Buffer
	size, err := head.ReadFrom(io.LimitReader(content, int64(maxInMemory)))
	if err != nil {
		return nil, nil, err
	}
	if size < int64(maxInMemory) {
		return kdu.BlobOf(head.Bytes()), func() {}, nil
	}
	return s.SpoolToFile(ctx, io.MultiReader(&head, content))
}

// SpoolToFile is like Spool, but uses a file even for small content, and reads nothing until it is its turn. It returns MemoryFull
// if its turn does not come soon.
func (s *Store) SpoolToFile(ctx context.Context, content io.Reader) (blob *kdu.Blob, discard func(), err error) {
	waitCtx, cancel := context.WithTimeout(ctx, maxSpoolWait)
	defer cancel()
	if s.spooled.Acquire(waitCtx, 1) != nil {
		if err := ctx.Err(); err != nil {
			return nil, nil, err
		}
		return nil, nil, kdu.Errorf(kdu.MemoryFull, "the server has %d other uploads and large downloads under way: try again shortly", maxSpooled)
	}
	// The content may be secret, and only this call needs to read it.
	encrypt := newTemporaryCipher()
	source := &hashingReader{Reader: content, hash: sha256.New()}
	open, remove, err := s.backend.spool(ctx, encrypt(source))
	if err != nil {
		s.spooled.Release(1)
		if source.err != nil {
			return nil, nil, source.err
		}
		return nil, nil, unavailable("write", "a temporary file", err)
	}
	blob = &kdu.Blob{Digest: source.digest(), Size: source.size}
	blob.Open = func(ctx context.Context) (io.ReadCloser, error) {
		file, err := open(ctx)
		if err != nil {
			return nil, unavailable("read", "a temporary file", err)
		}
		damaged := unavailable("read", "a temporary file", errors.New("its content has changed"))
		return newVerifyingReader(encrypt(storeReader{file, "a temporary file"}), file, blob.Digest, damaged), nil
	}
	return blob, func() {
		remove()
		s.spooled.Release(1)
	}, nil
}

// newTemporaryCipher returns a function that encrypts a stream with a new key, or decrypts a stream that it has encrypted.
func newTemporaryCipher() func(io.Reader) io.Reader {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // rand.Read never fails.
	// NewCipher fails only for a key of another length.
	block, _ := aes.NewCipher(key)
	return func(r io.Reader) io.Reader {
		return cipher.StreamReader{S: cipher.NewCTR(block, make([]byte, aes.BlockSize)), R: r}
	}
}

// hashingReader notes the digest and the size of what has been read, and the reader's error.
type hashingReader struct {
	io.Reader
	hash hash.Hash
	size kdu.Bytes
	err  error
}

func (r *hashingReader) Read(buffer []byte) (int, error) {
	n, err := r.Reader.Read(buffer)
	r.hash.Write(buffer[:n])
	r.size += kdu.Bytes(n)
	if err != io.EOF {
		r.err = err
	}
	return n, err
}

func (r *hashingReader) digest() kdu.Digest {
	return kdu.Digest(fmt.Sprintf("sha256:%x", r.hash.Sum(nil)))
}

// verifyingReader reads a file of the store, and ends with the error damaged unless the content has the wanted digest.
type verifyingReader struct {
	hashingReader
	io.Closer
	wanted  kdu.Digest
	damaged error
}

func newVerifyingReader(content io.Reader, file io.Closer, wanted kdu.Digest, damaged error) io.ReadCloser {
	return &verifyingReader{hashingReader{Reader: content, hash: sha256.New()}, file, wanted, damaged}
}

func (r *verifyingReader) Read(buffer []byte) (int, error) {
	n, err := r.hashingReader.Read(buffer)
	if errors.Is(err, io.EOF) && r.digest() != r.wanted {
		return 0, r.damaged
	}
	return n, err
}
