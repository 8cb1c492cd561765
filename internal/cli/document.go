package cli

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// document decodes a YAML file into a request, or into one field of a request. The file's keys are the names of the API's fields.
//
// A file may also use three keys that refer to local files: `path` in a chart, `file` in a values layer, and `<field>_file`
// in place of any text field. protojson could not decode these keys, and its errors would not have the line.
type document struct {
	session *session
	root    *yaml.Node
	// name is the file's name in messages.
	name string
	// directory is where the file's relative paths start.
	directory string
	// valuesFiles has the path of each values layer that was read from a file.
	valuesFiles map[*kdumgrv1.ValuesLayer]string
	// falseOptions has the key of each option that is set to false. The request cannot tell false from unset.
	falseOptions map[protoreflect.FieldDescriptor]*yaml.Node
}

// openDocument reads and parses a file, which must have exactly one YAML document.
func (s *session) openDocument(path string) (*document, error) {
	text, err := s.readText(path)
	if err != nil {
		return nil, err
	}
	name := describeFile(path)
	decoder := yaml.NewDecoder(strings.NewReader(text))
	var first yaml.Node
	err = decoder.Decode(&first)
	if errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%s is empty", name)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	// Only decoding into plain data refuses repeated keys, and aliases that expand without bound.
	if err := first.Decode(new(any)); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if err := checkNoOtherDocument(name, decoder); err != nil {
		return nil, err
	}
	return &document{
		session: s, root: first.Content[0], name: name, directory: filepath.Dir(path),
		valuesFiles: map[*kdumgrv1.ValuesLayer]string{}, falseOptions: map[protoreflect.FieldDescriptor]*yaml.Node{},
	}, nil
}

// checkNoOtherDocument reads the rest of a file. It does not count the empty documents that a "---" starts.
func checkNoOtherDocument(name string, decoder *yaml.Decoder) error {
	for {
		var next yaml.Node
		switch err := decoder.Decode(&next); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("%s: %w", name, err)
		case !isNull(next.Content[0]):
			return fmt.Errorf("%s has several YAML documents, and may have only one", name)
		}
	}
}

// errorf returns an error that starts with the file and the line of a node.
func (d *document) errorf(node *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("%s: line %d: %s", d.name, node.Line, fmt.Sprintf(format, args...))
}

// withLine adds the file and the line of a node to an error. It returns nil for nil.
func (d *document) withLine(node *yaml.Node, err error) error {
	if err == nil {
		return nil
	}
	// The error is the server's if the upload of a large chart has failed.
	return d.errorf(node, "%v", d.session.explain(err))
}

func (d *document) decodeMessage(node *yaml.Node, message protoreflect.Message) error {
	node = resolveAlias(node)
	switch known := message.Interface().(type) {
	case *durationpb.Duration:
		return d.decodeDuration(node, known)
	case *kdumgrv1.Chart:
		return d.decodeChart(node, known)
	}
	if node.Kind != yaml.MappingNode {
		return d.notAMap(node, message.Descriptor())
	}
	for _, entry := range mappingEntries(node) {
		if err := d.decodeEntry(entry, message); err != nil {
			return err
		}
	}
	return nil
}

func (d *document) notAMap(node *yaml.Node, message protoreflect.MessageDescriptor) error {
	return d.errorf(node, "expected a map, with keys such as %s", message.Fields().Get(0).Name())
}

func (d *document) decodeDuration(node *yaml.Node, duration *durationpb.Duration) error {
	parsed, err := time.ParseDuration(node.Value)
	if err != nil {
		return d.errorf(node, "invalid duration %q: %s", node.Value, durationAdvice)
	}
	proto.Merge(duration, durationpb.New(parsed))
	return nil
}

// decodeChart accepts a CHART as on the command line, or a map of the chart's fields and `path`.
func (d *document) decodeChart(node *yaml.Node, chart *kdumgrv1.Chart) error {
	if node.Kind == yaml.ScalarNode {
		return d.withLine(node, d.session.setChartSource(chart, d.directory, node.Value))
	}
	if node.Kind != yaml.MappingNode {
		return d.notAMap(node, chart.ProtoReflect().Descriptor())
	}
	// The path is loaded last, because loading depends on other fields such as verify.
	var path *yaml.Node
	for _, entry := range mappingEntries(node) {
		if entry.key.Value == "path" {
			path = entry.value
			continue
		}
		if err := d.decodeEntry(entry, chart.ProtoReflect()); err != nil {
			return err
		}
	}
	switch {
	case path == nil:
		return nil
	case path.Value == "" || isNull(path):
		return d.withLine(path, errEmptyChartName)
	case chart.GetSource() != nil:
		return d.errorf(path, "a chart may have a path or another source, but not both")
	}
	return d.withLine(path, d.session.loadLocalChart(chart, resolvePath(d.directory, path.Value)))
}

