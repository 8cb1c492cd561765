package catalog

import (
	"context"
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/catalog/remote"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// ResolveValues makes each `url` layer a `yaml` layer, without credentials, and refuses layers that cannot be read.
func (v *View) ResolveValues(ctx context.Context, layers []*kdumgrv1.ValuesLayer) error {
	var size kdu.Bytes
	// fetched has the fields that were URLs, by the names that they have now.
	fetched := map[string]string{}
	for i, layer := range layers {
		field := fmt.Sprintf("values[%d]", i)
		if _, isURL := layer.GetSource().(*kdumgrv1.ValuesLayer_Url); isURL {
			if err := remote.CheckCredentials(field+".credentials", layer.GetCredentials()); err != nil {
				return err
			}
			text, err := v.valuesAt(ctx, layer)
			if err != nil {
				return kdu.InField(field+".url", err)
			}
			layer.Source, fetched[field+".yaml"] = &kdumgrv1.ValuesLayer_Yaml{Yaml: text}, field+".url"
		}
		layer.Credentials = nil
		if size += kdu.Bytes(proto.Size(layer)); size > v.Limits.Values.Max {
			return kdu.InField("values", v.Limits.Values.Exceeded("the layers together are larger than"))
		}
	}
	err := v.Renderer.CheckValues(ctx, layers)
	if err != nil {
		if told := kdu.AsError(err); fetched[told.Field] != "" {
			return kdu.FieldErrorf(told.Reason, fetched[told.Field], "%s", told.Message[len(told.Field+": "):])
		}
	}
	return err
}

func (v *View) valuesAt(ctx context.Context, layer *kdumgrv1.ValuesLayer) (string, error) {
	address, err := remote.Parse(layer.GetUrl(), layer.GetCredentials(), remote.HTTPS, remote.HTTP)
	if err != nil {
		return "", err
	}
	file, err := v.client.Fetch(ctx, remote.Want{Address: address, Limit: v.Limits.Values, Absent: kdu.ValuesNotFound})
	if err != nil {
		return "", err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), file.Content)
	if err != nil || !utf8.Valid(text) {
		return "", kdu.Errorf(kdu.InvalidValues, "%s is neither UTF-8 nor UTF-16 with a byte-order mark: save it as UTF-8", address)
	}
	return string(text), nil
}
