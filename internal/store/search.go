package store

import (
	"context"
	"slices"
	"strings"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

const maxSearchBytes = 256

// Search has the words, in lower case, that a record must all have in its key, its chart's name, its fleet or its labels.
type Search []string

// ParseSearch reads a list request's field `search`.
func ParseSearch(text string) (Search, error) {
	if len(text) > maxSearchBytes {
		return nil, kdu.FieldErrorf(kdu.InvalidArgument, "search", "has %d bytes, and may have at most %d", len(text), maxSearchBytes)
	}
	return strings.Fields(strings.ToLower(text)), nil
}

func (s Search) matches(doc document) bool {
	all := tags(doc.Tags)
	parts := []string{doc.Key, all.value("chart"), all.value("fleet")}
	for key, value := range all.toLabels() {
		parts = append(parts, key+"="+value)
	}
	text := strings.ToLower(strings.Join(parts, " "))
	return !slices.ContainsFunc(s, func(word string) bool { return !strings.Contains(text, word) })
}

// findWhere is find for a condition that no index has. keep gets only each document's key and tags, so that the records that it
// leaves out are never decoded. q.Limit must be set.
func findWhere[R any, P record[R]](ctx context.Context, s *Store, in collection, q query, keep func(document) bool) ([]P, error) {
	records := []P{}
	var keys []string
	readKeys := func() error {
		if len(keys) == 0 {
			return nil
		}
		found, err := find[R, P](ctx, s, in, query{Page: Page{Limit: len(keys)}, Keys: keys})
		records, keys = append(records, found...), nil
		return err
	}
	scan := q
	scan.TagsOnly, scan.Limit = true, 0
	for doc, err := range s.allDocuments(ctx, in, scan) {
		if err != nil {
			return nil, err
		}
		if keep(doc) {
			keys = append(keys, doc.Key)
		}
		if len(records)+len(keys) < q.Limit {
			continue
		}
		// If a record has been deleted meanwhile, the scan goes on, because a short page would end the list.
		if err := readKeys(); err != nil || len(records) == q.Limit {
			return records, err
		}
	}
	err := readKeys()
	return records, err
}
