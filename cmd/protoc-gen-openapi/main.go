// Command protoc-gen-openapi is a protoc plugin that writes the OpenAPI document of the API over HTTP from the protos.
package main

import (
	"encoding/json"
	"net/http"

	"github.com/getkin/kin-openapi/openapi3"
	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/types/pluginpb"
)

// apiPackage is the only protobuf package that the document describes. The stored records are in another package.
const apiPackage = "kdumgr.v1"

const introduction = "Installs and operates Helm charts on many Kubernetes clusters. " +
	"Each method is a POST in the Connect protocol.\n\n" +
	"A request may spell a field as `cluster_id` or as `clusterId`, and must not have unknown fields. " +
	"A response leaves out the fields that are empty, zero or false."

func main() {
	protogen.Options{}.Run(generate)
}

func generate(plugin *protogen.Plugin) error {
	plugin.SupportedFeatures = uint64(pluginpb.CodeGeneratorResponse_FEATURE_PROTO3_OPTIONAL)
	types := schemas{errorName: errorSchema().NewRef()}
	bearer := openapi3.NewSecurityScheme().WithType("http").WithScheme("bearer").
		WithDescription("A token of the server's policy, or of its OIDC issuer. A client certificate can take its place.")
	document := openapi3.T{
		OpenAPI: "3.0.3",
		Info:    &openapi3.Info{Title: "kdumgr", Version: "v1", Description: introduction},
		Paths:   openapi3.NewPaths(),
		// The empty requirement is for a server without a policy.
		Security:   openapi3.SecurityRequirements{{"token": {}}, {}},
		Components: &openapi3.Components{Schemas: openapi3.Schemas(types), SecuritySchemes: openapi3.SecuritySchemes{"token": {Value: bearer}}},
	}
	for _, file := range plugin.Files {
		if !file.Generate || file.Desc.Package() != apiPackage {
			continue
		}
		for _, service := range file.Services {
			document.Tags = append(document.Tags, &openapi3.Tag{Name: string(service.Desc.Name()), Description: description(service.Comments)})
			for _, method := range service.Methods {
				path := "/" + string(service.Desc.FullName()) + "/" + string(method.Desc.Name())
				document.Paths.Set(path, &openapi3.PathItem{Post: operation(method, types)})
			}
		}
	}
	// A run that does not include the API's protos must not overwrite the document with an empty one.
	if document.Paths.Len() == 0 {
		return nil
	}
	encoder := json.NewEncoder(plugin.NewGeneratedFile("proto/kdumgr/v1/openapi.json", ""))
	encoder.SetIndent("", "  ")
	return encoder.Encode(&document)
}

func operation(method *protogen.Method, types schemas) *openapi3.Operation {
	input, output := types.message(method.Input), types.message(method.Output)
	request := openapi3.NewRequestBody().WithRequired(true).WithJSONSchemaRef(input)
	success := openapi3.NewResponse().WithDescription("The call has succeeded.").WithJSONSchemaRef(output)
	switch {
	case method.Desc.IsStreamingClient():
		request.Content = connectStream(method.Input)
		success.WithDescription("The response, and then the end of the stream, which has the error if the call has failed.").
			WithContent(connectStream(method.Output))
	case method.Desc.IsStreamingServer():
		line := openapi3.NewObjectSchema().WithPropertyRef("result", output).WithPropertyRef("error", reference(errorName))
		success.WithDescription("A stream with one JSON object on each line. If the call fails later, the last line has `error`.").
			WithContent(openapi3.NewContentWithSchema(line, []string{"application/x-ndjson"}))
	}
	failure := openapi3.NewResponse().WithDescription("The call has failed.").WithJSONSchemaRef(reference(errorName))
	return &openapi3.Operation{
		OperationID: string(method.Desc.Name()),
		Tags:        []string{string(method.Parent.Desc.Name())},
		Description: description(method.Comments),
		RequestBody: &openapi3.RequestBodyRef{Value: request},
		Responses: openapi3.NewResponses(
			openapi3.WithStatus(http.StatusOK, &openapi3.ResponseRef{Value: success}), openapi3.WithName("default", failure)),
	}
}

// connectStream describes a body in Connect's framing, for which OpenAPI has no words.
func connectStream(message *protogen.Message) openapi3.Content {
	body := openapi3.NewStringSchema().WithFormat("binary")
	body.Description = "A Connect stream of " + string(message.Desc.Name()) +
		". Each message is a byte of flags, its length in four big-endian bytes, and its JSON."
	return openapi3.NewContentWithSchema(body, []string{"application/connect+json"})
}
