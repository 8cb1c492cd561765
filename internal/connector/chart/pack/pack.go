// Package pack turns a chart's files into an archive. Servers and clients both use it, so it imports only the light parts of Helm.
package pack

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/ignore"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Files maps each path in a chart to the file's content.
type Files map[string][]byte

// ToUTF8 converts text that starts with a byte-order mark. It returns other text unchanged.
func ToUTF8(text []byte) []byte {
	// This decoder cannot fail: it replaces malformed input.
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	return decoded
}

// SetLoaderLimits sets global variables of Helm's loader. This is safe because a worker process, like a client,
// loads one chart at a time.
func SetLoaderLimits(limits kdu.Limits) {
	loader.MaxDecompressedChartSize = int64(limits.Unpacked.Max)
	loader.MaxDecompressedFileSize = int64(limits.File.Max)
	loader.MaxChartTarEntryCount = limits.Files.Max
}

// PackDirectory is Pack for the files of a chart's directory. It leaves out those that .helmignore matches.
func (f Files) PackDirectory(limits kdu.Limits) ([]byte, error) {
	if _, ok := f["Chart.yaml"]; !ok {
		return nil, kdu.Errorf(kdu.InvalidChart, "is not a chart: the directory has no Chart.yaml")
	}
	if err := f.DropIgnored(); err != nil {
		return nil, err
	}
	return f.Pack(limits)
}

// DropIgnored removes the files that the chart's .helmignore matches.
func (f Files) DropIgnored() error {
	rules, err := ignore.Parse(bytes.NewReader(ToUTF8(f[ignore.HelmIgnore])))
	if err != nil {
		return kdu.Errorf(kdu.InvalidChart, "%s: %v", ignore.HelmIgnore, err)
	}
	rules.AddDefaults()
	info := func(name string, kind byte) fs.FileInfo { return (&tar.Header{Name: name, Typeflag: kind}).FileInfo() }
	maps.DeleteFunc(f, func(name string, _ []byte) bool {
		ignored := rules.Ignore(name, info(name, tar.TypeReg))
		for dir := path.Dir(name); dir != "." && !ignored; dir = path.Dir(dir) {
			ignored = rules.Ignore(dir, info(dir, tar.TypeDir))
		}
		return ignored
	})
	return nil
}

// Pack returns the archive of all the files. It is deterministic, so that the archive's digest identifies the files.
// It writes them in the order in which Helm walks a directory.
func (f Files) Pack(limits kdu.Limits) ([]byte, error) {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	writer := tar.NewWriter(zipped)
	bySegments := func(a, b string) int { return slices.Compare(strings.Split(a, "/"), strings.Split(b, "/")) }
	for _, name := range slices.SortedFunc(maps.Keys(f), bySegments) {
		if err := writeTarFile(writer, "chart/"+name, f[name]); err != nil {
			return nil, kdu.Errorf(kdu.InvalidChart, "the file %.200q cannot be packed: %v", name, err)
		}
	}
	if err := errors.Join(writer.Close(), zipped.Close()); err != nil {
		return nil, err
	}
	if kdu.Bytes(archive.Len()) > limits.Archive.Max {
		return nil, limits.Archive.Exceeded("the chart, packed, is larger than")
	}
	return archive.Bytes(), nil
}

func writeTarFile(writer *tar.Writer, name string, content []byte) error {
	if err := writer.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}); err != nil {
		return err
	}
	_, err := writer.Write(content)
	return err
}
