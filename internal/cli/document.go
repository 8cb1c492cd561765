package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// document reads a request from a YAML file. Its keys are the request's fields. Beside them there are
// `path` in a chart, `file` in a layer, and `<field>_file` for any text.
type document struct {
	*session
	name string
	// base is the directory that its paths start from.
	base string
	// files has where each layer was read from, and turnedOff where an option is false.
	files     map[proto.Message]string
	turnedOff map[protoreflect.FieldDescriptor]*yaml.Node
}

// readDocument fills a message, or the one field of it that is named.
func (s *session) readDocument(name string, into proto.Message, only protoreflect.Name) error {
	text, err := s.readText(name)
	if err != nil {
		return err
	}
	var root, more yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	// Decoding it as plain data refuses repeated keys, and aliases that would explode.
	var checked any
	if err := cmp.Or(decoder.Decode(&root), root.Decode(&checked)); errors.Is(err, io.EOF) {
		return fmt.Errorf("%s is empty", name)
	} else if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if err := decoder.Decode(&more); !errors.Is(err, io.EOF) && (err != nil || more.Content[0].Tag != "!!null") {
		return fmt.Errorf("%s goes on after its first document, and may have only one", name)
	}
	d, message := document{s, name, filepath.Dir(name), map[proto.Message]string{}, map[protoreflect.FieldDescriptor]*yaml.Node{}}, into.ProtoReflect()
	if only != "" {
		return d.field(root.Content[0], message, message.Descriptor().Fields().ByName(only))
	}
	err = d.message(root.Content[0], message)
	if stack, ok := into.(*kdumgrv1.ApplyStackRequest); ok && err == nil {
		return d.review(stack)
	}
	return err
}

func (d document) errorf(at *yaml.Node, layout string, args ...any) error {
	return fmt.Errorf("%s: line %d: %s", d.name, at.Line, fmt.Sprintf(layout, args...))
}

// pairs returns a mapping's keys and values, with those that `<<` brings unless it has its own.
func pairs(node *yaml.Node) (all [][2]*yaml.Node) {
	var merged []*yaml.Node
	for pair := range slices.Chunk(cmp.Or(node.Alias, node).Content, 2) {
		switch key, value := pair[0], cmp.Or(pair[1].Alias, pair[1]); {
		case key.Tag != "!!merge":
			all = append(all, [2]*yaml.Node{key, value})
		case value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		default:
			merged = append(merged, value)
		}
	}
	for _, source := range merged {
		for _, pair := range pairs(source) {
			if !slices.ContainsFunc(all, func(own [2]*yaml.Node) bool { return own[0].Value == pair[0].Value }) {
				all = append(all, pair)
			}
		}
	}
	return all
}

func (d document) message(node *yaml.Node, into protoreflect.Message) error {
	chart, isChart := into.Interface().(*kdumgrv1.Chart)
	if node = cmp.Or(node.Alias, node); isChart && node.Kind == yaml.ScalarNode {
		return d.at(node, d.locate(chart, d.base, node.Value))
	}
	if duration, ok := into.Interface().(*durationpb.Duration); ok {
		parsed, err := time.ParseDuration(node.Value)
		proto.Merge(duration, durationpb.New(parsed))
		return d.at(node, err)
	}
	if node.Kind != yaml.MappingNode {
		return d.errorf(node, "keys are wanted here, such as %s", into.Descriptor().Fields().Get(0).Name())
	}
	var path *yaml.Node
	for _, pair := range pairs(node) {
		if isChart && pair[0].Value == "path" {
			path = pair[1]
		} else if err := d.entry(pair[0], pair[1], into); err != nil {
			return err
		}
	}
	switch {
	case path == nil:
		return nil
	case path.Value == "" || path.Tag == "!!null":
		return d.at(path, errNoChart)
	case chart.GetSource() != nil:
		return d.errorf(path, "a chart has a path or another source, not both")
	}
	return d.at(path, d.load(chart, within(d.base, path.Value)))
}

func (d document) at(node *yaml.Node, err error) error {
	if err != nil {
		return d.errorf(node, "%v", d.explain(err))
	}
	return nil
}

func (d document) entry(key, value *yaml.Node, into protoreflect.Message) error {
	fields := into.Descriptor().Fields()
	name, fromFile := strings.CutSuffix(key.Value, "_file")
	if _, isLayer := into.Interface().(*kdumgrv1.ValuesLayer); isLayer && name == "file" {
		name, fromFile = "yaml", true
	}
	field := cmp.Or(fields.ByName(protoreflect.Name(name)), fields.ByJSONName(name))
	isText := field != nil && !field.IsList() && (field.Kind() == protoreflect.StringKind || field.Kind() == protoreflect.BytesKind)
	if field == nil || fromFile && !isText {
		known := map[protoreflect.Name][]string{"ValuesLayer": {"file"}, "Chart": {"path"}}[into.Descriptor().Name()]
		for i := range fields.Len() {
			known = append(known, string(fields.Get(i).Name()))
		}
		return d.errorf(key, "unknown key %q: here there are %s", key.Value, strings.Join(known, ", "))
	}
	if group := field.ContainingOneof(); group != nil && into.WhichOneof(group) != nil {
		return d.errorf(key, "%s cannot stand beside %s", key.Value, into.WhichOneof(group).Name())
	}
	switch {
	case fromFile && isURL(value.Value):
		return d.errorf(value, "%s is for a local file; a layer from the web has `url`", key.Value)
	case fromFile:
		if name == "yaml" {
			d.files[into.Interface()] = within(d.base, value.Value)
		}
		return d.at(value, d.readInto(within(d.base, value.Value), into, field))
	case name == "yaml" && value.Kind == yaml.MappingNode:
		text, err := yaml.Marshal(expanded(value))
		into.Set(field, protoreflect.ValueOfString(string(text)))
		return d.at(value, err)
	}
	err := d.field(value, into, field)
	if _, isOptions := into.Interface().(*kdumgrv1.Options); isOptions && field.Kind() == protoreflect.BoolKind && !into.Has(field) {
		d.turnedOff[field] = key
	}
	return err
}

