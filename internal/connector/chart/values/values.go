// Package values merges a caller's layers into chart values, as Helm's flags do, but keeps whole
// numbers exact.
package values

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Values is a tree of chart values.
type Values = map[string]any

// Merged is the result of merging layers.
type Merged struct {
	Values Values
	// Sensitive has the keys that sensitive layers set.
	Sensitive Keys
	Warnings  []string
}

// applyFunc applies one layer to a tree.
type applyFunc func(into Values, layer *kdumgrv1.ValuesLayer, warn func(string)) error

// Merge applies the layers in order. Its warnings and errors name the layer, and never quote a value.
func Merge(layers []*kdumgrv1.ValuesLayer, depth kdu.Limit[int]) (Merged, error) {
	return mergeWith(layers, depth, apply)
}

func mergeWith(layers []*kdumgrv1.ValuesLayer, depth kdu.Limit[int], apply applyFunc) (Merged, error) {
	merged := Merged{Values: Values{}}
	for i, layer := range layers {
		field := fmt.Sprintf("values[%d]", i)
		if err := merged.add(layer, field, apply); err != nil {
			return Merged{}, kdu.FieldErrorf(kdu.InvalidValues, sourceField(field, layer), "%v", err)
		}
	}
	for key, value := range merged.Values {
		if deeperThan(value, depth.Max-1) {
			return Merged{}, kdu.InField("values", depth.Exceeded(fmt.Sprintf("%.80s is nested deeper than", key)))
		}
	}
	// With sorts the keys and removes duplicates.
	merged.Sensitive = merged.Sensitive.Union(nil)
	return merged, nil
}

// add applies one layer. field is the layer's name in warnings.
func (m *Merged) add(layer *kdumgrv1.ValuesLayer, field string, apply applyFunc) error {
	warn := func(warning string) { m.Warnings = append(m.Warnings, field+": "+warning) }
	if err := apply(m.Values, layer, warn); err != nil {
		return err
	}
	if layer.GetSensitive() {
		layerAlone := Values{}
		if err := apply(layerAlone, layer, func(string) {}); err != nil {
			return err
		}
		m.Sensitive = append(m.Sensitive, leafKeys(layerAlone)...)
	}
	// Searching the encoded layer first spares most layers a walk of the whole tree.
	encoded, _ := proto.Marshal(layer)
	if bytes.Contains(encoded, []byte(kdu.Mask)) {
		return checkUnmasked(m.Values)
	}
	return nil
}

// sourceField returns the field that holds a layer's content, such as "values[0].yaml".
func sourceField(layerField string, layer *kdumgrv1.ValuesLayer) string {
	message := layer.ProtoReflect()
	source := message.WhichOneof(message.Descriptor().Oneofs().ByName("source"))
	if source == nil {
		return layerField
	}
	return layerField + "." + string(source.Name())
}

func apply(into Values, layer *kdumgrv1.ValuesLayer, warn func(string)) error {
	switch source := layer.GetSource().(type) {
	case *kdumgrv1.ValuesLayer_Yaml:
		return applyYAML(into, source.Yaml, warn)
	case *kdumgrv1.ValuesLayer_Set:
		return withJSONHint(applySet(into, source.Set), source.Set, false, warn)
	case *kdumgrv1.ValuesLayer_SetString:
		return withJSONHint(applySetString(into, source.SetString), source.SetString, true, warn)
	case *kdumgrv1.ValuesLayer_SetJson:
		return applySetJSON(into, source.SetJson)
	case *kdumgrv1.ValuesLayer_SetLiteral:
		warnOfEscapedDot(source.SetLiteral, warn)
		return applySetLiteral(into, source.SetLiteral)
	case *kdumgrv1.ValuesLayer_SetList:
		return applySetList(into, source.SetList)
	case *kdumgrv1.ValuesLayer_FromApp:
		return errors.New("works only for an app in a stack")
	}
	return errors.New("is empty: it needs one of yaml, url, set, set_string, set_json, set_literal and set_list")
}

// overlay merges top into base, map by map. Any other value in top, including null, replaces the value in base.
func overlay(base, top Values) {
	for key, value := range top {
		above, isMap := value.(Values)
		if below, ok := base[key].(Values); ok && isMap {
			overlay(below, above)
		} else {
			base[key] = value
		}
	}
}

// checkUnmasked refuses values that contain the mask. Otherwise a caller who sends back the values from
// a reply would overwrite a password with its mask.
func checkUnmasked(tree Values) (err error) {
	Transform(tree, func(at Path, leaf any) any {
		if text, ok := leaf.(string); ok && strings.Contains(text, kdu.Mask) {
			err = fmt.Errorf("%s holds the mask %s from a reply: send the real value, or omit the key to keep its value", at, kdu.Mask)
		}
		return leaf
	})
	return err
}
