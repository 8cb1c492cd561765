package rerender

import (
	"maps"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// maxRenders limits the renders of one search. A search halves its candidates, so it needs about two renders for each number
// whose type matters.
const maxRenders = 200

// Search finds the types with which a chart's numbers render as they are deployed.
type Search struct {
	deployed Words
	render   func(values.NumberTypes) (Words, error)
	// floats and ints have the paths of the numbers that may have been deployed with that type.
	floats, ints []string

	renders int
	err     error
	// failures has the template errors that the search has tried to get past.
	failures map[string]bool
	// unproven has the paths that got their type only as one of a group.
	unproven []string
}

// NewSearch returns a search among some numbers. render renders the chart with types. A TemplateError counts against those
// types, and any other error ends the search.
func NewSearch(deployed Words, numbers []values.WholeNumber, render func(values.NumberTypes) (Words, error)) *Search {
	s := &Search{deployed: deployed, render: render, failures: map[string]bool{}}
	for _, number := range numbers {
		if number.FloatText != "" {
			s.floats = append(s.floats, number.Path)
		}
		if number.FitsInt {
			s.ints = append(s.ints, number.Path)
		}
	}
	return s
}

// attempt is the outcome of one render.
type attempt struct {
	types values.NumberTypes
	// failure is the template error, or "".
	failure string
	// missing has the deployed words that the render lacks.
	missing Words
}

// FindTypes returns the types that bring the render closest to the deployed revision. It leaves out each number whose type
// makes no difference. It returns no types if the chart fails with all that it has tried.
func (s *Search) FindTypes() (values.NumberTypes, error) {
	best := s.getPastFailure(s.try(nil, nil, values.Int))
	if best.failure == "" {
		best = s.improve(best, s.floats, values.Float)
		best = s.improve(best, s.ints, values.Int)
		best = s.dropNeedless(best)
	}
	return best.types, s.err
}

// try renders with some more numbers set to a type. Once the search has had to end, it returns a failure without rendering.
func (s *Search) try(types values.NumberTypes, paths []string, to values.NumberType) attempt {
	tried := attempt{types: values.NumberTypes{}, failure: "not rendered"}
	maps.Copy(tried.types, types)
	for _, path := range paths {
		tried.types[path] = to
	}
	if s.hasEnded() {
		return tried
	}
	s.renders++
	words, err := s.render(tried.types)
	switch {
	case err == nil:
		tried.failure, tried.missing = "", s.deployed.Without(words)
	case kdu.Is(err, kdu.TemplateError):
		tried.failure = err.Error()
	default:
		s.err = err
	}
	return tried
}

func (s *Search) hasEnded() bool { return s.err != nil || s.renders >= maxRenders }

// getPastFailure returns an attempt that renders, or else the given one. `eq .Values.port 80`, for example, fails with a float.
// An error shows only the first such place, so each number that leads to another error is followed up in turn.
func (s *Search) getPastFailure(failed attempt) attempt {
	if failed.failure == "" || s.failures[failed.failure] {
		return failed
	}
	s.failures[failed.failure] = true
	if next := s.changeFailure(failed, s.ints, values.Int); next.failure == "" {
		return next
	}
	return s.changeFailure(failed, s.floats, values.Float)
}

// changeFailure is getPastFailure for the numbers at some paths.
func (s *Search) changeFailure(failed attempt, paths []string, to values.NumberType) attempt {
	if len(paths) == 0 || s.hasEnded() {
		return failed
	}
	all := s.try(failed.types, paths, to)
	if all.failure == failed.failure {
		return failed
	}
	if len(paths) > 1 {
		for _, half := range halves(paths) {
			if next := s.changeFailure(failed, half, to); next.failure == "" {
				return next
			}
		}
	}
	if next := s.getPastFailure(all); next.failure == "" {
		return next
	}
	return failed
}

// improve returns the best attempt in which some of the numbers at the paths have a type.
func (s *Search) improve(best attempt, paths []string, to values.NumberType) attempt {
	if len(paths) == 0 || len(best.missing) == 0 || s.hasEnded() {
		return best
	}
	all := s.try(best.types, paths, to)
	if gained := best.missing.Without(all.missing); all.failure == "" && len(gained) == 0 {
		return best
	}
	if len(paths) > 1 {
		for _, half := range halves(paths) {
			best = s.improve(best, half, to)
		}
	}
	// A checksum over several numbers agrees only once they all have their types.
	if all.failure == "" && all.missing.total() < best.missing.total() {
		for _, path := range paths {
			if len(paths) > 1 && best.types[path] == 0 {
				s.unproven = append(s.unproven, path)
			}
		}
		return all
	}
	return best
}

// dropNeedless takes the type from each unproven number that the attempt is as good without.
func (s *Search) dropNeedless(best attempt) attempt {
	for _, path := range s.unproven {
		fewer := maps.Clone(best.types)
		delete(fewer, path)
		if tried := s.try(fewer, nil, values.Int); tried.failure == "" && tried.missing.total() <= best.missing.total() {
			best = tried
		}
	}
	return best
}

func halves(paths []string) [2][]string {
	return [2][]string{paths[:len(paths)/2], paths[len(paths)/2:]}
}