// readInto drops the line break that ends a password's file.
func (d document) readInto(path string, into protoreflect.Message, field protoreflect.FieldDescriptor) error {
	if field.Kind() == protoreflect.BytesKind {
		content, err := os.ReadFile(path)
		into.Set(field, protoreflect.ValueOfBytes(content))
		return err
	}
	text, err := d.readText(path)
	if field.Name() != "yaml" {
		text = strings.TrimRight(text, "\r\n")
	}
	into.Set(field, protoreflect.ValueOfString(text))
	return err
}

// expanded returns a part of the file that stands alone, with its scalars as they were written.
func expanded(node *yaml.Node) *yaml.Node {
	copied := *cmp.Or(node.Alias, node)
	inner := copied.Content
	if copied.Kind == yaml.MappingNode {
		inner = nil
		for _, pair := range pairs(node) {
			inner = append(inner, pair[:]...)
		}
	}
	copied.Anchor, copied.Content = "", nil
	for _, child := range inner {
		copied.Content = append(copied.Content, expanded(child))
	}
	return &copied
}

func (d document) field(node *yaml.Node, into protoreflect.Message, field protoreflect.FieldDescriptor) error {
	switch {
	case node.Tag == "!!null":
	case field.IsMap() && node.Kind != yaml.MappingNode:
		return d.errorf(node, "%s must be a map", field.Name())
	case field.IsMap():
		for _, pair := range pairs(node) {
			value, err := d.scalar(pair[1], field.MapValue())
			if err != nil {
				return err
			}
			into.Mutable(field).Map().Set(protoreflect.ValueOfString(pair[0].Value).MapKey(), value)
		}
	case field.IsList() && node.Kind != yaml.SequenceNode:
		return d.errorf(node, "%s must be a list", field.Name())
	case field.IsList():
		return d.list(node, into.Mutable(field).List(), field)
	case field.Message() != nil:
		return d.message(node, into.Mutable(field).Message())
	default:
		value, err := d.scalar(node, field)
		if err != nil {
			return err
		}
		into.Set(field, value)
	}
	return nil
}

func (d document) list(node *yaml.Node, into protoreflect.List, field protoreflect.FieldDescriptor) (err error) {
	for _, item := range node.Content {
		value := into.NewElement()
		if field.Message() != nil {
			err = d.message(item, value.Message())
		} else {
			value, err = d.scalar(cmp.Or(item.Alias, item), field)
		}
		if err != nil {
			return err
		}
		into.Append(value)
	}
	return nil
}

// scalar takes text as it was written, so that 01 and 1.10 stay what they are.
func (d document) scalar(node *yaml.Node, field protoreflect.FieldDescriptor) (protoreflect.Value, error) {
	var flag bool
	wanted := "text"
	switch number, notNumber := strconv.ParseInt(node.Value, 10, 32); {
	case node.Kind != yaml.ScalarNode:
		wanted = "a single value"
	case node.Tag == "!!null":
		wanted = `a value, or ""`
	case field.Kind() == protoreflect.StringKind:
		return protoreflect.ValueOfString(node.Value), nil
	case field.Kind() == protoreflect.BytesKind:
		return protoreflect.ValueOfBytes([]byte(node.Value)), nil
	case field.Kind() == protoreflect.BoolKind:
		if wanted = "true or false"; node.Decode(&flag) == nil {
			return protoreflect.ValueOfBool(flag), nil
		}
	case field.Kind() == protoreflect.Int32Kind:
		if wanted = "a whole number"; notNumber == nil {
			return protoreflect.ValueOfInt32(int32(number)), nil
		}
	case field.Enum() != nil:
		known, names := enumValue(field.Enum(), node.Value)
		if wanted = "one of " + names; known != nil {
			return protoreflect.ValueOfEnum(known.Number()), nil
		}
	}
	return protoreflect.Value{}, d.errorf(node, "%s must be %s", field.Name(), wanted)
}

// enumValue finds a value by its name or its word, and lists the words.
func enumValue(enum protoreflect.EnumDescriptor, text string) (found protoreflect.EnumValueDescriptor, words string) {
	var all []string
	for i := 1; i < enum.Values().Len(); i++ {
		value := enum.Values().Get(i)
		if all = append(all, wordOf(value)); strings.EqualFold(text, wordOf(value)) || text == string(value.Name()) {
			found = value
		}
	}
	return found, strings.Join(all, ", ")
}
