package store

import (
	"cmp"
	"context"
	"iter"
)

// Page selects a part of a list.
type Page struct {
	// After is the key of the previous page's last record, or empty for the first page.
	After string
	Limit int
}

// defaultPageSize is how many documents allDocuments reads at a time.
const defaultPageSize = 500

// allDocuments yields every document that a query selects, reading a page at a time. q.Limit is the size of a page,
// and may be zero. The sequence ends after an error. The loop's body may write to the store.
func (s *Store) allDocuments(ctx context.Context, in collection, q query) iter.Seq2[document, error] {
	return func(yield func(document, error) bool) {
		// Work on a copy, so that the sequence can be iterated again.
		q := q
		q.Limit = cmp.Or(q.Limit, defaultPageSize)
		for {
			docs, err := s.db.find(ctx, in, q)
			if err != nil {
				yield(document{}, unavailable(err))
				return
			}
			for _, doc := range docs {
				if !yield(doc, nil) {
					return
				}
			}
			if len(docs) < q.Limit {
				return
			}
			q.After = docs[len(docs)-1].Key
		}
	}
}

// find returns the records on a query's page.
func find[R any, P record[R]](ctx context.Context, s *Store, in collection, q query) ([]P, error) {
	docs, err := s.db.find(ctx, in, q)
	if err != nil {
		return nil, unavailable(err)
	}
	records := make([]P, len(docs))
	for i, doc := range docs {
		records[i], err = decodeForList[R, P](s, doc)
		if err != nil {
			return nil, err
		}
	}
	return records, nil
}

// findAll returns every record that a query selects.
func findAll[R any, P record[R]](ctx context.Context, s *Store, in collection, q query) ([]P, error) {
	var records []P
	for doc, err := range s.allDocuments(ctx, in, q) {
		if err != nil {
			return nil, err
		}
		decoded, err := decodeForList[R, P](s, doc)
		if err != nil {
			return nil, err
		}
		records = append(records, decoded)
	}
	return records, nil
}

// allKeys returns the keys of the documents that have the tags.
func (s *Store) allKeys(ctx context.Context, in collection, with tags) (keys []string, _ error) {
	for doc, err := range s.allDocuments(ctx, in, query{Tags: with, TagsOnly: true}) {
		if err != nil {
			return nil, err
		}
		keys = append(keys, doc.Key)
	}
	return keys, nil
}

// deleteAll deletes the records that have the tags.
func (s *Store) deleteAll(ctx context.Context, in collection, with tags) error {
	keys, err := s.allKeys(ctx, in, with)
	if err != nil {
		return err
	}
	for _, key := range keys {
		if err := s.delete(ctx, in, key); err != nil {
			return err
		}
	}
	return nil
}
