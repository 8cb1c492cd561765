package store

import (
	"context"
	"errors"
	"slices"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// Reader names who may use a chart in the file store by its digest alone.
type Reader string

// ClusterReader stands for all calls that name the cluster.
func ClusterReader(id kdu.ClusterID) Reader { return Reader("cluster:" + id) }

// CallerReader stands for all calls by the named caller.
func CallerReader(name string) Reader { return Reader("caller:" + name) }

// AddChartReaders adds readers to a chart, skipping those that the chart already has.
func (s *Store) AddChartReaders(ctx context.Context, digest kdu.Digest, readers []Reader) error {
	return s.changeReaders(ctx, string(digest), func(all []string) []string {
		for _, reader := range readers {
			if !slices.Contains(all, string(reader)) {
				all = append(all, string(reader))
			}
		}
		return all
	})
}

// RemoveChartReader removes a reader from all charts.
func (s *Store) RemoveChartReader(ctx context.Context, reader Reader) error {
	withoutReader := func(all []string) []string {
		return slices.DeleteFunc(all, func(other string) bool { return other == string(reader) })
	}
	for doc, err := range s.allDocuments(ctx, charts, query{Tags: tags{}.text("reader", string(reader))}) {
		if err != nil {
			return err
		}
		if err := s.changeReaders(ctx, doc.Key, withoutReader); err != nil {
			return err
		}
	}
	return nil
}

// changeReaders stores a chart's readers as change returns them. change must either only add or only remove readers,
// because nothing is written if their number stays the same.
func (s *Store) changeReaders(ctx context.Context, digest string, change func([]string) []string) error {
	return s.update(ctx, charts, digest, func(stored document) (*document, error) {
		rec := &recordv1.Chart{Digest: digest}
		if stored.exists() {
			existing, err := decode[recordv1.Chart](s, stored)
			if err != nil {
				return nil, err
			}
			rec = existing
		}
		before := len(rec.GetReaders())
		rec.Readers = change(rec.GetReaders())
		if len(rec.GetReaders()) == before {
			return nil, nil
		}
		readerTags := tags{}
		for _, reader := range rec.GetReaders() {
			readerTags = readerTags.text("reader", reader)
		}
		return s.encode(digest, readerTags, rec)
	})
}

// ChartReaders returns a chart's readers. An unknown chart has none.
func (s *Store) ChartReaders(ctx context.Context, digest kdu.Digest) ([]Reader, error) {
	rec, err := get[recordv1.Chart](ctx, s, charts, string(digest), errNotFound)
	if errors.Is(err, errNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var readers []Reader
	for _, reader := range rec.GetReaders() {
		readers = append(readers, Reader(reader))
	}
	return readers, nil
}
