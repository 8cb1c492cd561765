package remote

import (
	"regexp"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Wish is the version that a caller asks for.
type Wish struct {
	text   string
	ranges *semver.Constraints
}

// ParseWish reads a version or a range. Without one it is for the newest, which with devel may be a prerelease.
func ParseWish(text string, devel bool) (Wish, error) {
	wish := Wish{text: strings.TrimSpace(text)}
	var err error
	switch {
	case wish.text != "":
		wish.ranges, err = semver.NewConstraint(wish.text)
	case devel:
		wish.ranges, err = semver.NewConstraint(">=0.0.0-0")
	default:
		wish.ranges, err = semver.NewConstraint("*")
	}
	if err != nil {
		return Wish{}, kdu.Errorf(kdu.InvalidArgument, "%.80q is neither a version such as 1.2.3 nor a range such as ^1.2", text)
	}
	return wish, nil
}

// Exact reports whether no later release could fit the wish better.
func (w Wish) Exact() bool {
	_, err := semver.StrictNewVersion(strings.TrimPrefix(w.text, "v"))
	return err == nil
}

// Check refuses the one chart that a source has, if a version was asked for and it has another.
func (w Wish) Check(name, version string) error {
	if parsed, err := semver.NewVersion(version); w.text == "" || err == nil && w.ranges.Check(parsed) {
		return nil
	}
	return kdu.Errorf(kdu.VersionNotFound, "the chart is %s %s, which does not fit the version %q", name, version, w.text)
}

// Version is one version of a chart, and what finds it.
type Version[T any] struct {
	Number *semver.Version
	Place  T
}

// Versions are those of one chart, newest first.
type Versions[T any] []Version[T]

// SortVersions returns the places that have a version which Helm would take.
func SortVersions[T any](places []T, number func(T) string) Versions[T] {
	versions := make(Versions[T], 0, len(places))
	for _, place := range places {
		if parsed, err := semver.NewVersion(number(place)); err == nil {
			versions = append(versions, Version[T]{parsed, place})
		}
	}
	slices.SortStableFunc(versions, func(a, b Version[T]) int { return b.Number.Compare(a.Number) })
	return versions
}

// Pick returns the version that is spelt as wished, or else the newest that fits. chart is for the error.
func (v Versions[T]) Pick(chart string, wish Wish) (Version[T], error) {
	i := slices.IndexFunc(v, func(version Version[T]) bool { return version.Number.Original() == wish.text })
	if i < 0 {
		i = slices.IndexFunc(v, func(version Version[T]) bool { return wish.ranges.Check(version.Number) })
	}
	switch {
	case i >= 0:
		return v[i], nil
	case wish.text == "":
		return Version[T]{}, kdu.Errorf(kdu.VersionNotFound, "%s has only prereleases: set devel, or name one of %s", chart, v.near(""))
	}
	return Version[T]{}, v.errAbsent(chart, wish.text)
}

func (v Versions[T]) errAbsent(chart, wished string) error {
	return kdu.Errorf(kdu.VersionNotFound, "%s has no version %.80q: the nearest are %s", chart, wished, v.near(wished))
}

var firstNumber = regexp.MustCompile(`\d+(\.\d+){0,2}`)

// near lists the versions around the first that a text mentions, or else the newest.
func (v Versions[T]) near(text string) string {
	const count = 5
	at := 0
	if aim, err := semver.NewVersion(firstNumber.FindString(text)); err == nil {
		at, _ = slices.BinarySearchFunc(v, aim, func(version Version[T], aim *semver.Version) int { return aim.Compare(version.Number) })
	}
	var names []string
	for _, version := range v[max(0, min(at-count/2, len(v)-count)):][:min(count, len(v))] {
		names = append(names, version.Number.Original())
	}
	return strings.Join(names, ", ")
}
