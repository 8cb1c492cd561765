// Package archive loads and packs chart archives. Its tasks run in a worker process.
package archive

import (
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"

	"github.com/kdumgr/kdumgr/internal/connector/chart/pack"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Load returns the chart in an archive.
func Load(archive *kdu.Blob, limits kdu.Limits) (*chart.Chart, error) {
	files, err := loadFiles(archive, limits)
	if err != nil {
		return nil, err
	}
	loaded, err := loader.LoadFiles(files)
	if err != nil {
		return nil, loaderError(err, limits)
	}
	sortSubcharts(loaded)
	return loaded, nil
}

// loadFiles reads an archive to its very end, where a damaged one fails.
func loadFiles(archive *kdu.Blob, limits kdu.Limits) ([]*loader.BufferedFile, error) {
	content, err := archive.Open(context.Background())
	if err != nil {
		return nil, err
	}
	defer func() { _ = content.Close() }()
	pack.SetLoaderLimits(limits)
	files, err := loader.LoadArchiveFiles(content)
	if err != nil {
		return nil, loaderError(err, limits)
	}
	_, err = io.Copy(io.Discard, content)
	return files, err
}

func unpack(archive *kdu.Blob, limits kdu.Limits) (Files, error) {
	loaded, err := loadFiles(archive, limits)
	if err != nil {
		return nil, err
	}
	files := Files{}
	for _, file := range loaded {
		files[file.Name] = file.Data
	}
	return files, nil
}

// loaderError converts an error of Helm's loader. It matches on the text, because those errors have no types.
func loaderError(err error, limits kdu.Limits) error {
	message := err.Error()
	file, _, tooLarge := strings.Cut(message, " is larger than the maximum file size")
	switch {
	case tooLarge:
		_, name, _ := strings.Cut(file, `"`)
		return limits.File.Exceeded(`the chart's file "` + name + " is larger than")
	case strings.Contains(message, "exceeds maximum decompressed size"):
		return limits.Unpacked.Exceeded("the chart, unpacked, is larger than")
	case strings.Contains(message, " tar entries"):
		return limits.Files.Exceeded("the chart has more files than")
	case errors.Is(err, gzip.ErrHeader), errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return kdu.Errorf(kdu.InvalidChart, "is not a chart: send a complete .tgz, as `helm package` writes it")
	}
	return kdu.Errorf(kdu.InvalidChart, "is not a chart: %v", err)
}

// sortSubcharts makes the order of subcharts, and so of their CRDs, deterministic. Helm's loader takes the order from a map.
func sortSubcharts(c *chart.Chart) {
	slices.SortFunc(c.Dependencies(), func(a, b *chart.Chart) int {
		return cmp.Or(cmp.Compare(a.Name(), b.Name()), cmp.Compare(a.Metadata.Version, b.Metadata.Version))
	})
	for _, subchart := range c.Dependencies() {
		sortSubcharts(subchart)
	}
}
