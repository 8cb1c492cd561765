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

// violationLine matches one violation in Helm's error. It captures the JSON pointer and the description.
var violationLine = regexp.MustCompile(`(?m)^\s*- at '(.*?)': (.*)$`)

// quotedValue matches a description that starts with the value, which may be a password.
var quotedValue = regexp.MustCompile(`^'.*' (?:(does not match pattern .*)|(is not valid [\w-]+).*)$`)

var unescapeJSONPointer = strings.NewReplacer("~1", "/", "~0", "~")

// checkSchemas checks the final values against the schema of the chart and of each enabled subchart.
func (c *loadedChart) checkSchemas(finalValues values.Values) error {
	violations, err := violationsInTree(c.chart, values.ForSchema(finalValues), nil)
	if err != nil {
		return err
	}
	if len(violations) > 0 {
		return kdu.FieldErrorf(kdu.SchemaViolation, "values", "do not meet the chart's schema: %s", kdu.Enumerate(violations, "; "))
	}
	return nil
}

// violationsInTree checks a chart and its subcharts. prefix is the path of chartValues within the top chart's values.
func violationsInTree(c *chart.Chart, chartValues values.Values, prefix values.Path) ([]string, error) {
	violations, err := violationsInChart(c, chartValues, prefix)
	if err != nil {
		return nil, err
	}
	for _, subchart := range c.Dependencies() {
		subchartValues, ok := chartValues[subchart.Name()].(values.Values)
		if !ok {
			continue
		}
		more, err := violationsInTree(subchart, subchartValues, append(slices.Clip(prefix), subchart.Name()))
		if err != nil {
			return nil, err
		}
		violations = append(violations, more...)
	}
	return violations, nil
}

// violationsInChart checks one chart's own schema. It names each key by its full path, as the caller would
// set it. Helm names a subchart's keys without the prefix.
func violationsInChart(c *chart.Chart, chartValues values.Values, prefix values.Path) ([]string, error) {
	if c.Schema == nil {
		return nil, nil
	}
	err := chartutil.ValidateAgainstSingleSchema(chartValues, c.Schema)
	if err == nil {
		return nil, nil
	}
	var violations []string
	for _, match := range violationLine.FindAllStringSubmatch(err.Error(), -1) {
		pointer, description := match[1], match[2]
		key := slices.Clone(prefix)
		for _, step := range strings.Split(pointer, "/")[1:] {
			key = append(key, unescapeJSONPointer.Replace(step))
		}
		description = quotedValue.ReplaceAllString(description, "the value $1$2")
		violations = append(violations, cmp.Or(key.String(), "the top level")+": "+description)
	}
	if !errors.As(err, &chartutil.JSONSchemaValidationError{}) || len(violations) == 0 {
		return nil, kdu.FieldErrorf(kdu.InvalidChart, "chart", "values.schema.json of %s cannot be used: %v", c.Name(), err)
	}
	return violations, nil
}
