package server

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	defaultPageSize = 100
	maxPageSize     = 1000
)

type pageRequest interface {
	GetPageSize() int32
	GetPageToken() string
}

// list describes how to page through one kind of record.
type list[Filter, Record, Item any] struct {
	find func(context.Context, Filter, store.Page) ([]Record, error)
	item func(Record) Item
	key  func(Item) string
	// clusters returns those that a caller must see to see a record. It is nil if the request has named the one.
	clusters func(Record) []kdu.ClusterID
}

func itself[T any](record T) T { return record }

func instanceKey(instance *kdumgrv1.Instance) string { return kdu.TargetOf(instance).Key() }

// page returns the items that the request asks for, and the next page's token. A token is a hash of
// the filter, then the last key of its page, so records that come and go shift no page.
func (l list[Filter, Record, Item]) page(ctx context.Context, req pageRequest, filter Filter) ([]Item, string, error) {
	if req.GetPageSize() < 0 {
		return nil, "", kdu.FieldErrorf(kdu.InvalidArgument, "page_size", "%d is negative", req.GetPageSize())
	}
	size := int(min(cmp.Or(req.GetPageSize(), defaultPageSize), maxPageSize))
	hash := sha256.Sum256(fmt.Appendf(nil, "%T %#v", l, filter))
	prefix := hash[:6:6]
	token, err := base64.RawURLEncoding.DecodeString(req.GetPageToken())
	after, matches := bytes.CutPrefix(token, prefix)
	if req.GetPageToken() != "" && (err != nil || !matches) {
		return nil, "", kdu.FieldErrorf(kdu.InvalidArgument, "page_token", "is not a next_page_token of this list with these filters")
	}

	records, err := l.visible(ctx, filter, store.Page{After: string(after), Limit: size + 1})
	if err != nil {
		return nil, "", err
	}
	items := make([]Item, min(len(records), size))
	for i := range items {
		items[i] = l.item(records[i])
	}
	if len(records) <= size {
		return items, "", nil
	}
	return items, base64.RawURLEncoding.EncodeToString(append(prefix, l.key(items[size-1])...)), nil
}

// visible reads on until the page is full of what the caller may see, so that no token names anything else.
func (l list[Filter, Record, Item]) visible(ctx context.Context, filter Filter, page store.Page) (seen []Record, err error) {
	for wanted := page.Limit; ; page.Limit = max(page.Limit, defaultPageSize) {
		records, err := l.find(ctx, filter, page)
		for _, record := range records {
			if page.After = l.key(l.item(record)); l.clusters == nil || sees(ctx, l.clusters(record)...) {
				seen = append(seen, record)
			}
		}
		if len(records) < page.Limit || len(seen) >= wanted {
			return seen, err
		}
	}
}

func oneCluster(id string) []kdu.ClusterID {
	if id == "" {
		return nil
	}
	return []kdu.ClusterID{kdu.ClusterID(id)}
}

// targetFilter reads a list's filters on cluster, namespace and name, each of which may be empty.
func targetFilter(req kdu.InstanceRef) (kdu.Target, error) {
	target := kdu.TargetOf(req)
	var err error
	if target.Cluster != "" {
		target.Cluster, err = kdu.ParseClusterID(req.GetClusterId())
	}
	return target, cmp.Or(err, kdu.CheckNamespace(target.Namespace), kdu.CheckName(target.Name))
}
