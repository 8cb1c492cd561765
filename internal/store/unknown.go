package store

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// The functions in this file keep what a newer server has written when this server rewrites a record.

// jsonObject is a message in protobuf's JSON form.
type jsonObject = map[string]any

func emptyRecord(in collection) proto.Message {
	return map[collection]proto.Message{
		clusters: &recordv1.Cluster{}, instances: &recordv1.Instance{}, operations: &recordv1.Operation{}, stacks: &recordv1.Stack{},
		repositories: &recordv1.Repository{}, charts: &recordv1.Chart{}, chartHolds: &recordv1.ChartHold{}, sealingKeys: &recordv1.Key{},
		credentials: &recordv1.ClusterCredentials{}, checks: &recordv1.ClusterCheck{}, events: &recordv1.Event{}, replicas: &recordv1.Replica{},
		subscriptions: &recordv1.Subscription{}, fleets: &recordv1.Fleet{}, fleetSpecs: &recordv1.FleetSpec{}, sites: &recordv1.Site{},
	}[in]
}

// keepUnknown adds to a replacement the fields and tags of the stored document that this server does not know. It refuses to
// replace a document in a newer format.
func (s *Store) keepUnknown(in collection, stored document, replacement *document) error {
	if err := checkFormat(stored); err != nil || replacement.Deleted {
		return err
	}
	replacement.unknown = stored.unknown
	for _, t := range stored.Tags {
		if !t.isKnown() && !slices.Contains(replacement.Tags, t) {
			replacement.Tags = append(slices.Clip(replacement.Tags), t)
		}
	}
	rec := emptyRecord(in)
	if s.decodeInto(rec, stored, refusingUnknown) == nil {
		return nil
	}

	if err := s.decodeInto(rec, stored, ignoringUnknown); err != nil {
		return err
	}
	known, err := s.encode(stored.Key, nil, rec)
	if err != nil {
		return err
	}
	var wholes [3]jsonObject
	sealedNames := secretFields(rec)
	for i, doc := range []document{stored, *known, *replacement} {
		public, secret, err := s.parseParts(doc, rec)
		if err != nil {
			return err
		}
		for name := range secret {
			sealedNames = append(sealedNames, protoreflect.Name(name))
		}
		maps.Copy(public, secret)
		wholes[i] = public
	}
	addUnknown(wholes[2], wholes[0], wholes[1])
	return s.setParts(replacement, rec, wholes[2], sealedNames)
}

// parseParts returns a document's readable and sealed parts. rec has the type of its record.
func (s *Store) parseParts(doc document, rec proto.Message) (public, secret jsonObject, err error) {
	public, err = parseObject(doc.Record)
	if err != nil || len(doc.Sealed) == 0 {
		return public, nil, err
	}
	text, err := s.keys.Open(doc.Sealed, sealLocation(rec, doc.Key))
	if err != nil {
		return nil, nil, err
	}
	secret, err = parseObject(text)
	return public, secret, err
}

// setParts is the inverse of parseParts.
func (s *Store) setParts(doc *document, rec proto.Message, whole jsonObject, sealedNames []protoreflect.Name) error {
	if s.keys.Current() != "" && len(sealedNames) > 0 {
		secret := jsonObject{}
		for _, name := range sealedNames {
			if value, found := whole[string(name)]; found {
				secret[string(name)] = value
				delete(whole, string(name))
			}
		}
		text, err := json.Marshal(secret)
		if err != nil {
			return err
		}
		doc.Sealed = s.keys.Seal(text, sealLocation(rec, doc.Key))
	}
	var err error
	doc.Record, err = json.Marshal(whole)
	return err
}

func parseObject(text []byte) (jsonObject, error) {
	object := jsonObject{}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	err := decoder.Decode(&object)
	return object, err
}

// addUnknown copies into a replacement what the stored value has and the known value, which is the stored value decoded and
// encoded again, has lost. Unknown fields of a message or of a list item go when the replacement no longer has that message.
func addUnknown(replacement, stored, known any) {
	switch replacement := replacement.(type) {
	case jsonObject:
		stored, _ := stored.(jsonObject)
		known, _ := known.(jsonObject)
		for name, value := range stored {
			if _, isKnown := known[name]; !isKnown && replacement[name] == nil {
				replacement[name] = value
			} else {
				addUnknown(replacement[name], value, known[name])
			}
		}
	case []any:
		stored, _ := stored.([]any)
		known, _ := known.([]any)
		for _, item := range replacement {
			if i := slices.IndexFunc(known, func(old any) bool { return isSameItem(old, item) }); i >= 0 && len(stored) == len(known) {
				addUnknown(item, stored[i], known[i])
			}
		}
	}
}

// isSameItem reports whether two list items are equal, or are messages with the same number, or name and place.
func isSameItem(a, b any) bool {
	identity := func(item any) (fields [4]any) {
		message, _ := item.(jsonObject)
		for i, name := range strings.Fields("number name namespace cluster_id") {
			fields[i] = message[name]
		}
		return fields
	}
	return reflect.DeepEqual(a, b) || !reflect.DeepEqual(identity(a), [4]any{}) && reflect.DeepEqual(identity(a), identity(b))
}
