package cli

import (
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// decodeField sets one field of a message from a node. A null leaves the field unset.
func (d *document) decodeField(node *yaml.Node, message protoreflect.Message, field protoreflect.FieldDescriptor) error {
	switch {
	case isNull(node):
		return nil
	case field.IsMap():
		return d.decodeMap(node, message.Mutable(field).Map(), field)
	case field.IsList():
		return d.decodeList(node, message.Mutable(field).List(), field)
	case field.Message() != nil:
		return d.decodeMessage(node, message.Mutable(field).Message())
	}
	value, err := d.decodeScalar(node, field)
	if err != nil {
		return err
	}
	message.Set(field, value)
	return nil
}

func (d *document) decodeMap(node *yaml.Node, entries protoreflect.Map, field protoreflect.FieldDescriptor) error {
	if node.Kind != yaml.MappingNode {
		return d.errorf(node, "%s must be a map", field.Name())
	}
	for _, entry := range mappingEntries(node) {
		value, err := d.decodeScalar(entry.value, field.MapValue())
		if err != nil {
			return err
		}
		entries.Set(protoreflect.ValueOfString(entry.key.Value).MapKey(), value)
	}
	return nil
}

func (d *document) decodeList(node *yaml.Node, list protoreflect.List, field protoreflect.FieldDescriptor) error {
	if node.Kind != yaml.SequenceNode {
		return d.errorf(node, "%s must be a list", field.Name())
	}
	for _, item := range node.Content {
		if field.Message() != nil {
			if err := d.decodeMessage(item, list.AppendMutable().Message()); err != nil {
				return err
			}
			continue
		}
		value, err := d.decodeScalar(resolveAlias(item), field)
		if err != nil {
			return err
		}
		list.Append(value)
	}
	return nil
}

// decodeScalar takes a text field's value as it was written, so that 01 and 1.10 do not become the numbers 1 and 1.1.
func (d *document) decodeScalar(node *yaml.Node, field protoreflect.FieldDescriptor) (protoreflect.Value, error) {
	mustBe := func(expected string) (protoreflect.Value, error) {
		return protoreflect.Value{}, d.errorf(node, "%s must be %s", field.Name(), expected)
	}
	if node.Kind != yaml.ScalarNode {
		return mustBe("a single value")
	}
	if isNull(node) {
		return mustBe(`a value, or ""`)
	}
	// YAML reads the selector !canary as a tag on an empty text, and an empty selector would match every cluster.
	if !strings.HasPrefix(node.ShortTag(), "!!") {
		return mustBe(`in quotes, because it starts with "!"`)
	}
	switch field.Kind() {
	case protoreflect.StringKind:
		return protoreflect.ValueOfString(node.Value), nil
	case protoreflect.BytesKind:
		return protoreflect.ValueOfBytes([]byte(node.Value)), nil
	case protoreflect.BoolKind:
		var value bool
		if err := node.Decode(&value); err != nil {
			return mustBe("true or false")
		}
		return protoreflect.ValueOfBool(value), nil
	case protoreflect.Int32Kind:
		number, err := strconv.ParseInt(node.Value, 10, 32)
		if err != nil {
			return mustBe("a whole number")
		}
		return protoreflect.ValueOfInt32(int32(number)), nil
	case protoreflect.EnumKind:
		number, ok := parseEnum(field.Enum(), node.Value)
		if !ok {
			return mustBe("one of " + listEnumWords(field.Enum()))
		}
		return protoreflect.ValueOfEnum(number), nil
	default:
		return mustBe("text")
	}
}
