package http

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// invoke is Fixture.Invoke with Connect's own client.
func invoke(f *Fixture, token string, method protoreflect.MethodDescriptor, req proto.Message, options ...connecthttp.Option) error {
	ctx, cancel := context.WithCancel(f.Ctx)
	defer cancel()
	ctx, info := connect.NewClientContext(ctx)
	info.RequestHeader().Set("Authorization", "Bearer "+token)
	client := connect.NewClient(connecthttp.NewTransport(http.DefaultClient, f.Server.HTTPURL, options...))
	spec, resp := connect.Spec{Procedure: PathOf(method)}, dynamicpb.NewMessage(method.Output())
	switch {
	case method.IsStreamingClient():
		spec.StreamType = connect.StreamTypeClient
	case method.IsStreamingServer():
		spec.StreamType = connect.StreamTypeServer
	default:
		return client.CallUnary(ctx, spec, req, resp)
	}
	stream, err := client.CallClientStream(ctx, spec)
	require.NoError(f, err)
	_, _ = stream.Send(req), stream.CloseSend()
	return stream.Receive(resp)
}

func TestEveryMethodAnswersAsItDoesOverGRPC(t *testing.T) {
	f := NewFixture(t)
	f = start(f, policyFlag(f), MetricsFlag)
	methods := MethodsOf(APIFiles()...)
	require.Greater(t, len(methods), 50)
	// The name is invalid and a reset is only a plan, so that a call that is allowed still changes nothing. A watch of events ends at once.
	fields := map[protoreflect.Name]protoreflect.Value{
		"cluster_id": protoreflect.ValueOf(SharedCluster), "name": protoreflect.ValueOf("-"),
		"validate_only": protoreflect.ValueOf(true), "after_cursor": protoreflect.ValueOf("invalid"),
	}
	for _, method := range methods {
		req := dynamicpb.NewMessage(method.Input())
		for name, value := range fields {
			if field := method.Input().Fields().ByName(name); field != nil {
				req.Set(field, value)
			}
		}
		callers := []string{"stranger", "neighbour", "viewer", "operator", "root"}
		for _, caller := range callers {
			want := status.Convert(f.WithToken(caller).Invoke(method, fields))
			for _, codec := range []string{connect.CodecNameJSON, connect.CodecNameProto} {
				err := invoke(f, caller, method, req, connecthttp.WithSendCodec(codec))
				if want.Err() == nil || want.Message() == io.EOF.Error() {
					require.True(t, err == nil || errors.Is(err, io.EOF), "%s by %s: %v", method.Name(), caller, err)
					continue
				}
				got, ok := errors.AsType[*connect.Error](err)
				require.True(t, ok, "%s by %s: %v", method.Name(), caller, err)
				require.EqualValues(t, want.Code(), got.Code(), "%s by %s: %v", method.Name(), caller, err)
				require.Equal(t, want.Message(), got.Message())
				require.Len(t, got.Details(), len(want.Details()))
			}
		}
		if !method.IsStreamingClient() {
			refused := post(f, PathOf(method), "{}")
			refused.requireError(f, http.StatusUnauthorized, kdu.Unauthenticated, "bearer token")
			require.Equal(t, "Bearer", refused.header.Get("WWW-Authenticate"))
		} else {
			require.Error(t, f.WithToken("stranger").Invoke(method, fields))
		}
		// The stranger has called once over gRPC, twice with Connect's client, and once more.
		require.Equal(t, 4, f.Metric(`kdumgr_calls_total{code="Unauthenticated",method="`+PathOf(method)[1:]+`",reason="UNAUTHENTICATED"}`))
		audited := func(caller string) int {
			return len(regexp.MustCompile(`msg=audit caller=`+caller+` peer=127\.0\.0\.1:\d+ method=`+PathOf(method)+" ").FindAllString(f.Server.Log(), -1))
		}
		f.Eventually("each refusal is audited", func() bool { return audited(`""`) == 4 })
		if auth.IsAudited(PathOf(method), req) {
			f.Eventually("each change is audited", func() bool { return audited("operator") == 3 })
		}
	}
}

// servedOpenAPI returns the server's document, which must be valid.
func servedOpenAPI(f *Fixture) *openapi3.T {
	text := curl(f, "--fail", f.Server.HTTPURL+"/openapi.json")
	document, err := openapi3.NewLoader().LoadFromData([]byte(text))
	require.NoError(f, err)
	require.NoError(f, document.Validate(f.Ctx))
	return document
}

