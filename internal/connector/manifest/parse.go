// Package manifest reads the objects in a rendered chart, and finds their addresses on a cluster.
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

// Document is an object as a chart wrote it.
type Document struct {
	Body *kube.Object
	// Source is the chart's file that it came from.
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

// Parse returns the objects in YAML text, with Lists flattened. source names the text, unless its
// documents have Helm's "# Source:" comments.
func Parse(text, source string) ([]Document, error) { return parse(text, source, parseOne) }

func parse(text, source string, one func(raw []byte) ([]Document, error)) ([]Document, error) {
	var documents []Document
	reader := yaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text)))
	for {
		raw, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if match := sourceComment.FindSubmatch(raw); match != nil {
			source = string(match[1])
		}
		var found []Document
		if err == nil {
			found, err = one(raw)
		}
		if err != nil {
			return nil, kdu.Errorf(kdu.InvalidObject, "%s: %v", source, err)
		}
		for _, document := range found {
			documents = append(documents, Document{Body: document.Body, Source: source})
		}
	}
}

// parseOne returns the objects in one YAML document, without their source.
func parseOne(raw []byte) ([]Document, error) {
	var fields map[string]any
	if err := yaml.Unmarshal(raw, &fields); err != nil || fields == nil {
		return nil, err
	}
	return appendObject(nil, fields)
}

func appendObject(documents []Document, fields map[string]any) ([]Document, error) {
	object := &kube.Object{Object: fields}
	if items, ok := fields["items"]; ok && strings.HasSuffix(object.GetKind(), "List") {
		list, _ := items.([]any)
		for _, item := range list {
			inner, ok := item.(map[string]any)
			if !ok {
				return nil, fmt.Errorf("an item of the %s is not an object", object.GetKind())
			}
			var err error
			if documents, err = appendObject(documents, inner); err != nil {
				return nil, err
			}
		}
		return documents, nil
	}
	if err := check(object); err != nil {
		return nil, err
	}
	return append(documents, Document{Body: object}), nil
}

// check covers the fields that kdumgr itself reads. The API server judges the rest.
func check(object *kube.Object) error {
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
			return fmt.Errorf("metadata.%s of a %s is not text: quote it", field, kind)
		}
		if faults := content.IsPathSegmentName(text); len(faults) > 0 {
			return fmt.Errorf("metadata.%s %q of a %s %s", field, text, kind, faults[0])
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
				return fmt.Errorf("%q in metadata.%s of %s %s is not text: quote it", key, field, kind, object.GetName())
			}
		}
	}
	return nil
}

// Set sets a field, also below one that a template has left null.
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
