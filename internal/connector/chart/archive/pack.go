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

// Files is a chart's content by path.
type Files map[string][]byte

// Pack returns the archive of a chart's directory, without what its .helmignore names.
var Pack = worker.Task[Files, []byte]{Name: "pack", Run: func(env worker.Env, files Files) ([]byte, error) {
	return files.packDirectory(env.Limits)
}}

// PackLocal returns the archive of a chart's directory on this machine, as Helm would read it. It is for
// a client's own files, and runs in no worker.
func PackLocal(directory string) ([]byte, error) {
	// The server has the limits.
	limits := kdu.DefaultLimits()
	limits.Archive.Max, limits.Unpacked.Max, limits.File.Max = math.MaxInt32, math.MaxInt32, math.MaxInt32
	bound(limits)
	loaded, err := loader.LoadDir(directory)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", directory, err)
	}
	files := Files{}
	for _, file := range loaded.Raw {
		if files[file.Name] = file.Data; strings.Contains("/"+file.Name, "/templates/") {
			files[file.Name] = fromUTF16(file.Data)
		}
	}
	// Helm has found no rules in a .helmignore that is in UTF-16.
	return files.packDirectory(limits)
}

// fromUTF16 returns a text that has a byte-order mark as UTF-8, and any other as it is.
func fromUTF16(text []byte) []byte {
	// This decoder replaces what is malformed, and does not fail.
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	return decoded
}

// Part names a directory in an archive.
type Part struct {
	Archive   []byte
	Directory string
}

// Extract returns the archive of a chart that lies within another's.
var Extract = worker.Task[Part, []byte]{Name: "extract", Run: func(env worker.Env, part Part) ([]byte, error) {
	whole, err := unpack(part.Archive, env.Limits)
	if err != nil {
		return nil, err
	}
	files := Files{}
	for name, content := range whole {
		if inner, ok := strings.CutPrefix(name, part.Directory+"/"); ok {
			files[inner] = content
		}
	}
	if len(files) == 0 {
		return nil, kdu.Errorf(kdu.ChartNotFound, "the chart has no directory %.200q", part.Directory)
	}
	return files.packDirectory(env.Limits)
}}

// Addition is files to add to an archive.
type Addition struct {
	Archive []byte
	Files   Files
}

// Add returns the archive with the files.
var Add = worker.Task[Addition, []byte]{Name: "add", Run: func(env worker.Env, addition Addition) ([]byte, error) {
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

// DropIgnored removes the files that their .helmignore names.
func (f Files) DropIgnored() error {
	rules, err := ignore.Parse(bytes.NewReader(fromUTF16(f[ignore.HelmIgnore])))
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

// pack gives the same archive for the same files, so that its digest names them. They are in the
// order in which Helm walks a directory.
func (f Files) pack(limits kdu.Limits) ([]byte, error) {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	writer := tar.NewWriter(zipped)
	for _, name := range slices.SortedFunc(maps.Keys(f), func(a, b string) int { return slices.Compare(strings.Split(a, "/"), strings.Split(b, "/")) }) {
		err := writer.WriteHeader(&tar.Header{Name: "chart/" + name, Mode: 0o644, Size: int64(len(f[name]))})
		if err == nil {
			_, err = writer.Write(f[name])
		}
		if err != nil {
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
