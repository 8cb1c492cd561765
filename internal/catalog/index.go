package catalog

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kdumgr/kdumgr/internal/catalog/remote"
	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

const (
	// maxIndexAge is how long a cached index is used without asking its repository.
	maxIndexAge = time.Minute
	// maxSmallIndex is the size up to which an index is cheap enough to fetch for each request that wants the newest version.
	maxSmallIndex = 4 * kdu.MiB
)

type sha256Sum = [sha256.Size]byte

// repositoryIndex is a repository's parsed index.yaml. It is immutable.
type repositoryIndex struct {
	charts map[string]remote.Versions[connector.IndexEntry]
	// size, digest and etag describe the file.
	size   kdu.Bytes
	digest kdu.Digest
	etag   string
	// checkTime is the start of the last request that downloaded the file or found it unchanged.
	checkTime time.Time
}

// sortEntries sorts each chart's entries by version, and drops those without a URL.
func sortEntries(entries map[string][]connector.IndexEntry) map[string]remote.Versions[connector.IndexEntry] {
	charts := make(map[string]remote.Versions[connector.IndexEntry], len(entries))
	for name, all := range entries {
		all = slices.DeleteFunc(all, func(entry connector.IndexEntry) bool { return len(entry.URLs) == 0 })
		charts[name] = remote.SortVersions(all, func(entry connector.IndexEntry) string { return entry.Version })
	}
	return charts
}

// isFreshFor reports whether a request may use the index without asking the repository. updateTime is when
// the repository was last added or updated.
func (x *repositoryIndex) isFreshFor(constraint remote.VersionConstraint, updateTime time.Time) bool {
	isRecent := x.checkTime.After(updateTime) && time.Since(x.checkTime) < maxIndexAge
	return isRecent && (constraint.IsExact() || x.size > maxSmallIndex)
}

// choose returns the entry for a chart's best matching version. repository names the repository in errors.
func (x *repositoryIndex) choose(repository, name string, constraint remote.VersionConstraint) (connector.IndexEntry, error) {
	if len(x.charts[name]) > 0 {
		version, err := x.charts[name].Choose(fmt.Sprintf("chart %q in %s", name, repository), constraint)
		return version.Item, err
	}
	hint := ""
	if similar := x.similarNames(name); len(similar) > 0 {
		hint = ": it has " + kdu.Enumerate(similar, ", ")
	}
	return connector.IndexEntry{}, kdu.Errorf(kdu.ChartNotFound, "%s has no chart %.140q%s", repository, name, hint)
}

// similarNames returns the other chart names that contain the name or are contained in it, ignoring case.
func (x *repositoryIndex) similarNames(name string) []string {
	var similar []string
	for _, other := range slices.Sorted(maps.Keys(x.charts)) {
		a, b := strings.ToLower(name), strings.ToLower(other)
		if other != name && (strings.Contains(a, b) || strings.Contains(b, a)) {
			similar = append(similar, other)
		}
	}
	return similar
}
