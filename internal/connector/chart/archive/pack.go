package archive

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"path"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/ignore"

	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Files maps each path in a chart to the file's content.
type Files map[string][]byte

// Pack returns the archive of a chart directory, without the files that its .helmignore matches.
var Pack = worker.Task[Files, []byte]{Name: "pack", Run: func(env worker.Env, files Files) ([]byte, error) {
	return files.packDirectory(env.Limits)
}}

// PackLocal returns the archive of a chart directory on this machine, read as Helm reads it. It is for
// a client's own files, so it runs in the calling process.
func PackLocal(directory string) ([]byte, error) {
	// The server enforces its own size limits on the archive.
	limits := kdu.DefaultLimits()
	limits.Archive.Max, limits.Unpacked.Max, limits.File.Max = math.MaxInt32, math.MaxInt32, math.MaxInt32
	setLoaderLimits(limits)
	loaded, err := loader.LoadDir(directory)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", directory, err)
	}
	files := Files{}
	for _, file := range loaded.Raw {
		files[file.Name] = file.Data
		if strings.Contains("/"+file.Name, "/templates/") {
			files[file.Name] = toUTF8(file.Data)
		}
	}
	// packDirectory applies .helmignore again, because Helm finds no rules in a file that was saved as UTF-16.
	return files.packDirectory(limits)
}

// toUTF8 converts text that starts with a byte-order mark. It returns other text unchanged.
func toUTF8(text []byte) []byte {
	// This decoder cannot fail: it replaces malformed input.
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	return decoded
}

// ExtractRequest names a directory in an archive.
type ExtractRequest struct {
	Archive   *kdu.Blob
	Directory string
}

// Blob returns the archive, for the worker to stream.
func (r ExtractRequest) Blob() *kdu.Blob { return r.Archive }

// Extract returns the archive of a chart that is in a directory of another chart's archive.
var Extract = worker.Task[ExtractRequest, []byte]{Name: "extract", Run: func(env worker.Env, part ExtractRequest) ([]byte, error) {
	parentFiles, err := unpack(part.Archive, env.Limits)
	if err != nil {
		return nil, err
	}
	files := Files{}
	for name, content := range parentFiles {
		if inner, ok := strings.CutPrefix(name, part.Directory+"/"); ok {
			files[inner] = content
		}
	}
	if len(files) == 0 {
		return nil, kdu.Errorf(kdu.ChartNotFound, "the chart has no directory %.200q", part.Directory)
	}
	return files.packDirectory(env.Limits)
}}

// AddRequest is an archive and the files to add to it.
type AddRequest struct {
	Archive *kdu.Blob
	Files   Files
}

// Blob returns the archive, for the worker to stream.
func (r AddRequest) Blob() *kdu.Blob { return r.Archive }

// Add returns a copy of the archive that also has the files.
var Add = worker.Task[AddRequest, []byte]{Name: "add", Run: func(env worker.Env, addition AddRequest) ([]byte, error) {
	files, err := unpack(addition.Archive, env.Limits)
	if err != nil {
		return nil, err
	}
	maps.Copy(files, addition.Files)
	return files.pack(env.Limits)
}}

func (f Files) packDirectory(limits kdu.Limits) ([]byte, error) {
	if _, ok := f["Chart.yaml"]; !ok {
		return nil, kdu.Errorf(kdu.InvalidChart, "is not a chart: the directory has no Chart.yaml")
	}
	if err := f.DropIgnored(); err != nil {
		return nil, err
	}
	return f.pack(limits)
}

// DropIgnored removes the files that the chart's .helmignore matches.
func (f Files) DropIgnored() error {
	rules, err := ignore.Parse(bytes.NewReader(toUTF8(f[ignore.HelmIgnore])))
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

// pack is deterministic, so that the archive's digest identifies the files. It writes them in the
// order in which Helm walks a directory.
func (f Files) pack(limits kdu.Limits) ([]byte, error) {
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
