package main

import (
	"fmt"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// errorName is the name of the schema for a failed call's body.
const errorName = "ConnectError"

// schemas has the JSON forms of the messages and enums that the methods use, by their names.
type schemas openapi3.Schemas

func reference(name string) *openapi3.SchemaRef {
	return openapi3.NewSchemaRef("#/components/schemas/"+name, nil)
}

func schemaName(descriptor protoreflect.Descriptor) string {
	return strings.TrimPrefix(string(descriptor.FullName()), apiPackage+".")
}

// message adds a message and the types of its fields, and returns what stands for the message in other schemas.
func (s schemas) message(message *protogen.Message) *openapi3.SchemaRef {
	name := schemaName(message.Desc)
	switch {
	case name == "google.protobuf.Timestamp":
		return openapi3.NewDateTimeSchema().NewRef()
	case name == "google.protobuf.Duration":
		duration := openapi3.NewStringSchema().WithPattern(`^-?\d+(\.\d+)?s$`)
		duration.Example = "90s"
		return duration.NewRef()
	case message.Desc.ParentFile().Package() != apiPackage:
		panic(fmt.Sprintf("%s may have a JSON form of its own: add that to schemas.message", name))
	case s[name] != nil:
		return reference(name)
	}
	object := described(openapi3.NewObjectSchema(), description(message.Comments))
	s[name] = object.NewRef()
	for _, field := range message.Fields {
		object.WithProperty(string(field.Desc.Name()), s.field(field))
	}
	return reference(name)
}

func (s schemas) field(field *protogen.Field) *openapi3.Schema {
	text := description(field.Comments)
	if field.Oneof != nil && !field.Oneof.Desc.IsSynthetic() {
		var names []string
		for _, choice := range field.Oneof.Fields {
			names = append(names, "`"+string(choice.Desc.Name())+"`")
		}
		text += " Only one of " + strings.Join(names, ", ") + " may be set."
	}
	switch {
	case field.Desc.IsMap():
		object := openapi3.NewObjectSchema()
		object.AdditionalProperties.Schema = s.element(field.Message.Fields[1])
		return described(object, text)
	case field.Desc.IsList():
		list := openapi3.NewArraySchema()
		list.Items = s.element(field)
		return described(list, text)
	}
	element := s.element(field)
	if element.Value == nil {
		// OpenAPI 3.0 ignores a description beside a reference.
		return described(&openapi3.Schema{AllOf: openapi3.SchemaRefs{element}}, text)
	}
	return described(element.Value, text)
}

// element returns the schema of one value of a field.
func (s schemas) element(field *protogen.Field) *openapi3.SchemaRef {
	switch kind := field.Desc.Kind(); kind {
	case protoreflect.MessageKind:
		return s.message(field.Message)
	case protoreflect.EnumKind:
		return s.enum(field.Enum)
	case protoreflect.BoolKind:
		return openapi3.NewBoolSchema().NewRef()
	case protoreflect.StringKind:
		return openapi3.NewStringSchema().NewRef()
	case protoreflect.BytesKind:
		return openapi3.NewBytesSchema().NewRef()
	case protoreflect.Int32Kind:
		return openapi3.NewInt32Schema().NewRef()
	case protoreflect.Uint32Kind:
		return openapi3.NewInt64Schema().WithMin(0).NewRef()
	case protoreflect.Int64Kind, protoreflect.Uint64Kind:
		// A JSON number could not hold every value.
		return openapi3.NewStringSchema().WithFormat(kind.String()).NewRef()
	case protoreflect.FloatKind, protoreflect.DoubleKind:
		return openapi3.NewFloat64Schema().NewRef()
	default:
		panic(fmt.Sprintf("%s has the type %s: add that to schemas.element", field.Desc.FullName(), kind))
	}
}

func (s schemas) enum(enum *protogen.Enum) *openapi3.SchemaRef {
	schema := described(openapi3.NewStringSchema(), description(enum.Comments)+"\n")
	for _, value := range enum.Values {
		schema.Enum = append(schema.Enum, string(value.Desc.Name()))
		schema.Description += fmt.Sprintf("\n- `%s`: %s", value.Desc.Name(), description(value.Comments))
	}
	s[schemaName(enum.Desc)] = schema.NewRef()
	return reference(schemaName(enum.Desc))
}

func errorSchema() *openapi3.Schema {
	text := func(meaning string) *openapi3.Schema { return described(openapi3.NewStringSchema(), meaning) }
	debug := openapi3.NewObjectSchema().WithAnyAdditionalProperties().
		WithProperty("reason", text("In a `google.rpc.ErrorInfo`, the reason, such as `INSTANCE_NOT_FOUND`.")).
		WithProperty("metadata", described(openapi3.NewObjectSchema().WithAdditionalProperties(openapi3.NewStringSchema()),
			"In a `google.rpc.ErrorInfo`, further facts, such as `operation_id`."))
	detail := openapi3.NewObjectSchema().
		WithProperty("type", text("The detail's protobuf type. The first detail is a `google.rpc.ErrorInfo`.")).
		WithProperty("value", text("The detail in protobuf's binary form, in base64 without padding.")).
		WithProperty("debug", described(debug, "The detail as JSON."))
	return described(openapi3.NewObjectSchema(), "The error of a call.").WithRequired([]string{"code"}).
		WithProperty("code", text("The gRPC code in lower case, such as `not_found`.")).
		WithProperty("message", text("What is wrong, where, and what to do next.")).
		WithProperty("details", openapi3.NewArraySchema().WithItems(detail))
}

func described(schema *openapi3.Schema, text string) *openapi3.Schema {
	schema.Description = text
	return schema
}

// description returns a comment as Markdown, with each paragraph on one line.
func description(comments protogen.CommentSet) string {
	paragraphs := strings.Split(string(comments.Leading), "\n\n")
	for i, paragraph := range paragraphs {
		paragraphs[i] = strings.Join(strings.Fields(paragraph), " ")
	}
	return strings.Join(paragraphs, "\n\n")
}
