package kdu

import (
	"errors"
	"fmt"
	"time"

	"github.com/docker/go-units"
)

// Bytes is a size. As a flag it takes a unit: 64MiB.
type Bytes int64

// The units.
const (
	KiB Bytes = 1 << 10
	MiB Bytes = 1 << 20
)

func (b Bytes) String() string { return units.BytesSize(float64(b)) }

// Set reads a flag.
func (b *Bytes) Set(text string) error {
	size, err := units.RAMInBytes(text)
	*b = Bytes(size)
	return err
}

// Type names the flag's kind in the help.
func (*Bytes) Type() string { return "size" }

// Limit is a bound that a server's flag sets.
type Limit[T Bytes | int | time.Duration] struct {
	Max  T
	Flag string
}

// Exceeded returns the error for something that is past the limit. what ends in a comparison, such
// as "the archive is larger than".
func (l Limit[T]) Exceeded(what string) *Error {
	return Errorf(LimitExceeded, "%s the limit of %s (the server's --%s)", what, fmt.Sprint(l.Max), l.Flag)
}

// Limits bounds what charts and values can cost a server.
type Limits struct {
	Archive, Unpacked, File, Values, Index, RenderMemory, Output Limit[Bytes]
	Files, ValuesDepth                                           Limit[int]
	RenderTime, FetchTime                                        Limit[time.Duration]
}

// DefaultLimits returns the limits of a server without flags.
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
	}
}

// mostValues keeps an operation's record, which has its values as JSON, within a MongoDB document.
const mostValues = 8 * MiB

func (l Limit[T]) check() error {
	if l.Max <= 0 {
		return fmt.Errorf("--%s must be more than 0", l.Flag)
	}
	return nil
}

// Check refuses limits that cannot work.
func (l Limits) Check() error {
	if l.Values.Max > mostValues {
		return fmt.Errorf("--%s can be %s at most", l.Values.Flag, mostValues)
	}
	return errors.Join(l.Archive.check(), l.Unpacked.check(), l.File.check(), l.Files.check(), l.Values.check(), l.ValuesDepth.check(),
		l.Index.check(), l.FetchTime.check(), l.RenderTime.check(), l.RenderMemory.check(), l.Output.check())
}
