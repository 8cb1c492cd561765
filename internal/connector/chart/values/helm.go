package values

import (
	"errors"

	"helm.sh/helm/v3/pkg/strvals"
	"sigs.k8s.io/yaml"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// MergeAsHelm is Merge with Helm 3's results: numbers in YAML and JSON are floats, and only a file's first document counts.
func MergeAsHelm(layers []*kdumgrv1.ValuesLayer, depth kdu.Limit[int]) (Merged, error) {
	return mergeWith(layers, depth, applyAsHelm)
}

// errHelmRefuses stands for an error of Helm's parsers, which may quote a value. CheckValues has reported the usual mistakes.
var errHelmRefuses = errors.New("cannot be read as Helm reads it")

func applyAsHelm(into Values, layer *kdumgrv1.ValuesLayer, warn func(string)) error {
	switch source := layer.GetSource().(type) {
	case *kdumgrv1.ValuesLayer_Yaml:
		var tree Values
		if yaml.Unmarshal([]byte(Normalize(source.Yaml)), &tree) != nil {
			return errHelmRefuses
		}
		overlay(into, tree)
		return nil
	case *kdumgrv1.ValuesLayer_SetJson:
		if strvals.ParseJSON(source.SetJson, into) != nil {
			return errHelmRefuses
		}
		return nil
	}
	return apply(into, layer, warn)
}
