package connector

import (
	"fmt"

	"github.com/kdumgr/kdumgr/internal/connector/chart/archive"
	"github.com/kdumgr/kdumgr/internal/connector/chart/renderer"
	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/connector/local"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// WorkerCommand is the argument with which the server's binary must call ServeWorker.
const WorkerCommand = worker.Command

// WorkerMemory is the memory that a worker process may use without a part of the memory budget.
const WorkerMemory = worker.ProcessMemory

// SilenceLibraries turns off the process-wide loggers of Helm and client-go.
func SilenceLibraries() { local.SilenceLibraries() }

// ServeWorker turns this process into one of a server's workers.
func ServeWorker() {
	SilenceLibraries()
	renderer.ServeWorker()
}

// NewRenderPool returns a pool of up to size worker processes. The caller must close it.
func NewRenderPool(size int, limits kdu.Limits) *RenderPool { return renderer.NewPool(size, limits) }

// PackLocal returns the archive of a chart directory on a client's machine, without the files that its
// .helmignore names.
func PackLocal(directory string) ([]byte, error) {
	SilenceLibraries()
	chart, err := local.LoadChart(directory)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", directory, err)
	}
	return chart.Pack()
}

// DropIgnored removes the files that a chart's .helmignore names from the map, whose keys are paths.
func DropIgnored(files map[string][]byte) error { return archive.Files(files).DropIgnored() }
