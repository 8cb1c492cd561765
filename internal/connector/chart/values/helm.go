package values

import (
	"encoding/json"
	"errors"

	"helm.sh/helm/v3/pkg/strvals"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// MergeAsHelm is Merge with Helm's results, in which numbers in YAML and JSON are floats. readFile is that Helm's parser for a values file.
func MergeAsHelm(layers []*kdumgrv1.ValuesLayer, depth kdu.Limit[int], readFile func([]byte) (Values, error)) (Merged, error) {
	return mergeWith(layers, depth, func(into Values, layer *kdumgrv1.ValuesLayer, warn func(string)) error {
		return applyAsHelm(into, layer, readFile, warn)
	})
}

// errHelmRefuses stands for an error of Helm's parsers, which may quote a value. CheckValues has reported the usual mistakes.
var errHelmRefuses = errors.New("cannot be read as Helm reads it")

func applyAsHelm(into Values, layer *kdumgrv1.ValuesLayer, readFile func([]byte) (Values, error), warn func(string)) error {
	switch source := layer.GetSource().(type) {
	case *kdumgrv1.ValuesLayer_Yaml:
		tree, err := readFile([]byte(Normalize(source.Yaml)))
		if err != nil {
			return errHelmRefuses
		}
		overlay(into, tree)
		return nil
	case *kdumgrv1.ValuesLayer_SetJson:
		var tree Values
		if isJSONObject(source.SetJson) && json.Unmarshal([]byte(source.SetJson), &tree) == nil {
			overlay(into, tree)
			return nil
		}
		if strvals.ParseJSON(source.SetJson, into) != nil {
			return errHelmRefuses
		}
		return nil
	}
	return apply(into, layer, warn)
}
