package catalog

import (
	"context"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/catalog/remote"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// ResolveValues downloads each `url` layer and replaces it with a `yaml` layer, in place. It removes the
// layers' credentials, and refuses layers that cannot be parsed.
func (s *Scope) ResolveValues(ctx context.Context, layers []*kdumgrv1.ValuesLayer) error {
	var size kdu.Bytes
	// originalField maps "values[i].yaml" to "values[i].url", so that an error names the field that the caller sent.
	originalField := map[string]string{}
	for i, layer := range layers {
		field := fmt.Sprintf("values[%d]", i)
		if _, isURL := layer.GetSource().(*kdumgrv1.ValuesLayer_Url); isURL {
			if err := remote.CheckCredentials(field+".credentials", layer.GetCredentials()); err != nil {
				return err
			}
			text, err := s.downloadValues(ctx, layer)
			if err != nil {
				return kdu.InField(field+".url", err)
			}
			layer.Source = &kdumgrv1.ValuesLayer_Yaml{Yaml: text}
			originalField[field+".yaml"] = field + ".url"
		}
		layer.Credentials = nil
		size += kdu.Bytes(proto.Size(layer))
		if size > s.Limits.Values.Max {
			return kdu.InField("values", s.Limits.Values.Exceeded("the layers together are larger than"))
		}
	}
	if err := s.renderer.CheckValues(ctx, layers); err != nil {
		apiErr := kdu.AsError(err)
		if field, ok := originalField[apiErr.Field]; ok {
			return kdu.FieldErrorf(apiErr.Reason, field, "%s", strings.TrimPrefix(apiErr.Message, apiErr.Field+": "))
		}
		return err
	}
	return nil
}

func (s *Scope) downloadValues(ctx context.Context, layer *kdumgrv1.ValuesLayer) (string, error) {
	address, err := remote.Parse(layer.GetUrl(), layer.GetCredentials(), remote.HTTPS, remote.HTTP)
	if err != nil {
		return "", err
	}
	file, err := s.client.Fetch(ctx, remote.FetchRequest{Address: address, Limit: s.Limits.Values, NotFound: kdu.ValuesNotFound}, s.spool)
	if err != nil {
		return "", err
	}
	content, err := s.load(ctx, file.Content)
	if err != nil {
		return "", err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	if err != nil || !utf8.Valid(text) {
		return "", kdu.Errorf(kdu.InvalidValues, "%s is neither UTF-8 nor UTF-16 with a byte-order mark: save it as UTF-8", address)
	}
	return string(text), nil
}