// decodeEntry sets the field of a message that the entry's key names.
func (d *document) decodeEntry(entry mappingEntry, message protoreflect.Message) error {
	field, fromFile := fieldForKey(message, entry.key.Value)
	if field == nil {
		allowed := strings.Join(allowedKeys(message), ", ")
		return d.errorf(entry.key, "unknown key %q: the keys allowed here are %s", entry.key.Value, allowed)
	}
	if oneof := field.ContainingOneof(); oneof != nil && message.WhichOneof(oneof) != nil {
		return d.errorf(entry.key, "%s cannot be combined with %s: give only one", entry.key.Value, message.WhichOneof(oneof).Name())
	}
	if fromFile {
		return d.readFieldFromFile(entry, message, field)
	}
	if field.Name() == "yaml" && entry.value.Kind == yaml.MappingNode {
		text, err := yaml.Marshal(expandAliases(entry.value))
		if err != nil {
			return d.withLine(entry.value, err)
		}
		message.Set(field, protoreflect.ValueOfString(string(text)))
		return nil
	}
	if err := d.decodeField(entry.value, message, field); err != nil {
		return err
	}
	_, isOptions := message.Interface().(*kdumgrv1.Options)
	if isOptions && field.Kind() == protoreflect.BoolKind && !message.Has(field) {
		d.falseOptions[field] = entry.key
	}
	return nil
}

// fieldForKey returns the field that a key sets, or nil for an unknown key. With fromFile, the key's value is a file's path.
func fieldForKey(message protoreflect.Message, key string) (field protoreflect.FieldDescriptor, fromFile bool) {
	name, fromFile := strings.CutSuffix(key, "_file")
	if _, isLayer := message.Interface().(*kdumgrv1.ValuesLayer); isLayer && name == "file" {
		name, fromFile = "yaml", true
	}
	fields := message.Descriptor().Fields()
	field = fields.ByName(protoreflect.Name(name))
	if field == nil {
		field = fields.ByJSONName(name)
	}
	if field == nil || fromFile && !isText(field) {
		return nil, false
	}
	return field, fromFile
}

func isText(field protoreflect.FieldDescriptor) bool {
	return !field.IsList() && (field.Kind() == protoreflect.StringKind || field.Kind() == protoreflect.BytesKind)
}

func allowedKeys(message protoreflect.Message) []string {
	var keys []string
	switch message.Interface().(type) {
	case *kdumgrv1.ValuesLayer:
		keys = append(keys, "file")
	case *kdumgrv1.Chart:
		keys = append(keys, "path")
	}
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		keys = append(keys, string(fields.Get(i).Name()))
	}
	return keys
}

// readFieldFromFile sets a text field to the content of the file that the entry names.
func (d *document) readFieldFromFile(entry mappingEntry, message protoreflect.Message, field protoreflect.FieldDescriptor) error {
	if isURL(entry.value.Value) {
		return d.errorf(entry.value, "%s takes a local path: to download a values layer, use `url`", entry.key.Value)
	}
	path := resolvePath(d.directory, entry.value.Value)
	if field.Kind() == protoreflect.BytesKind {
		content, err := readFile(path)
		if err != nil {
			return d.withLine(entry.value, err)
		}
		message.Set(field, protoreflect.ValueOfBytes(content))
		return nil
	}
	text, err := d.session.readText(path)
	if err != nil {
		return d.withLine(entry.value, err)
	}
	if layer, isLayer := message.Interface().(*kdumgrv1.ValuesLayer); isLayer && field.Name() == "yaml" {
		d.valuesFiles[layer] = path
	} else {
		// A password's file usually ends with a line break, which is not part of the password.
		text = strings.TrimRight(text, "\r\n")
	}
	message.Set(field, protoreflect.ValueOfString(text))
	return nil
}
