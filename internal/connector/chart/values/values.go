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

// Merged is what layers come to.
type Merged struct {
	Values Values
	// Sensitive has the keys that sensitive layers set.
	Sensitive Keys
	Warnings  []string
}

// Merge applies the layers in order. Its warnings and errors name the layer, and quote no value.
func Merge(layers []*kdumgrv1.ValuesLayer, depth kdu.Limit[int]) (Merged, error) {
	merged := Merged{Values: Values{}}
	for i, layer := range layers {
		field := fmt.Sprintf("values[%d]", i)
		err := apply(merged.Values, layer, func(warning string) { merged.Warnings = append(merged.Warnings, field+": "+warning) })
		if err == nil && layer.GetSensitive() {
			own := Values{}
			err = apply(own, layer, func(string) {})
			merged.Sensitive = append(merged.Sensitive, keysOf(own)...)
		}
		if encoded, _ := proto.Marshal(layer); err == nil && bytes.Contains(encoded, []byte(kdu.Mask)) {
			err = checkUnmasked(merged.Values)
		}
		if err != nil {
			message := layer.ProtoReflect()
			if form := message.WhichOneof(message.Descriptor().Oneofs().ByName("source")); form != nil {
				field += "." + string(form.Name())
			}
			return Merged{}, kdu.FieldErrorf(kdu.InvalidValues, field, "%v", err)
		}
	}
	for key, value := range merged.Values {
		if deeperThan(value, depth.Max-1) {
			return Merged{}, kdu.InField("values", depth.Exceeded(fmt.Sprintf("%.80s is nested deeper than", key)))
		}
	}
	merged.Sensitive = merged.Sensitive.With(nil)
	return merged, nil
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
	case *kdumgrv1.ValuesLayer_FromApp:
		return errors.New("works only for an app in a stack")
	}
	return errors.New("has none of yaml, url, set, set_string, set_json, set_literal and set_list")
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
