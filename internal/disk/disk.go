// Package disk finds out whether a disk is full.
package disk

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"
)

// probe is as much as a disk must have room for.
var probe = make([]byte, 256<<10)

// IsFull reports whether a write failed for lack of room, on the disk or within a quota.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EFBIG)
}

// okFor is how long a disk that had room is assumed to have it still.
const okFor = 500 * time.Millisecond

// Disk is the disk of a directory. It is safe for concurrent use.
type Disk struct {
	Directory string
	lastOK    atomic.Pointer[time.Time]
}

// CheckRoom returns an error if the disk is full. It tries to write, because the free space that a file system reports says
// nothing of quotas and inodes. Other errors are not its concern: a file store may be read-only.
func (d *Disk) CheckRoom() error {
	if last := d.lastOK.Load(); last != nil && time.Since(*last) < okFor {
		return nil
	}
	file, err := os.CreateTemp(d.Directory, ".probe")
	if err == nil {
		// Without a name, the file cannot be left behind.
		_ = os.Remove(file.Name())
		_, err = file.Write(probe)
		err = errors.Join(err, file.Close())
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok && IsFull(errno) {
		return fmt.Errorf("the disk of %s is full: %w", d.Directory, errno)
	}
	d.lastOK.Store(new(time.Now()))
	return nil
}
