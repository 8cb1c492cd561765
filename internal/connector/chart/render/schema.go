package render

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chartutil"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// violationLine is how Helm reports one violation, at a JSON pointer.
var violationLine = regexp.MustCompile(`(?m)^\s*- at '(.*?)': (.*)$`)

// quotedValue is a violation that prints the value, which may be a password.
var quotedValue = regexp.MustCompile(`^'.*' (?:(does not match pattern .*)|(is not valid [\w-]+).*)$`)

// checkSchemas checks the final values against the schema of the chart and of each enabled subchart.
func (c *loaded) checkSchemas(all values.Values) error {
	violations, err := violationsOf(c.chart, values.ForSchema(all), nil)
	if err != nil || len(violations) == 0 {
		return err
	}
	return kdu.FieldErrorf(kdu.SchemaViolation, "values", "they do not meet the chart's schema: %s", kdu.Enumerate(violations, "; "))
}

// violationsOf names each key as the caller would set it, which Helm does not for a subchart.
func violationsOf(c *chart.Chart, own values.Values, at values.Path) (violations []string, err error) {
	if c.Schema != nil {
		err = chartutil.ValidateAgainstSingleSchema(own, c.Schema)
	}
	if err != nil {
		for _, match := range violationLine.FindAllStringSubmatch(err.Error(), -1) {
			key := slices.Clone(at)
			for _, step := range strings.Split(match[1], "/")[1:] {
				key = append(key, strings.NewReplacer("~1", "/", "~0", "~").Replace(step))
			}
			violations = append(violations, cmp.Or(key.String(), "the top level")+": "+quotedValue.ReplaceAllString(match[2], "the value $1$2"))
		}
		if !errors.As(err, &chartutil.JSONSchemaValidationError{}) || len(violations) == 0 {
			return nil, kdu.FieldErrorf(kdu.InvalidChart, "chart", "values.schema.json of %s cannot be used: %v", c.Name(), err)
		}
	}
	for _, subchart := range c.Dependencies() {
		if inner, ok := own[subchart.Name()].(values.Values); ok {
			more, err := violationsOf(subchart, inner, append(slices.Clip(at), subchart.Name()))
			if err != nil {
				return nil, err
			}
			violations = append(violations, more...)
		}
	}
	return violations, nil
}
