package server

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/auth"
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
	// matches checks the part of the filter that find cannot. It is nil if there is no such part.
	matches func(Record) bool
	// item returns the part of a record that the API shows.
	item func(Record) Item
	// key returns the value by which find orders its results.
	key func(Item) string
	// clusters returns the clusters on which a caller must be a viewer to see a record. It is nil
	// if the request names the only cluster, for which the caller has been authorized already.
	clusters func(Record) []kdu.ClusterID
}

// page returns the items that the request asks for, and the next page's token. A token is a hash of the list's
// type and filter, followed by the last key of its page. So records that come and go shift no page.
func (l list[Filter, Record, Item]) page(ctx context.Context, req pageRequest, filter Filter) ([]Item, string, error) {
	if req.GetPageSize() < 0 {
		return nil, "", kdu.FieldErrorf(kdu.InvalidArgument, "page_size", "%d is negative", req.GetPageSize())
	}
	size := int(min(cmp.Or(req.GetPageSize(), defaultPageSize), maxPageSize))
	hash := sha256.Sum256(fmt.Appendf(nil, "%T %#v", l, filter))
	prefix := hash[:6:6]
	after, err := parsePageToken(req.GetPageToken(), prefix)
	if err != nil {
		return nil, "", err
	}

	// One record more than the page holds shows whether there is a next page.
	records, err := l.findVisible(ctx, filter, after, size+1)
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

// parsePageToken returns the key after which a page starts. The first page has no token, and no such key.
func parsePageToken(token string, prefix []byte) (string, error) {
	if token == "" {
		return "", nil
	}
	decoded, err := base64.RawURLEncoding.DecodeString(token)
	after, matches := bytes.CutPrefix(decoded, prefix)
	if err != nil || !matches {
		return "", kdu.FieldErrorf(kdu.InvalidArgument, "page_token", "is not a next_page_token of this list with these filters")
	}
	return string(after), nil
}

// findVisible returns the records after a key that the caller may see: at least count of them, unless the list ends first.
// Pages are cut from these records, so a token never has the key of a record that the caller may not see.
func (l list[Filter, Record, Item]) findVisible(ctx context.Context, filter Filter, after string, count int) ([]Record, error) {
	caller := auth.CallerOf(ctx)
	var visible []Record
	page := store.Page{After: after, Limit: count}
	for {
		records, err := l.find(ctx, filter, page)
		if err != nil {
			return nil, err
		}
		for _, record := range records {
			if l.matches != nil && !l.matches(record) {
				continue
			}
			if l.clusters == nil || caller.CanView(l.clusters(record)...) {
				visible = append(visible, record)
			}
		}
		if len(records) < page.Limit || len(visible) >= count {
			return visible, nil
		}
		page = store.Page{After: l.key(l.item(records[len(records)-1])), Limit: max(count, defaultPageSize)}
	}
}

func identity[T any](record T) T { return record }

func instanceKey(instance *kdumgrv1.Instance) string { return kdu.TargetOf(instance).Key() }

// clusterList returns a list with one cluster. For the empty id of a global repository, the list is empty.
func clusterList(id string) []kdu.ClusterID {
	if id == "" {
		return nil
	}
	return []kdu.ClusterID{kdu.ClusterID(id)}
}

// parseClusterFilter reads a list request's cluster_id, which may be empty.
func parseClusterFilter(id string) (kdu.ClusterID, error) {
	if id == "" {
		return "", nil
	}
	return kdu.ParseClusterID(id)
}

// parseTargetFilter reads a list request's cluster_id, namespace and name, each of which may be empty.
func parseTargetFilter(req kdu.InstanceRef) (kdu.Target, error) {
	cluster, err := parseClusterFilter(req.GetClusterId())
	if err != nil {
		return kdu.Target{}, err
	}
	if err := kdu.CheckNamespace(req.GetNamespace()); err != nil {
		return kdu.Target{}, err
	}
	if err := kdu.CheckName(req.GetName()); err != nil {
		return kdu.Target{}, err
	}
	return kdu.Target{Cluster: cluster, Namespace: req.GetNamespace(), Name: req.GetName()}, nil
}

// parseTime reads a list request's time. It returns the zero time if the field is not set.
func parseTime(field string, at *timestamppb.Timestamp) (time.Time, error) {
	if at == nil {
		return time.Time{}, nil
	}
	if !at.IsValid() {
		return time.Time{}, kdu.FieldErrorf(kdu.InvalidArgument, field, "is not a valid time between the years 1 and 9999")
	}
	return at.AsTime(), nil
}
