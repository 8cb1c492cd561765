package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// inlineBytes is the size up to which an archive travels in its request.
const inlineBytes = 1 << 20

// readText reads a file, or with "-" the standard input, in UTF-8 or in the UTF-16 that PowerShell writes.
func (s *session) readText(name string) (string, error) {
	read := os.ReadFile
	if name == "-" {
		read = func(string) ([]byte, error) { return io.ReadAll(s.in) }
	}
	raw, err := read(name)
	if err != nil {
		return "", err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil || !utf8.Valid(text) {
		return "", fmt.Errorf("%s is neither UTF-8 nor UTF-16 with a byte-order mark: save it as UTF-8", name)
	}
	return string(text), nil
}

func isURL(text string) bool { return strings.Contains(text, "://") }

// valuesFrom returns the layer for a file, or for a URL, which the server fetches.
func (s *session) valuesFrom(name string) (*kdumgrv1.ValuesLayer, error) {
	if isURL(name) {
		return &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_Url{Url: name}}, nil
	}
	text, err := s.readText(name)
	return &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_Yaml{Yaml: text}}, err
}

var errNoChart = errors.New("the chart is empty: name one, or write . for this directory")

// locate gives a chart the source that a person has named. As in Helm, a path below base comes first.
func (s *session) locate(chart *kdumgrv1.Chart, base, name string) error {
	path, inStore := strings.CutPrefix(name, "store:")
	_, err := os.Stat(within(base, name))
	switch {
	case name == "":
		return errNoChart
	case inStore:
		chart.Source = &kdumgrv1.Chart_StorePath{StorePath: path}
	case strings.HasPrefix(name, "sha256:"):
		chart.Source = &kdumgrv1.Chart_Digest{Digest: name}
	case chart.GetRepositoryUrl() == "" && (err == nil || filepath.IsAbs(name) || strings.HasPrefix(name, ".") || !isURL(name) && strings.HasSuffix(name, ".tgz")):
		return s.load(chart, within(base, name))
	default:
		chart.Source = &kdumgrv1.Chart_Ref{Ref: name}
	}
	return nil
}

func within(base, path string) string {
	if filepath.IsAbs(path) || isURL(path) {
		return path
	}
	return filepath.Join(base, path)
}

// load gives a chart the content of an archive, of a chart's directory, or of one with plain manifests.
func (s *session) load(chart *kdumgrv1.Chart, path string) error {
	if _, err := os.Stat(filepath.Join(path, "Chart.yaml")); errors.Is(err, fs.ErrNotExist) {
		chart.Files, err = s.readManifests(path)
		return err
	}
	archive, err := s.archiveAt(path)
	if err != nil {
		return err
	}
	if provenance, err := os.ReadFile(path + ".prov"); err == nil && chart.GetVerify() {
		chart.Provenance = provenance
	}
	if chart.Source = (&kdumgrv1.Chart_Archive{Archive: archive}); len(archive) > inlineBytes {
		uploaded, err := s.uploadArchive(archive)
		chart.Source = &kdumgrv1.Chart_Digest{Digest: uploaded.GetDigest()}
		return err
	}
	return nil
}

func (s *session) archiveAt(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return s.Pack(path)
	}
	return os.ReadFile(path)
}

// readManifests leaves out hidden and ignored files, and warns of those that are no manifest by their name.
func (s *session) readManifests(directory string) (map[string]string, error) {
	if _, err := os.Stat(directory); err != nil {
		return nil, err
	}
	const rules = ".helmignore"
	found := map[string][]byte{}
	err := fs.WalkDir(os.DirFS(directory), ".", func(name string, entry fs.DirEntry, err error) error {
		hidden := err == nil && name != "." && strings.HasPrefix(entry.Name(), ".")
		switch {
		case name == rules:
			found[name], err = os.ReadFile(filepath.Join(directory, name))
		case hidden && entry.IsDir():
			return fs.SkipDir
		case err == nil && !hidden && !entry.IsDir():
			found[name] = nil
		}
		return err
	})
	err = cmp.Or(err, s.DropIgnored(found))
	delete(found, rules)
	files := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		if path := filepath.Join(directory, name); !slices.Contains([]string{".yaml", ".yml", ".json", ".tpl"}, strings.ToLower(filepath.Ext(name))) {
			s.warn([]string{path + " is no manifest by its name, and is left out: add it to " + rules + ", or add a Chart.yaml"})
		} else if err == nil {
			files[name], err = s.readText(path)
		}
	}
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("%s has neither a Chart.yaml nor manifests", directory)
	}
	return files, err
}

func (s *session) uploadArchive(archive []byte) (resp *kdumgrv1.UploadChartResponse, err error) {
	err = s.outlast(s.ctx, func(func()) error {
		stream, err := s.UploadChart(s.ctx)
		if err != nil {
			return err
		}
		for chunk := range slices.Chunk(archive, inlineBytes) {
			// Why the stream has ended comes with its reply.
			if stream.Send(&kdumgrv1.UploadChartRequest{Chunk: chunk}) != nil {
				break
			}
		}
		resp, err = stream.CloseAndRecv()
		return err
	})
	return resp, err
}
