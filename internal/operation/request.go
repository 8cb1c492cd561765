package operation

import (
	"crypto/sha256"
	"fmt"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Request is any API request that starts an operation.
type Request interface {
	proto.Message
	GetRequestId() string
	GetAsync() bool
}

// requestIdentity recognizes a request that has been sent before. Without a request id, only caller is set.
type requestIdentity struct {
	caller string
	// key is the request id, scoped to the caller and the target.
	key store.RequestKey
	// hash covers the request's content. It tells a repeated request from a different one with the same id.
	hash string
}

// identify must get the target as the request gives it: a generated name would differ between two copies of a request.
func identify(caller string, req Request, requested kdu.Target) (requestIdentity, error) {
	id := req.GetRequestId()
	if id == "" {
		return requestIdentity{caller: caller}, nil
	}
	if err := CheckRequestID(req); err != nil {
		return requestIdentity{}, err
	}
	hash, err := HashContent(req)
	if err != nil {
		return requestIdentity{}, err
	}
	return requestIdentity{caller: caller, key: requestKey(caller, id, requested), hash: hash}, nil
}

func requestKey(caller, requestID string, requested kdu.Target) store.RequestKey {
	return store.RequestKey(fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", caller, requested.Key(), requestID))))
}

// CheckRequestID refuses a request id that is too long. It lets a dry run have the id with which it guards against earlier servers.
func CheckRequestID(req Request) error {
	preview, ok := req.(interface{ GetValidateOnly() bool })
	if ok && preview.GetValidateOnly() && req.GetRequestId() == kdumgrv1.ValidateOnlyRequestID {
		return nil
	}
	return kdu.CheckRequestID(req.GetRequestId())
}

// HashContent hashes a request's type and fields. It leaves out async, which only says whether the caller waits,
// and cluster_id, which has two spellings (see kdu.ParseClusterID) and is part of the key.
func HashContent(req proto.Message) (string, error) {
	message := req.ProtoReflect()
	content := message.New()
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if name := field.Name(); name != "async" && name != "cluster_id" {
			content.Set(field, value)
		}
		return true
	})
	typeName := []byte(message.Descriptor().FullName())
	encoded, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend(typeName, content.Interface())
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%x", sha256.Sum256(encoded)), nil
}
