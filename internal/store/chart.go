package store

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// Reader names who may use a chart in the file store by its digest alone.
type Reader string

// ClusterReader stands for all calls that name the cluster.
func ClusterReader(id kdu.ClusterID) Reader { return Reader("cluster:" + id) }

// CallerReader stands for all calls by the named caller.
func CallerReader(name string) Reader { return Reader("caller:" + name) }

func union(all, more []string) []string {
	all = slices.Clone(all)
	for _, name := range more {
		if !slices.Contains(all, name) {
			all = append(all, name)
		}
	}
	return all
}

// RemoveChartReader removes a reader from all charts.
func (s *Store) RemoveChartReader(ctx context.Context, reader Reader) error {
	for doc, err := range s.allDocuments(ctx, charts, query{Tags: tags{}.text("reader", string(reader))}) {
		if err != nil {
			return err
		}
		err := s.changeChart(ctx, kdu.Digest(doc.Key), func(rec *recordv1.Chart) error {
			isReader := func(other string) bool { return other == string(reader) }
			rec.Readers, rec.HeldReaders = slices.DeleteFunc(rec.Readers, isReader), slices.DeleteFunc(rec.HeldReaders, isReader)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// changeChart calls change with a chart's record, which is empty for an unknown chart, and stores the record if it has changed.
func (s *Store) changeChart(ctx context.Context, digest kdu.Digest, change func(*recordv1.Chart) error) error {
	return s.update(ctx, charts, string(digest), func(stored document) (*document, error) {
		rec := &recordv1.Chart{Digest: string(digest)}
		if stored.exists() {
			if err := s.decodeInto(rec, stored, ignoringUnknown); err != nil {
				return nil, err
			}
		}
		before := proto.CloneOf(rec)
		if err := change(rec); err != nil || proto.Equal(before, rec) {
			return nil, err
		}
		chartTags := tags{}
		for _, reader := range slices.Concat(rec.GetReaders(), rec.GetHeldReaders()) {
			chartTags = chartTags.text("reader", reader)
		}
		if len(rec.GetHeldReaders()) > 0 || rec.RemovalTime != nil {
			chartTags = append(chartTags, heldTag)
		}
		return s.encode(string(digest), chartTags, rec)
	})
}

// ChartReaders returns a chart's readers, even if the chart is only held. A chart that is unknown, or is being removed, has none.
func (s *Store) ChartReaders(ctx context.Context, digest kdu.Digest) ([]Reader, error) {
	rec, err := get[recordv1.Chart](ctx, s, charts, string(digest), errNotFound)
	if errors.Is(err, errNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if rec.RemovalTime != nil {
		return nil, nil
	}
	var readers []Reader
	for _, name := range slices.Concat(rec.GetReaders(), rec.GetHeldReaders()) {
		readers = append(readers, Reader(name))
	}
	return readers, nil
}