func TestOpenAPIDocumentHasEveryMethodAndDescribesRealAnswers(t *testing.T) {
	f := start(NewFixture(t))
	document, methods := servedOpenAPI(f), MethodsOf(APIFiles()...)
	require.Equal(t, len(methods), document.Paths.Len())
	for _, method := range methods {
		require.NotEmpty(t, document.Paths.Value(PathOf(method)).Post.Description, method.Name())
		for _, message := range []protoreflect.MessageDescriptor{method.Input(), method.Output()} {
			require.Len(t, document.Components.Schemas[string(message.Name())].Value.Properties, message.Fields().Len(), message.Name())
		}
	}
	// The document lets later versions add fields. Here, a field that it does not name is a fault.
	for _, schema := range document.Components.Schemas {
		schema.Value.WithoutAdditionalProperties()
	}
	conforms := func(content openapi3.Content, text string) {
		var value any
		require.NoError(t, json.Unmarshal([]byte(text), &value), text)
		require.NoError(t, content.Get("application/json").Schema.Value.VisitJSON(value), text)
	}
	for _, call := range []struct {
		path, request string
		status        int
	}{
		{kdumgrv1.KDUService_Status_FullMethodName, about(f), http.StatusNotFound},
		{kdumgrv1.KDUService_Install_FullMethodName, about(f, archive(f.ExampleChart()), `"options": {"timeout": "90s"}`), http.StatusOK},
		{kdumgrv1.KDUService_Status_FullMethodName, about(f), http.StatusOK},
		{kdumgrv1.KDUService_History_FullMethodName, about(f), http.StatusOK},
		{kdumgrv1.ClusterService_ListClusters_FullMethodName, "{}", http.StatusOK},
		{kdumgrv1.EventService_ListEvents_FullMethodName, "{}", http.StatusOK},
	} {
		operation, got := document.Paths.Value(call.path).Post, post(f, call.path, call.request)
		require.Equal(t, call.status, got.status, got.body)
		conforms(operation.RequestBody.Value.Content, call.request)
		conforms(cmp.Or(operation.Responses.Status(call.status), operation.Responses.Default()).Value.Content, got.body)
	}
}

func archive(chart []byte) string {
	return fmt.Sprintf(`"chart": {"archive": %q}`, base64.StdEncoding.EncodeToString(chart))
}

func TestJSONCallsInEitherSpellingAndTheirErrors(t *testing.T) {
	f := NewFixture(t)
	f = start(f, policyFlag(f))
	const install, values = kdumgrv1.KDUService_Install_FullMethodName, kdumgrv1.KDUService_GetValues_FullMethodName
	chart, operator := archive(f.ChartOf(ConfigMap)), as("operator")

	post(f, install, about(f, chart, `"validateonly": true`), operator).
		requireError(f, http.StatusBadRequest, kdu.InvalidArgument, `unknown field "validateonly"`, "InstallRequest")
	for _, spelling := range []string{"validate_only", "validateOnly"} {
		plan := post(f, install, about(f, chart, `"`+spelling+`": true`), operator)
		require.Equal(t, http.StatusOK, plan.status, plan.body)
		require.Contains(t, plan.body, `"changes"`)
	}
	post(f, values, about(f), operator).requireError(f, http.StatusNotFound, kdu.InstanceNotFound, f.Release)

	secret := `"values": [{"set": "password=correct-horse", "sensitive": true}]`
	post(f, install, about(f, chart, secret), as("viewer")).requireError(f, http.StatusForbidden, kdu.Forbidden)
	installed := post(f, install, about(f, chart, secret), operator)
	require.Contains(t, installed.body, `"cluster_id"`)
	require.Contains(t, installed.body, "OPERATION_STATE_SUCCEEDED")
	require.Regexp(t, `msg=audit caller=operator peer=127\.0\.0\.1:\d+ method=`+install+` outcome=ACCEPTED operation=\S+ cluster_id=edge1`, f.Server.Log())
	post(f, install, about(f, chart), operator).requireError(f, http.StatusConflict, kdu.NameInUse)

	masked := post(f, values, about(f), operator)
	require.Contains(t, masked.body, "password")
	require.NotContains(t, masked.body+installed.body+f.Server.Log(), "correct-horse")
	require.Equal(t, "no-store", masked.header.Get("Cache-Control"))
	reveal := strings.Replace(about(f, `"revealSecrets": true`), "cluster_id", "clusterId", 1)
	post(f, values, reveal, operator).requireError(f, http.StatusForbidden, kdu.Forbidden)
	require.Contains(t, post(f, values, reveal, as("root")).body, "correct-horse")
}

func TestCallContinuesItsCallersTrace(t *testing.T) {
	f := NewFixture(t)
	const trace = "4bf92f3577b34da6a3ce929d0e0e4736"
	f = f.OnServer(f.StartServerWith(f.NewCollector().Env, httpFlag))
	require.Equal(t, http.StatusOK, post(f, listClusters, "{}", "traceparent: 00-"+trace+"-00f067aa0ba902b7-01").status)
	f.Eventually("the call is logged with the trace", func() bool { return strings.Contains(f.Server.Log(), " trace="+trace) })
}
