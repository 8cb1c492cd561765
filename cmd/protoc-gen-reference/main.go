// Command protoc-gen-reference is a protoc plugin that writes the API reference, docs/reference.md, from the comments in the protos.
package main

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/pluginpb"
)

// apiPackage is the only protobuf package that the reference describes. The stored records are in another package.
const apiPackage = "kdumgr.v1"

const introduction = "# API reference\n\n" +
	"This page describes every method, message and enum of kdumgr's gRPC API, which is the protobuf package `" + apiPackage + "`.\n" +
	"[Using the API](api.md) explains the terms and how the calls work together.\n\n" +
	"`make generate` writes this page from the comments in [the protos](../proto/kdumgr/v1)."

func main() {
	protogen.Options{}.Run(generate)
}

func generate(plugin *protogen.Plugin) error {
	plugin.SupportedFeatures = uint64(pluginpb.CodeGeneratorResponse_FEATURE_PROTO3_OPTIONAL)
	var services []*protogen.Service
	var messages []*protogen.Message
	var enums []*protogen.Enum
	for _, file := range plugin.Files {
		if file.Generate && file.Desc.Package() == apiPackage {
			services = append(services, file.Services...)
			messages = append(messages, file.Messages...)
			enums = append(enums, file.Enums...)
		}
	}
	// A run that does not include the API's protos must not overwrite the page with an empty one.
	if len(services) == 0 {
		return nil
	}
	p := page{plugin.NewGeneratedFile("docs/reference.md", "")}
	p.P(introduction)
	for _, service := range services {
		p.service(service)
	}
	p.P("\n## Messages")
	for _, message := range messages {
		p.message(message)
	}
	p.P("\n## Enums")
	for _, enum := range enums {
		p.enum(enum)
	}
	return nil
}

// page writes the reference as Markdown.
type page struct{ *protogen.GeneratedFile }

func (p page) service(service *protogen.Service) {
	p.heading("##", service.Desc, service.Comments)
	p.tableHeader("Method", "Request", "Response")
	for _, method := range service.Methods {
		request := streamOrSingle(method.Desc.Input(), method.Desc.IsStreamingClient())
		response := streamOrSingle(method.Desc.Output(), method.Desc.IsStreamingServer())
		p.row(method.Comments, code(method.Desc.Name()), request, response)
	}
}

func (p page) message(message *protogen.Message) {
	p.heading("###", message.Desc, message.Comments)
	if len(message.Fields) == 0 {
		return
	}
	p.tableHeader("Field", "Type")
	for _, field := range message.Fields {
		p.row(field.Comments, code(field.Desc.Name()), fieldType(field.Desc))
	}
}

func (p page) enum(enum *protogen.Enum) {
	p.heading("###", enum.Desc, enum.Comments)
	p.tableHeader("Value")
	for _, value := range enum.Values {
		p.row(value.Comments, code(value.Desc.Name()))
	}
}

// heading writes a heading with the descriptor's name, followed by the paragraphs of its comment.
func (p page) heading(level string, descriptor protoreflect.Descriptor, comments protogen.CommentSet) {
	p.P("\n", level, " ", descriptor.Name())
	for paragraph := range strings.SplitSeq(string(comments.Leading), "\n\n") {
		p.P("\n", oneLine(paragraph))
	}
}

// tableHeader starts a table with the given columns, and a last column for the comments.
func (p page) tableHeader(columns ...string) {
	p.P("\n| ", strings.Join(columns, " | "), " | Meaning |")
	p.P(strings.Repeat("|---", len(columns)+1), "|")
}

// row writes a table row with the given cells, and the comment in the last column.
func (p page) row(comments protogen.CommentSet, cells ...string) {
	meaning := strings.ReplaceAll(oneLine(string(comments.Leading)), "|", `\|`)
	p.P("| ", strings.Join(cells, " | "), " | ", meaning, " |")
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

func code(name protoreflect.Name) string { return "`" + string(name) + "`" }

func streamOrSingle(message protoreflect.MessageDescriptor, isStream bool) string {
	if isStream {
		return "stream of " + link(message)
	}
	return link(message)
}

// fieldType describes a field's type, including whether the field is a map, a list, optional, or part of a oneof.
func fieldType(field protoreflect.FieldDescriptor) string {
	switch {
	case field.IsMap():
		return fmt.Sprintf("map of %s to %s", elementType(field.MapKey()), elementType(field.MapValue()))
	case field.IsList():
		return "list of " + elementType(field)
	case field.HasOptionalKeyword():
		return "optional " + elementType(field)
	case field.ContainingOneof() != nil:
		return elementType(field) + ", one of " + code(field.ContainingOneof().Name())
	}
	return elementType(field)
}

// elementType returns the type of one value of a field.
func elementType(field protoreflect.FieldDescriptor) string {
	switch {
	case field.Message() != nil:
		return link(field.Message())
	case field.Enum() != nil:
		return link(field.Enum())
	}
	return field.Kind().String()
}

// link returns a link to a type's section. A type from another package has no section, and gets only its full name.
func link(to protoreflect.Descriptor) string {
	if to.ParentFile().Package() != apiPackage {
		return string(to.FullName())
	}
	return fmt.Sprintf("[%s](#%s)", to.Name(), strings.ToLower(string(to.Name())))
}
