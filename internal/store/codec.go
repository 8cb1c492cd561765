package store

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// format is the version of the documents that this code writes, and the newest that it reads.
const format = 1

// record is a pointer to one of the record messages.
type record[R any] interface {
	*R
	proto.Message
}

var (
	toJSON = protojson.MarshalOptions{UseProtoNames: true}
	// A newer server may have added fields, enum values and requests without raising the format.
	ignoringUnknown = protojson.UnmarshalOptions{DiscardUnknown: true, Resolver: unknownTypesAsEmpty{protoregistry.GlobalTypes}}
	refusingUnknown = protojson.UnmarshalOptions{}
)

// unknownTypesAsEmpty lets an Any of an unknown type be decoded, without its content.
type unknownTypesAsEmpty struct{ *protoregistry.Types }

func (r unknownTypesAsEmpty) FindMessageByURL(url string) (protoreflect.MessageType, error) {
	found, err := r.Types.FindMessageByURL(url)
	if errors.Is(err, protoregistry.NotFound) {
		return (&emptypb.Empty{}).ProtoReflect().Type(), nil
	}
	return found, err
}

// encode returns a record's document. If the server has a key, the record's secret fields go into Sealed.
func (s *Store) encode(key string, tags []tag, rec proto.Message) (*document, error) {
	doc := &document{Key: key, Format: format, Tags: tags}
	if s.keys.Current() != "" && secretFields(rec) != nil {
		public, secret := splitSecrets(rec)
		secretJSON, err := toJSON.Marshal(secret)
		if err != nil {
			return nil, fmt.Errorf("encode record %q: %w", key, err)
		}
		doc.Sealed = s.keys.Seal(secretJSON, sealLocation(rec, key))
		rec = public
	}
	publicJSON, err := toJSON.Marshal(rec)
	if err != nil {
		return nil, fmt.Errorf("encode record %q: %w", key, err)
	}
	doc.Record = publicJSON
	return doc, nil
}

// decode is the inverse of encode. It leaves out what only a newer server knows.
func decode[R any, P record[R]](s *Store, doc document) (P, error) {
	rec := P(new(R))
	if err := s.decodeInto(rec, doc, ignoringUnknown); err != nil {
		return nil, err
	}
	return rec, nil
}

func checkFormat(doc document) error {
	if doc.Format != format {
		return kdu.Errorf(kdu.StoreUnavailable,
			"record %q has format %d, and this kdumgr reads format %d: run a newer kdumgr", doc.Key, doc.Format, format)
	}
	return nil
}

func (s *Store) decodeInto(rec proto.Message, doc document, options protojson.UnmarshalOptions) error {
	if err := checkFormat(doc); err != nil {
		return err
	}
	if err := options.Unmarshal(doc.Record, rec); err != nil {
		return fmt.Errorf("decode record %q: %w", doc.Key, err)
	}
	if len(doc.Sealed) > 0 {
		secretJSON, err := s.keys.Open(doc.Sealed, sealLocation(rec, doc.Key))
		if err != nil {
			return err
		}
		secret := rec.ProtoReflect().New().Interface()
		if err := options.Unmarshal(secretJSON, secret); err != nil {
			return fmt.Errorf("decode record %q: %w", doc.Key, err)
		}
		proto.Merge(rec, secret)
	}
	if event, ok := rec.(*recordv1.Event); ok && event.Event != nil {
		event.Event.Cursor = doc.Key
	}
	if op, ok := rec.(*recordv1.Operation); ok {
		if op.NewerRequest != nil {
			op.Request, op.NewerRequest = op.NewerRequest, nil
		}
		// A cancellation is stored outside the record, because only the lease's owner may write the record.
		if doc.Cancel != "" && op.Operation != nil {
			op.Operation.CancelRequested = true
		}
	}
	return nil
}
