package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	helmignore = ".helmignore"
	// maxInlineBytesOfPlan leaves room for the values in a plan's request.
	maxInlineBytesOfPlan = kdumgrv1.MaxMessageSize - 4<<20
)

var (
	manifestExtensions = []string{".yaml", ".yml", ".json", ".tpl"}
	errEmptyChartName  = errors.New("the chart is empty: give a chart's path or reference, or . for the current directory")
)

// setChartSource sets a chart's source from what the user typed. A relative path starts from directory.
// As in Helm, a local path that exists wins over a repository's chart of the same name.
func (s *session) setChartSource(chart *kdumgrv1.Chart, directory, name string) error {
	storePath, isStorePath := strings.CutPrefix(name, "store:")
	switch {
	case name == "":
		return errEmptyChartName
	case isStorePath:
		chart.Source = &kdumgrv1.Chart_StorePath{StorePath: storePath}
	case strings.HasPrefix(name, "sha256:"):
		chart.Source = &kdumgrv1.Chart_Digest{Digest: name}
	case chart.GetRepositoryUrl() == "" && isLocalChart(directory, name):
		return s.loadLocalChart(chart, resolvePath(directory, name))
	default:
		chart.Source = &kdumgrv1.Chart_Ref{Ref: name}
	}
	return nil
}

// isLocalChart reports whether a name exists on the disk, or can only be meant as a path.
func isLocalChart(directory, name string) bool {
	if _, err := os.Stat(resolvePath(directory, name)); err == nil {
		return true
	}
	return filepath.IsAbs(name) || strings.HasPrefix(name, ".") || !isURL(name) && strings.HasSuffix(name, ".tgz")
}

// loadLocalChart sets a chart's source from an archive, a chart's directory, or a directory of plain manifests.
func (s *session) loadLocalChart(chart *kdumgrv1.Chart, path string) error {
	if _, err := os.Stat(filepath.Join(path, "Chart.yaml")); errors.Is(err, fs.ErrNotExist) {
		files, err := s.readManifests(path)
		if err != nil {
			return err
		}
		chart.Files = files
		return nil
	}
	archive, err := s.readArchive(path)
	if err != nil {
		return err
	}
	if chart.GetVerify() {
		// If there is no provenance file, the server says so.
		if provenance, err := os.ReadFile(path + ".prov"); err == nil {
			chart.Provenance = provenance
		}
	}
	// An upload is stored, which a plan must avoid, and which the role planner does not allow.
	if s.isPlan() && s.inlineBytes+len(archive) <= maxInlineBytesOfPlan {
		s.inlineBytes += len(archive)
		chart.Source = &kdumgrv1.Chart_Archive{Archive: archive}
		return nil
	}
	err = s.SetArchive(s.ctx, chart, archive)
	if s.isPlan() && status.Code(err) == codes.PermissionDenied {
		s.warn(fmt.Sprintf("%s has to be uploaded, because a plan's local charts are larger than %d MiB together: "+
			"publish the chart in a repository, and name it by its reference", path, maxInlineBytesOfPlan>>20))
	}
	return err
}

// readArchive reads a chart's archive, or packs a chart's directory into one.
func (s *session) readArchive(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return s.packer.Pack(path)
	}
	return readFile(path)
}

// readManifests returns a directory's manifests by their relative paths. It warns of each file that has another extension.
func (s *session) readManifests(directory string) (map[string]string, error) {
	names, err := s.listFiles(directory)
	if err != nil {
		return nil, err
	}
	manifests := map[string]string{}
	for _, name := range names {
		path := filepath.Join(directory, name)
		if !slices.Contains(manifestExtensions, strings.ToLower(filepath.Ext(name))) {
			s.warn(fmt.Sprintf("%s is left out, because a manifest's name ends in one of %s: list the file in %s, or add a Chart.yaml",
				path, strings.Join(manifestExtensions, ", "), helmignore))
			continue
		}
		manifests[name], err = s.readText(path)
		if err != nil {
			return nil, err
		}
	}
	if len(manifests) == 0 {
		return nil, fmt.Errorf("%s has neither a Chart.yaml nor manifests", directory)
	}
	return manifests, nil
}

// listFiles returns the sorted relative paths of a directory's files, without hidden files and those that .helmignore matches.
func (s *session) listFiles(directory string) ([]string, error) {
	if _, err := os.Stat(directory); err != nil {
		return nil, explainFileError(err)
	}
	// DropIgnored needs the content of .helmignore only.
	files := map[string][]byte{}
	err := fs.WalkDir(os.DirFS(directory), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		hidden := name != "." && strings.HasPrefix(entry.Name(), ".")
		switch {
		case name == helmignore:
			files[name], err = os.ReadFile(filepath.Join(directory, name))
			return err
		case hidden && entry.IsDir():
			return fs.SkipDir
		case !hidden && !entry.IsDir():
			files[name] = nil
		}
		return nil
	})
	if err != nil {
		return nil, explainFileError(err)
	}
	if err := s.packer.DropIgnored(files); err != nil {
		return nil, err
	}
	delete(files, helmignore)
	return slices.Sorted(maps.Keys(files)), nil
}
