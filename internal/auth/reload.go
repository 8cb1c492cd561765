package auth

import (
	"bytes"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"
)

// reloadInterval is the shortest time between two reads of the same files.
const reloadInterval = time.Second

// Reloader holds a value that is parsed from files, and parses it again when they change. While the files
// cannot be read or parsed, as in the middle of a rotation, it keeps the last good value.
// It is safe for concurrent use.
type Reloader[T any] struct {
	paths []string
	parse func(contents [][]byte) (T, error)
	log   *slog.Logger

	mu       sync.Mutex
	readAt   time.Time
	contents [][]byte
	value    T
}

// newReloader fails if the files cannot be used now. parse gets their contents in the order of paths.
func newReloader[T any](log *slog.Logger, paths []string, parse func(contents [][]byte) (T, error)) (*Reloader[T], error) {
	r := &Reloader[T]{paths: paths, parse: parse, log: log}
	if _, err := r.reload(); err != nil {
		return nil, err
	}
	return r, nil
}

// Current returns the newest good value. It returns the same value for as long as the files do not change.
func (r *Reloader[T]) Current() T {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.readAt) < reloadInterval {
		return r.value
	}
	// Only a change is logged, so a broken file is reported once.
	changed, err := r.reload()
	switch {
	case changed && err != nil:
		r.log.Error("cannot use the changed files, so the last good version stays in force", "files", r.paths, "error", err)
	case changed:
		r.log.Info("reloaded", "files", r.paths)
	}
	return r.value
}

// reload reads the files, and parses them if they have changed since the last read.
func (r *Reloader[T]) reload() (changed bool, err error) {
	contents, err := readFiles(r.paths)
	changed = !slices.EqualFunc(contents, r.contents, bytes.Equal)
	r.readAt, r.contents = time.Now(), contents
	if !changed || err != nil {
		return changed, err
	}
	value, err := r.parse(contents)
	if err != nil {
		return true, err
	}
	r.value = value
	return true, nil
}

// readFiles reads all the files that it can, and returns the first error. An unreadable file has no content.
func readFiles(paths []string) ([][]byte, error) {
	contents := make([][]byte, len(paths))
	var firstErr error
	for i, path := range paths {
		content, err := os.ReadFile(path)
		if firstErr == nil {
			firstErr = err
		}
		contents[i] = content
	}
	return contents, firstErr
}
