// Command protoc-gen-reference writes the API's reference, docs/reference.md, from the protos' comments.
package main

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/pluginpb"
)

const api = "kdumgr.v1"

func main() {
	protogen.Options{}.Run(func(plugin *protogen.Plugin) error {
		plugin.SupportedFeatures = uint64(pluginpb.CodeGeneratorResponse_FEATURE_PROTO3_OPTIONAL)
		var services []*protogen.Service
		var messages []*protogen.Message
		var enums []*protogen.Enum
		for _, file := range plugin.Files {
			if file.Generate && file.Desc.Package() == api {
				services, messages, enums = append(services, file.Services...), append(messages, file.Messages...), append(enums, file.Enums...)
			}
		}
		if len(services) == 0 {
			return nil
		}
		p := page{plugin.NewGeneratedFile("docs/reference.md", "")}
		p.P("# API reference\n\nThe package is `", api, "`. `make generate` writes this page from [the protos](../proto/kdumgr/v1).")
		for _, service := range services {
			p.service(service)
		}
		p.P("\n## Messages")
		for _, message := range messages {
			p.message(message)
		}
		p.P("\n## Enums")
		for _, enum := range enums {
			p.section("###", enum.Desc, enum.Comments, "Value")
			for _, value := range enum.Values {
				p.row(value.Comments, code(value.Desc.Name()))
			}
		}
		return nil
	})
}

type page struct{ *protogen.GeneratedFile }

func (p page) service(service *protogen.Service) {
	p.section("##", service.Desc, service.Comments, "Method", "Request", "Response")
	stream := map[bool]string{true: "stream of "}
	for _, method := range service.Methods {
		p.row(method.Comments, code(method.Desc.Name()),
			stream[method.Desc.IsStreamingClient()]+link(method.Desc.Input()), stream[method.Desc.IsStreamingServer()]+link(method.Desc.Output()))
	}
}

func (p page) message(message *protogen.Message) {
	if len(message.Fields) == 0 {
		p.section("###", message.Desc, message.Comments)
		return
	}
	p.section("###", message.Desc, message.Comments, "Field", "Type")
	for _, field := range message.Fields {
		kind := typeOf(field.Desc)
		switch {
		case field.Desc.IsMap():
			kind = fmt.Sprintf("map of %s to %s", typeOf(field.Desc.MapKey()), typeOf(field.Desc.MapValue()))
		case field.Desc.IsList():
			kind = "list of " + kind
		case field.Desc.HasOptionalKeyword():
			kind = "optional " + kind
		case field.Oneof != nil:
			kind += ", one of " + code(field.Oneof.Desc.Name())
		}
		p.row(field.Comments, code(field.Desc.Name()), kind)
	}
}

func (p page) section(level string, what protoreflect.Descriptor, comments protogen.CommentSet, columns ...string) {
	p.P("\n", level, " ", what.Name(), "\n\n", prose(comments))
	if len(columns) > 0 {
		p.P("\n| ", strings.Join(columns, " | "), " | Meaning |\n", strings.Repeat("|---", len(columns)+1), "|")
	}
}

func (p page) row(comments protogen.CommentSet, cells ...string) {
	p.P("| ", strings.Join(cells, " | "), " | ", strings.ReplaceAll(prose(comments), "|", `\|`), " |")
}

func prose(comments protogen.CommentSet) string {
	return strings.Join(strings.Fields(string(comments.Leading)), " ")
}

func code(name protoreflect.Name) string { return "`" + string(name) + "`" }

func typeOf(field protoreflect.FieldDescriptor) string {
	switch {
	case field.Message() != nil:
		return link(field.Message())
	case field.Enum() != nil:
		return link(field.Enum())
	}
	return field.Kind().String()
}

func link(to protoreflect.Descriptor) string {
	if to.ParentFile().Package() != api {
		return string(to.FullName())
	}
	return fmt.Sprintf("[%s](#%s)", to.Name(), strings.ToLower(string(to.Name())))
}
