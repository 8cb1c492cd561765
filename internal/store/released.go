package store

import (
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/kdumgr/kdumgr/compat"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The first release of kdumgr claims every operation whose lease has expired, and ignores what it does not know. So an
// operation that uses a later field, enum value or request is stored with a lease that never expires for that release.

// ignorableFields are the later fields that the first release may ignore without running an operation wrongly.
var ignorableFields = []protoreflect.FullName{
	"kdumgr.record.v1.Operation.chart_hold",
	"kdumgr.record.v1.Operation.installed",
	"kdumgr.record.v1.Journal.awaits_turn",
	"kdumgr.record.v1.Pass.scaled",
	"kdumgr.v1.Instance.caller",
	"kdumgr.v1.Instance.observed",
	"kdumgr.v1.Instance.operation_id",
	"kdumgr.v1.Operation.kept_objects",
	"kdumgr.v1.Operation.kept_values",
}

// isIgnorable reports whether the first release runs an operation correctly although it does not know one of its fields.
func isIgnorable(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
	// That release has only Helm 3's engine and client-side apply.
	switch field.FullName() {
	case "kdumgr.v1.Instance.helm_version":
		return kdu.HelmVersion(value.Int()) == kdu.Helm3
	case "kdumgr.v1.Instance.apply_method":
		return value.Enum() == kdumgrv1.ApplyMethod_APPLY_METHOD_CLIENT_SIDE.Number()
	}
	return slices.Contains(ignorableFields, field.FullName())
}

var firstProtos = sync.OnceValue(func() *protoregistry.Files {
	var set descriptorpb.FileDescriptorSet
	if err := proto.Unmarshal(compat.FirstProtos, &set); err != nil {
		panic(err)
	}
	files, err := protodesc.NewFiles(&set)
	if err != nil {
		panic(err)
	}
	return files
})

// needsNewerServer reports whether the first release would mishandle an unfinished operation.
func needsNewerServer(rec *recordv1.Operation) bool {
	// That release would not let a stack's apps read a chart that is only held.
	isStackWithHold := rec.GetOperation().GetKind() == kdumgrv1.OperationKind_OPERATION_KIND_APPLY_STACK && rec.GetChartHold() != ""
	return isStackWithHold || !isInFirstRelease(rec.ProtoReflect())
}

// isInFirstRelease reports whether the first release knows a message's type, and everything that is set in the message.
func isInFirstRelease(message protoreflect.Message) bool {
	if packed, ok := message.Interface().(*anypb.Any); ok {
		inner, err := packed.UnmarshalNew()
		return err == nil && isInFirstRelease(inner.ProtoReflect())
	}
	known := firstReleaseHas(message.Descriptor())
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if !isIgnorable(field, value) {
			known = known && firstReleaseHas(field) && valuesAreInFirstRelease(field, value)
		}
		return known
	})
	return known
}

func valuesAreInFirstRelease(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
	values := []protoreflect.Value{value}
	switch {
	case field.IsList():
		values = nil
		for i := range value.List().Len() {
			values = append(values, value.List().Get(i))
		}
	case field.IsMap():
		values, field = nil, field.MapValue()
		value.Map().Range(func(_ protoreflect.MapKey, entry protoreflect.Value) bool {
			values = append(values, entry)
			return true
		})
	}
	return !slices.ContainsFunc(values, func(value protoreflect.Value) bool {
		if field.Enum() != nil {
			named := field.Enum().Values().ByNumber(value.Enum())
			return named == nil || !firstReleaseHas(named)
		}
		return field.Message() != nil && !isInFirstRelease(value.Message())
	})
}

func firstReleaseHas(descriptor protoreflect.Descriptor) bool {
	_, err := firstProtos().FindDescriptorByName(descriptor.FullName())
	return err == nil
}
