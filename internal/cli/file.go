package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/kdumgr/kdumgr/internal/client"
)

// stdinName is the file name that stands for the standard input.
const stdinName = "-"

// readText reads a file or the standard input. The text may be UTF-8, or the UTF-16 that PowerShell writes.
func (s *session) readText(name string) (string, error) {
	raw, err := s.readFileOrStdin(name)
	if err != nil {
		return "", err
	}
	return client.DecodeText(describeFile(name), raw)
}

func (s *session) readFileOrStdin(name string) ([]byte, error) {
	if name == stdinName {
		return io.ReadAll(s.stdin)
	}
	return readFile(name)
}

func readFile(path string) ([]byte, error) {
	content, err := os.ReadFile(path)
	return content, explainFileError(err)
}

// explainFileError drops the name of the system call from an error of package os. Other errors, and nil, stay as they are.
func explainFileError(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot read %s: %w", pathErr.Path, pathErr.Err)
	}
	return err
}

// describeFile returns a file's name for a message.
func describeFile(name string) string {
	if name == stdinName {
		return "the standard input"
	}
	return name
}

func isURL(text string) bool { return strings.Contains(text, "://") }

// resolvePath joins a relative path to a directory. An absolute path or a URL stays as it is.
func resolvePath(directory, path string) string {
	if filepath.IsAbs(path) || isURL(path) {
		return path
	}
	return filepath.Join(directory, path)
}
