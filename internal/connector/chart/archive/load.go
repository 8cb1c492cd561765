// Package archive reads and writes charts' archives. Its tasks run in a worker.
package archive

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Load returns the chart in an archive.
func Load(archive []byte, limits kdu.Limits) (*chart.Chart, error) {
	bound(limits)
	loaded, err := loader.LoadArchive(bytes.NewReader(archive))
	if err != nil {
		return nil, explain(err, limits)
	}
	sortSubcharts(loaded)
	return loaded, nil
}

func unpack(archive []byte, limits kdu.Limits) (Files, error) {
	bound(limits)
	loaded, err := loader.LoadArchiveFiles(bytes.NewReader(archive))
	if err != nil {
		return nil, explain(err, limits)
	}
	files := Files{}
	for _, file := range loaded {
		files[file.Name] = file.Data
	}
	return files, nil
}

// bound sets Helm's limits, which are the whole process's. A worker runs one task at a time.
func bound(limits kdu.Limits) {
	loader.MaxDecompressedChartSize, loader.MaxDecompressedFileSize = int64(limits.Unpacked.Max), int64(limits.File.Max)
	loader.MaxChartTarEntryCount = limits.Files.Max
}

// explain tells Helm's errors apart by their words, as they have no types.
func explain(err error, limits kdu.Limits) error {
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
		return kdu.Errorf(kdu.InvalidChart, "is not a chart: it must be a whole .tgz, as `helm package` writes it")
	}
	return kdu.Errorf(kdu.InvalidChart, "is not a chart: %v", err)
}

// sortSubcharts takes the chance out of their order, and so out of that of their CRDs.
func sortSubcharts(c *chart.Chart) {
	slices.SortFunc(c.Dependencies(), func(a, b *chart.Chart) int {
		return cmp.Or(cmp.Compare(a.Name(), b.Name()), cmp.Compare(a.Metadata.Version, b.Metadata.Version))
	})
	for _, subchart := range c.Dependencies() {
		sortSubcharts(subchart)
	}
}
