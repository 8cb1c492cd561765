package harness

import (
	"context"
	"fmt"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
)

// APIFiles returns the descriptors of the API's proto files.
func APIFiles() (all []protoreflect.FileDescriptor) {
	protoregistry.GlobalFiles.RangeFilesByPackage("kdumgr.v1", func(file protoreflect.FileDescriptor) bool {
		all = append(all, file)
		return true
	})
	return all
}

// MethodsOf returns every method of the services in the files.
func MethodsOf(files ...protoreflect.FileDescriptor) (methods []protoreflect.MethodDescriptor) {
	for _, file := range files {
		for i := range file.Services().Len() {
			for j, own := 0, file.Services().Get(i).Methods(); j < own.Len(); j++ {
				methods = append(methods, own.Get(j))
			}
		}
	}
	return methods
}

// PathOf returns the path by which gRPC calls a method.
func PathOf(method protoreflect.MethodDescriptor) string {
	return fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name())
}

// Invoke calls any method, with those of the fields that its request has. It returns the error of the first response.
func (f *Fixture) Invoke(method protoreflect.MethodDescriptor, fields map[protoreflect.Name]protoreflect.Value) error {
	req := dynamicpb.NewMessage(method.Input())
	for name, value := range fields {
		if field := method.Input().Fields().ByName(name); field != nil {
			req.Set(field, value)
		}
	}
	ctx, cancel := context.WithCancel(f.Ctx)
	defer cancel()
	stream, err := f.Server.Conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, PathOf(method))
	require.NoError(f, err)
	_, _ = stream.SendMsg(req), stream.CloseSend()
	return stream.RecvMsg(dynamicpb.NewMessage(method.Output()))
}
