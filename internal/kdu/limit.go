package kdu

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/docker/go-units"
)

// Bytes is a size. It is also a flag value that takes a unit, such as 64MiB.
type Bytes int64

// The units of Bytes.
const (
	KiB Bytes = 1 << 10
	MiB Bytes = 1 << 20
)

func (b Bytes) String() string { return units.BytesSize(float64(b)) }

// Set implements pflag.Value.
func (b *Bytes) Set(text string) error {
	size, err := units.RAMInBytes(text)
	*b = Bytes(size)
	return err
}

// Type implements pflag.Value.
func (*Bytes) Type() string { return "size" }

// Limit is a maximum, with the name of the server's flag that sets it.
type Limit[T Bytes | int | time.Duration] struct {
	Max  T
	Flag string
}

// Exceeded returns a LimitExceeded error that names the limit and its flag. comparison starts the message, as in
// "the archive is larger than".
func (l Limit[T]) Exceeded(comparison string) *Error {
	return Errorf(LimitExceeded, "%s the limit of %s (the server's --%s)", comparison, fmt.Sprint(l.Max), l.Flag)
}

// Reader returns a reader that fails with an error from Exceeded once it has read more than the limit.
func (l Limit[T]) Reader(r io.Reader, comparison string) io.Reader {
	return &limitedReader{r, int64(l.Max), l.Exceeded(comparison)}
}

type limitedReader struct {
	io.Reader
	left     int64
	exceeded error
}

func (r *limitedReader) Read(buffer []byte) (int, error) {
	n, err := r.Reader.Read(buffer)
	if r.left -= int64(n); r.left < 0 {
		return 0, r.exceeded
	}
	return n, err
}

// Limits caps the memory, storage and time that charts and values can cost a server.
type Limits struct {
	Archive, Unpacked, File, Values, Index, RenderMemory, Output, Lookup Limit[Bytes]
	Files, ValuesDepth                                                   Limit[int]
	RenderTime, FetchTime                                                Limit[time.Duration]
}

// DefaultLimits returns the limits that apply when no flag changes them.
func DefaultLimits() Limits {
	return Limits{
		Archive:      Limit[Bytes]{64 * MiB, "max-archive-size"},
		Unpacked:     Limit[Bytes]{256 * MiB, "max-unpacked-size"},
		File:         Limit[Bytes]{16 * MiB, "max-chart-file-size"},
		Files:        Limit[int]{50_000, "max-chart-files"},
		Values:       Limit[Bytes]{4 * MiB, "max-values-size"},
		ValuesDepth:  Limit[int]{100, "max-values-depth"},
		Index:        Limit[Bytes]{128 * MiB, "max-index-size"},
		FetchTime:    Limit[time.Duration]{2 * time.Minute, "max-fetch-time"},
		RenderTime:   Limit[time.Duration]{12 * time.Second, "max-render-time"},
		RenderMemory: Limit[Bytes]{1024 * MiB, "max-render-memory"},
		Output:       Limit[Bytes]{32 * MiB, "max-render-output"},
		Lookup:       Limit[Bytes]{32 * MiB, "max-lookup-size"},
	}
}

// maxValuesLimit is the highest setting of the limit on values. An operation's record holds the values as JSON, and must
// fit in a MongoDB document.
const maxValuesLimit = 8 * MiB

func (l Limit[T]) check() error {
	if l.Max <= 0 {
		return fmt.Errorf("--%s must be greater than 0", l.Flag)
	}
	return nil
}

// Check returns an error that names the flag of each limit that is out of range.
func (l Limits) Check() error {
	if l.Values.Max > maxValuesLimit {
		return fmt.Errorf("--%s must be at most %s", l.Values.Flag, maxValuesLimit)
	}
	return errors.Join(l.Archive.check(), l.Unpacked.check(), l.File.check(), l.Files.check(), l.Values.check(), l.ValuesDepth.check(),
		l.Index.check(), l.FetchTime.check(), l.RenderTime.check(), l.RenderMemory.check(), l.Output.check(), l.Lookup.check())
}
