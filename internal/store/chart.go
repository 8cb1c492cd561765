package store

import (
	"context"
	"errors"
	"slices"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// Reader is somebody who may read a kept chart.
type Reader string

// ClusterReader stands for the calls that name a cluster.
func ClusterReader(id kdu.ClusterID) Reader { return Reader("cluster:" + id) }

// CallerReader stands for one caller's calls.
func CallerReader(name string) Reader { return Reader("caller:" + name) }

// AddChartReaders adds to a kept chart's readers.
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

// RemoveChartReader takes a reader from all charts.
func (s *Store) RemoveChartReader(ctx context.Context, reader Reader) error {
	for {
		records, err := find[recordv1.Chart](ctx, s, charts, query{Page: Page{Limit: 500}, Tags: tags{}.text("reader", string(reader))})
		if len(records) == 0 {
			return err
		}
		for _, rec := range records {
			err := s.changeReaders(ctx, rec.GetDigest(), func(all []string) []string {
				return slices.DeleteFunc(all, func(other string) bool { return other == string(reader) })
			})
			if err != nil {
				return err
			}
		}
	}
}

// changeReaders writes only if their number changes.
func (s *Store) changeReaders(ctx context.Context, digest string, change func([]string) []string) error {
	return s.update(ctx, charts, digest, func(stored document) (_ *document, err error) {
		rec := &recordv1.Chart{Digest: digest}
		if stored.exists() {
			if rec, err = decode[recordv1.Chart](s, stored); err != nil {
				return nil, err
			}
		}
		before := len(rec.GetReaders())
		if rec.Readers = change(rec.GetReaders()); len(rec.GetReaders()) == before {
			return nil, nil
		}
		facts := tags{}
		for _, reader := range rec.GetReaders() {
			facts = facts.text("reader", reader)
		}
		doc, err := s.encode(digest, facts, rec)
		return &doc, err
	})
}

// ChartReaders returns a chart's readers. One that was never kept has none.
func (s *Store) ChartReaders(ctx context.Context, digest kdu.Digest) (readers []Reader, err error) {
	rec, err := get[recordv1.Chart](ctx, s, charts, string(digest), errAbsent)
	if errors.Is(err, errAbsent) {
		return nil, nil
	}
	for _, reader := range rec.GetReaders() {
		readers = append(readers, Reader(reader))
	}
	return readers, err
}
