package storage

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"hash/crc32"
	"sync"

	"github.com/klauspost/compress/flate"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lru"
)

// No call here can fail: the levels are valid, and all writes are to memory.

var (
	// deflated caches the compressed blocks of recent parts, by the part's text.
	deflated = lru.New[string, []byte](2 * kdu.MiB)
	// deflaters are reused, because each allocates a megabyte of tables.
	deflaters = sync.Pool{New: func() any {
		deflater, _ := flate.NewWriter(nil, flate.DefaultCompression)
		return deflater
	}}
)

// gzipHeader is the minimal header of RFC 1952: deflate, with no file name, time or operating system.
const gzipHeader = "\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"

// zip returns the concatenated parts as one gzip member. It caches the compressed form of every part but the last, because a
// revision is written at least three times with the same chart and manifest. One gzip member for each part would need no
// hand-made header and trailer, but readers that use zlib stop after the first member.
func zip(parts [][]byte) []byte {
	zipped := []byte(gzipHeader)
	var sum, size uint32
	for i, part := range parts {
		sum, size = crc32.Update(sum, crc32.IEEETable, part), size+uint32(len(part))
		if i == len(parts)-1 {
			zipped = append(zipped, deflate(part, (*flate.Writer).Close)...)
			break
		}
		text := string(part)
		blocks, known := deflated.Get(text)
		if !known {
			// Flushed blocks end on a byte boundary, so any other blocks can follow them.
			blocks = deflate(part, (*flate.Writer).Flush)
			deflated.Put(text, blocks, kdu.Bytes(len(text)+cap(blocks)))
		}
		zipped = append(zipped, blocks...)
	}
	return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(zipped, sum), size)
}

func deflate(text []byte, end func(*flate.Writer) error) []byte {
	deflater, _ := deflaters.Get().(*flate.Writer)
	defer deflaters.Put(deflater)
	var blocks bytes.Buffer
	deflater.Reset(&blocks)
	_, _ = deflater.Write(text)
	_ = end(deflater)
	return blocks.Bytes()
}

// zipBest compresses exactly as Helm does. That is slow, and is needed only so that every release that fits for Helm fits here.
func zipBest(parts [][]byte) []byte {
	var zipped bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&zipped, gzip.BestCompression)
	_, _ = writer.Write(bytes.Join(parts, nil))
	_ = writer.Close()
	return zipped.Bytes()
}
