package archive

import (
	"maps"
	"strings"

	"github.com/kdumgr/kdumgr/internal/connector/chart/pack"
	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Files maps each path in a chart to the file's content.
type Files = pack.Files

// Pack returns the archive of a chart directory, without the files that its .helmignore matches.
var Pack = worker.Task[Files, []byte]{Name: "pack", Run: func(env worker.Env, files Files) ([]byte, error) {
	return files.PackDirectory(env.Limits)
}}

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
	return files.PackDirectory(env.Limits)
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
	return files.Pack(env.Limits)
}}
