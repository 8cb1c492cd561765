package store

import (
	"context"
	"iter"
)

// pageSize is how many documents are read at a time when all of them are wanted.
const pageSize = 500

// allDocuments yields every document that a query selects, a page at a time. It ends after an error.
func (s *Store) allDocuments(ctx context.Context, in collection, q query) iter.Seq2[document, error] {
	return func(yield func(document, error) bool) {
		q.Page = Page{Limit: pageSize}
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

// findAll returns every record that a query selects.
func findAll[R any, P record[R]](ctx context.Context, s *Store, in collection, q query) ([]P, error) {
	var records []P
	for doc, err := range s.allDocuments(ctx, in, q) {
		if err != nil {
			return nil, err
		}
		decoded, err := decode[R, P](s, doc)
		if err != nil {
			return nil, err
		}
		records = append(records, decoded)
	}
	return records, nil
}
