// Package values merges a caller's layers into chart values, as Helm's flags do, but keeps whole
// numbers exact.
package values

import (
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// MaxBytes is the most that all of a request's layers may hold.
const MaxBytes = 4 << 20

// Values is a tree of chart values.
type Values = map[string]any

// Merge applies the layers in order. Its warnings and errors name the layer, and quote no value.
func Merge(layers []*kdumgrv1.ValuesLayer) (merged Values, warnings []string, err error) {
	size := 0
	for _, layer := range layers {
		size += proto.Size(layer)
	}
	if size > MaxBytes {
		return nil, nil, kdu.FieldErrorf(kdu.InvalidValues, "values", "the layers have %d bytes, and the limit is %d", size, MaxBytes)
	}
	merged = Values{}
	for i, layer := range layers {
		field := fmt.Sprintf("values[%d]", i)
		message := layer.ProtoReflect()
		if form := message.WhichOneof(message.Descriptor().Oneofs().ByName("source")); form != nil {
			field += "." + string(form.Name())
		}
		err := apply(merged, layer, func(warning string) { warnings = append(warnings, field+": "+warning) })
		if err == nil {
			err = checkUnmasked(merged)
		}
		if err != nil {
			return nil, nil, kdu.FieldErrorf(kdu.InvalidValues, field, "%v", err)
		}
	}
	return merged, warnings, nil
}

func apply(into Values, layer *kdumgrv1.ValuesLayer, warn func(string)) error {
	switch source := layer.GetSource().(type) {
	case *kdumgrv1.ValuesLayer_Yaml:
		return applyYAML(into, source.Yaml, warn)
	case *kdumgrv1.ValuesLayer_Set:
		return applySet(into, source.Set)
	case *kdumgrv1.ValuesLayer_SetString:
		return applySetString(into, source.SetString)
	case *kdumgrv1.ValuesLayer_SetJson:
		return applySetJSON(into, source.SetJson)
	case *kdumgrv1.ValuesLayer_SetLiteral:
		return applySetLiteral(into, source.SetLiteral)
	case *kdumgrv1.ValuesLayer_SetList:
		return applySetList(into, source.SetList)
	}
	return errors.New("has none of yaml, set, set_string, set_json, set_literal and set_list")
}

// overlay merges maps key by key. Anything else in top, null too, replaces what is in base.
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

// checkUnmasked keeps a reply that was sent back from overwriting a password with its mask.
func checkUnmasked(tree Values) (err error) {
	Transform(tree, func(at Path, leaf any) any {
		if text, ok := leaf.(string); ok && strings.Contains(text, kdu.Mask) {
			err = fmt.Errorf("%s holds the mask %s from a reply: send the real value, or leave the key out to keep it", at, kdu.Mask)
		}
		return leaf
	})
	return err
}
