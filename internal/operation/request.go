package operation

import (
	"crypto/sha256"
	"fmt"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/store"
)

const maxRequestIDBytes = 256

// Request is a request for a change.
type Request interface {
	proto.Message
	GetRequestId() string
	GetAsync() bool
}

// identity tells whether a request has come before. It has no key for one without a request id.
type identity struct {
	key    store.RequestKey
	hash   string
	caller string
}

// identify takes the target as the request spells it, before any default or generated name.
func identify(caller string, req Request, spelt kdu.Target) (identity, error) {
	id := req.GetRequestId()
	if id == "" {
		return identity{caller: caller}, nil
	}
	if len(id) > maxRequestIDBytes {
		return identity{}, kdu.FieldErrorf(kdu.InvalidArgument, "request_id", "has %d bytes, and the limit is %d", len(id), maxRequestIDBytes)
	}
	// The cluster's id may be spelt in OSM's old form, and is in the key.
	whole := req.ProtoReflect()
	content := whole.New()
	whole.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if name := field.Name(); name != "async" && name != "cluster_id" {
			content.Set(field, value)
		}
		return true
	})
	encoded, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend([]byte(whole.Descriptor().FullName()), content.Interface())
	return identity{
		key:    store.RequestKey(fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", caller, spelt.Key(), id)))),
		caller: caller,
		hash:   fmt.Sprintf("%x", sha256.Sum256(encoded)),
	}, err
}
