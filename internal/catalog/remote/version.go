package remote

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// VersionConstraint is the version or the range of versions that a caller asks for.
type VersionConstraint struct {
	// text is empty if the caller named no version.
	text   string
	semver *semver.Constraints
}

// ParseVersionConstraint parses a version or a range. Empty text allows every stable version and, with
// devel, every prerelease too.
func ParseVersionConstraint(text string, devel bool) (VersionConstraint, error) {
	trimmed := strings.TrimSpace(text)
	anyVersion := "*"
	if devel {
		anyVersion = ">=0.0.0-0"
	}
	parsed, err := semver.NewConstraint(cmp.Or(trimmed, anyVersion))
	if err != nil {
		return VersionConstraint{}, kdu.Errorf(kdu.InvalidArgument,
			"%.80q is neither a version such as 1.2.3 nor a range such as ^1.2", text)
	}
	return VersionConstraint{text: trimmed, semver: parsed}, nil
}

// IsExact reports whether the constraint is one full version, so that no newly published version can be a better match.
func (c VersionConstraint) IsExact() bool { return isFullVersion(c.text) }

func isFullVersion(text string) bool {
	_, err := semver.StrictNewVersion(strings.TrimPrefix(text, "v"))
	return err == nil
}

// Check is for a source that has only one version of a chart. It refuses the chart if the caller asked for another version.
func (c VersionConstraint) Check(name, version string) error {
	if c.text == "" {
		return nil
	}
	parsed, err := semver.NewVersion(version)
	if err != nil || !c.semver.Check(parsed) {
		return kdu.Errorf(kdu.VersionNotFound, "the chart is %s %s, which does not match the requested version %q", name, version, c.text)
	}
	return nil
}

// Version is one version of a chart. Item is the index entry or the tag that has this version.
type Version[T any] struct {
	Number *semver.Version
	Item   T
}

// Versions are the versions of one chart, newest first.
type Versions[T any] []Version[T]

// SortVersions sorts items by their version. Like Helm, it skips an item whose version is not a semantic version.
func SortVersions[T any](items []T, versionOf func(T) string) Versions[T] {
	versions := make(Versions[T], 0, len(items))
	for _, item := range items {
		if parsed, err := semver.NewVersion(versionOf(item)); err == nil {
			versions = append(versions, Version[T]{Number: parsed, Item: item})
		}
	}
	slices.SortStableFunc(versions, func(a, b Version[T]) int { return b.Number.Compare(a.Number) })
	return versions
}

// Choose returns the version that is written exactly as the constraint is, or else the newest version that
// meets the constraint. chart names the chart in errors.
func (v Versions[T]) Choose(chart string, constraint VersionConstraint) (Version[T], error) {
	i := slices.IndexFunc(v, func(version Version[T]) bool { return version.Number.Original() == constraint.text })
	if i < 0 {
		i = slices.IndexFunc(v, func(version Version[T]) bool { return constraint.semver.Check(version.Number) })
	}
	switch {
	case i >= 0:
		return v[i], nil
	case constraint.text == "":
		return Version[T]{}, kdu.Errorf(kdu.VersionNotFound, "%s has only prereleases: set devel, or name one of %s", chart, v.nearest(""))
	}
	return Version[T]{}, v.notFoundError(chart, constraint.text)
}

func (v Versions[T]) notFoundError(chart, requested string) error {
	return kdu.Errorf(kdu.VersionNotFound, "%s has no version %.80q: the nearest are %s", chart, requested, v.nearest(requested))
}

var versionNumber = regexp.MustCompile(`\d+(\.\d+){0,2}`)

// nearest lists five versions around the first version number in requested, or the newest five if it has no number.
func (v Versions[T]) nearest(requested string) string {
	const count = 5
	middle := 0
	if target, err := semver.NewVersion(versionNumber.FindString(requested)); err == nil {
		middle, _ = slices.BinarySearchFunc(v, target, func(version Version[T], target *semver.Version) int {
			return target.Compare(version.Number)
		})
	}
	start := max(0, min(middle-count/2, len(v)-count))
	var names []string
	for _, version := range v[start:min(start+count, len(v))] {
		names = append(names, version.Number.Original())
	}
	return strings.Join(names, ", ")
}
