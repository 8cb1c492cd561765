package store

import (
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// decodeForList is like decode, but one record that cannot be decoded does not fail its list. Such a record is listed with only
// what its key and its tags say.
func decodeForList[R any, P record[R]](s *Store, doc document) (P, error) {
	rec, err := decode[R, P](s, doc)
	if err == nil || kdu.Is(err, kdu.WrongKey) {
		return rec, err
	}
	rec = P(new(R))
	if !fillPlaceholder(rec, doc) {
		return nil, err
	}
	return rec, nil
}

// fillPlaceholder reports false for the records that no caller lists.
func fillPlaceholder(rec proto.Message, doc document) bool {
	tag := tags(doc.Tags).value
	first, rest, _ := strings.Cut(doc.Key, "/")
	switch rec := rec.(type) {
	case *recordv1.Cluster:
		rec.Cluster = &kdumgrv1.Cluster{Id: doc.Key}
	case *recordv1.Instance:
		namespace, name, _ := strings.Cut(rest, "/")
		rec.Instance = &kdumgrv1.Instance{ClusterId: first, Namespace: namespace, Name: name}
	case *recordv1.Stack:
		rec.Stack = &kdumgrv1.Stack{ClusterId: first, Name: rest}
	case *recordv1.Repository:
		rec.Repository = &kdumgrv1.Repository{ClusterId: first, Name: rest}
	case *recordv1.Subscription:
		rec.Subscription = &kdumgrv1.Subscription{
			Name: doc.Key, Caller: tag("caller"), LastError: "this server cannot read the subscription's record: ask a newer kdumgr",
		}
	case *recordv1.Operation:
		rec.Operation = &kdumgrv1.Operation{
			Id: doc.Key, ClusterId: tag("cluster"), Namespace: tag("namespace"), Name: tag("name"),
			Kind:     kdumgrv1.OperationKind(kdumgrv1.OperationKind_value[tag("kind")]),
			State:    kdumgrv1.OperationState(kdumgrv1.OperationState_value[tag("state")]),
			Warnings: []string{"this server cannot read the operation's record: ask a newer kdumgr"},
		}
	default:
		return false
	}
	return true
}
