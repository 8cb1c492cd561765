// Package manifest parses the objects in a rendered chart, and maps them to a cluster's resources.
package manifest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Document is an object as the chart rendered it.
type Document struct {
	Body *kube.Object
	// Source is the chart's file that the object came from.
	Source string
}

// GobEncode implements gob.GobEncoder.
func (d Document) GobEncode() ([]byte, error) {
	return json.Marshal(map[string]any{"source": d.Source, "body": d.Body.Object})
}

// GobDecode implements gob.GobDecoder.
func (d *Document) GobDecode(encoded []byte) error {
	var fields map[string]any
	err := json.Unmarshal(encoded, &fields)
	d.Body = &kube.Object{}
	d.Source, _ = fields["source"].(string)
	d.Body.Object, _ = fields["body"].(map[string]any)
	return err
}

var sourceComment = regexp.MustCompile(`(?m)^# Source: (.+)$`)

// Parse returns the objects in YAML text, with the items of a List in place of the List. source is the objects' Source until
// one of Helm's "# Source:" comments names another.
func Parse(text, source string) ([]Document, error) { return parse(text, source, parseDocument) }

// parse splits the text into YAML documents, and calls parseRaw for each.
func parse(text, source string, parseRaw func(raw []byte) ([]Document, error)) ([]Document, error) {
	var documents []Document
	reader := yaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text)))
	for {
		raw, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err != nil {
			return nil, kdu.Errorf(kdu.InvalidObject, "%s: %v", source, err)
		}
		if match := sourceComment.FindSubmatch(raw); match != nil {
			source = string(match[1])
		}
		parsed, err := parseRaw(raw)
		if err != nil {
			return nil, kdu.Errorf(kdu.InvalidObject, "%s: %v", source, err)
		}
		for _, document := range parsed {
			documents = append(documents, Document{Body: document.Body, Source: source})
		}
	}
}

// parseDocument returns the objects in one YAML document, without their Source.
func parseDocument(raw []byte) ([]Document, error) {
	var fields map[string]any
	if err := yaml.Unmarshal(raw, &fields); err != nil {
		return nil, err
	}
	if fields == nil {
		return nil, nil
	}
	return flatten(fields)
}

// flatten returns the object or, if it is a List, the objects in it.
func flatten(fields map[string]any) ([]Document, error) {
	object := &kube.Object{Object: fields}
	items, hasItems := fields["items"]
	if !hasItems || !strings.HasSuffix(object.GetKind(), "List") {
		if err := validate(object); err != nil {
			return nil, err
		}
		return []Document{{Body: object}}, nil
	}
	var documents []Document
	list, _ := items.([]any)
	for _, item := range list {
		itemFields, ok := item.(map[string]any)
		if !ok {
			return nil, fmt.Errorf("an item of the %s is not an object", object.GetKind())
		}
		inner, err := flatten(itemFields)
		if err != nil {
			return nil, err
		}
		documents = append(documents, inner...)
	}
	return documents, nil
}

// validate checks the fields that kdumgr itself reads. The API server validates the rest.
func validate(object *kube.Object) error {
	kind := object.GetKind()
	switch {
	case kind == "":
		return errors.New("an object has no kind")
	case object.GetAPIVersion() == "":
		return fmt.Errorf("a %s has no apiVersion", kind)
	}
	for _, field := range []string{"name", "namespace"} {
		value, _, _ := unstructured.NestedFieldNoCopy(object.Object, "metadata", field)
		text, ok := value.(string)
		if !ok && value != nil {
			return fmt.Errorf("metadata.%s of a %s is not a string: quote it", field, kind)
		}
		if problems := content.IsPathSegmentName(text); len(problems) > 0 {
			return fmt.Errorf("metadata.%s %q of a %s %s", field, text, kind, problems[0])
		}
	}
	for _, field := range []string{"labels", "annotations"} {
		value, _, _ := unstructured.NestedFieldNoCopy(object.Object, "metadata", field)
		entries, ok := value.(map[string]any)
		if !ok && value != nil {
			return fmt.Errorf("metadata.%s of %s %s is not a map", field, kind, object.GetName())
		}
		for key, entry := range entries {
			if _, ok := entry.(string); !ok && entry != nil {
				return fmt.Errorf("%q in metadata.%s of %s %s is not a string: quote it", key, field, kind, object.GetName())
			}
		}
	}
	return nil
}

// Set sets a string field. It creates the maps on the path that are missing or that a template has left null.
func (d Document) Set(text string, path ...string) {
	fields := d.Body.Object
	for _, step := range path[:len(path)-1] {
		inner, ok := fields[step].(map[string]any)
		if !ok {
			inner = map[string]any{}
			fields[step] = inner
		}
		fields = inner
	}
	fields[path[len(path)-1]] = text
}
