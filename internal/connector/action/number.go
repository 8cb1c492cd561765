package action

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	helmrelease "helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/chart/render"
	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/rerender"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
)

// The functions in this file find out how a deployed revision rendered the numbers in its values.

// warnOfChangedNumbers warns of each number that an upgrade keeps, and renders with another text than the base revision has.
// job is the one that rendered planned.
func (p Planner) warnOfChangedNumbers(ctx context.Context, base, planned *storage.Content, job render.Job) error {
	large := slices.DeleteFunc(values.WholeNumbers(base.Values), func(number values.WholeNumber) bool { return number.FloatText == "" })
	if len(large) == 0 {
		return nil
	}
	// The search renders again, so it is only for numbers whose text as a float has come or gone somewhere.
	deployedWords, plannedWords := p.wordsOf(base.Manifest, base.Hooks), p.wordsOf(planned.Manifest, planned.Hooks)
	lost, added := deployedWords.Without(plannedWords), plannedWords.Without(deployedWords)
	plannedDigits := map[string]string{}
	for _, number := range values.WholeNumbers(planned.Values) {
		plannedDigits[number.Path] = number.Digits
	}
	suspects := slices.DeleteFunc(large, func(number values.WholeNumber) bool {
		// A number that is too large for an int64 has become a string in the planned values.
		isKept := plannedDigits[number.Path] == number.Digits || !number.FitsInt
		return !isKept || !lost.Mention(number.FloatText) && !added.Mention(number.FloatText)
	})
	if len(suspects) == 0 {
		return nil
	}
	types, err := p.findNumberTypes(ctx, job, deployedWords, suspects)
	if err != nil {
		return err
	}
	// The warnings do not quote the numbers, which may be sensitive.
	for _, path := range slices.Sorted(maps.Keys(types)) {
		change := "was deployed with an exponent, as Helm renders a large number from a file, and now has all its digits"
		if types[path] == values.Int {
			change = "was deployed with all its digits, and now has an exponent, as Helm renders a large number from a file or an earlier revision"
		}
		p.release.Reporter.Warn(fmt.Sprintf("the text of the value %.200s changes: the number %s", path, change))
	}
	return nil
}

// findNumberTypes returns the types with which a job comes closest to the deployed words.
func (p Planner) findNumberTypes(ctx context.Context, job render.Job, deployed rerender.Words, numbers []values.WholeNumber,
) (values.NumberTypes, error) {
	if len(numbers) == 0 {
		return nil, nil
	}
	return rerender.NewSearch(deployed, numbers, func(types values.NumberTypes) (rerender.Words, error) {
		out, err := p.renderWithTypes(ctx, job, types)
		if err != nil {
			return nil, err
		}
		return p.wordsOf(manifest.Join(out.Manifest), out.Hooks), nil
	}).FindTypes()
}

// renderWithTypes runs a job for its objects and hooks alone.
func (p Planner) renderWithTypes(ctx context.Context, job render.Job, types values.NumberTypes) (rendered, error) {
	job.NumberTypes, job.ForStorage, job.SkipAdvice = types, false, true
	job.Request.M = proto.CloneOf(job.Request.M)
	job.Request.M.SkipSchemaValidation = true
	return p.release.render(ctx, job)
}

func (p Planner) wordsOf(objects string, hooks []*helmrelease.Hook) rerender.Words {
	text := objects + manifest.Join(manifest.OfHooks(hooks))
	// If an object is not valid, the words of the text are still of use.
	documents, _ := p.release.state.Parse(text)
	return rerender.WordsOf(text, documents)
}
