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

// AddChartReaders adds to a kept chart's readers. It writes only if one is new.
func (s *Store) AddChartReaders(ctx context.Context, digest kdu.Digest, readers []Reader) error {
	return s.update(ctx, charts, string(digest), func(stored document) (_ *document, err error) {
		rec := &recordv1.Chart{Digest: string(digest)}
		if stored.exists() {
			if rec, err = decode[recordv1.Chart](stored); err != nil {
				return nil, err
			}
		}
		before := len(rec.GetReaders())
		for _, reader := range readers {
			if !slices.Contains(rec.GetReaders(), string(reader)) {
				rec.Readers = append(rec.Readers, string(reader))
			}
		}
		if len(rec.GetReaders()) == before {
			return nil, nil
		}
		doc, err := encode(string(digest), tags{}, rec)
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
