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
	// deflated has the blocks of the parts that were zipped last, by their text.
	deflated = lru.New[string, []byte](2 * kdu.MiB)
	// deflaters are kept because each has a megabyte of tables.
	deflaters = sync.Pool{New: func() any {
		deflater, _ := flate.NewWriter(nil, flate.DefaultCompression)
		return deflater
	}}
)

// gzipHeader says that deflate blocks follow, and nothing of their origin (RFC 1952).
const gzipHeader = "\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"

// zip returns the parts, joined, in gzip. Only the last is taken to be new: a revision is written at
// least three times with one chart and one manifest. A gzip member for each part would need no framing
// here, but zlib's readers stop after the first.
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
			// Flushed blocks end on a whole byte, so any others can follow them.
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

// zipTightly is Helm's own way. It is the slowest, and is needed only to fit all that Helm can.
func zipTightly(parts [][]byte) []byte {
	var zipped bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&zipped, gzip.BestCompression)
	_, _ = writer.Write(bytes.Join(parts, nil))
	_ = writer.Close()
	return zipped.Bytes()
}
