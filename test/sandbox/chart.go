package sandbox

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
)

// PackChart returns the archive of the chart whose Chart.yaml is at the root of files.
func PackChart(files fs.FS) ([]byte, error) {
	var archive bytes.Buffer
	// Some tests pack tens of megabytes, which takes many seconds at the default level under the race detector.
	zipped, err := gzip.NewWriterLevel(&archive, gzip.BestSpeed)
	if err != nil {
		return nil, err
	}
	writer := tar.NewWriter(zipped)
	err = fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(files, name)
		if err != nil {
			return err
		}
		if err := writer.WriteHeader(&tar.Header{Name: "chart/" + name, Mode: 0o644, Size: int64(len(content))}); err != nil {
			return err
		}
		_, err = writer.Write(content)
		return err
	})
	err = errors.Join(err, writer.Close(), zipped.Close())
	return archive.Bytes(), err
}
