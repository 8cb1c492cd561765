package lifecycle

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// storePollInterval is how often a watch looks in the store for a new operation. The cluster is not polled.
	storePollInterval = 500 * time.Millisecond
	// minUpdateInterval keeps a watch to a small share of a core, however fast pods come and go.
	minUpdateInterval = 100 * time.Millisecond
)

// WatchStatus sends an instance's status, and again whenever it changes, until the release is gone.
func (s *Service) WatchStatus(ctx context.Context, req *kdumgrv1.WatchStatusRequest, send func(*kdumgrv1.WatchStatusResponse) error) error {
	return s.operations.UntilShutdown(ctx, func(ctx context.Context) error {
		found, err := s.locateForRead(ctx, req)
		if err != nil {
			return err
		}
		first, err := s.status(ctx, found, req)
		if err != nil {
			return err
		}
		watch := found.cluster.Watch(ctx, found.target)
		defer watch.Close()
		w := &statusWatch{service: s, located: found, watch: watch, last: &kdumgrv1.WatchStatusResponse{Status: first}, send: send}
		if err := send(w.last); err != nil {
			return err
		}
		return w.run(ctx, req)
	})
}

// statusWatch is one call of WatchStatus.
type statusWatch struct {
	service *Service
	located
	watch *connector.Watch
	// last is the response that was sent last.
	last *kdumgrv1.WatchStatusResponse
	send func(*kdumgrv1.WatchStatusResponse) error
}

func (w *statusWatch) run(ctx context.Context, req connector.StatusRequest) error {
	snapshot, err := w.watch.Snapshot(ctx, req)
	if err != nil {
		return err
	}
	for {
		next, gone, err := w.nextResponse(ctx, snapshot)
		if err != nil {
			return err
		}
		if !proto.Equal(next, w.last) {
			w.last = next
			if err := w.send(next); err != nil {
				return err
			}
		}
		if gone {
			return nil
		}

		retry.Sleep(ctx, minUpdateInterval)
		select {
		case <-w.watch.Changed():
		case <-time.After(storePollInterval - minUpdateInterval):
			if snapshot.Stale == nil {
				continue // Only the store may have changed.
			}
		case <-ctx.Done():
			return ctx.Err()
		}
		snapshot, err = w.watch.Snapshot(ctx, req)
		if err != nil {
			return err
		}
	}
}

// nextResponse combines a snapshot with the store's records. gone is whether the release is gone for good.
func (w *statusWatch) nextResponse(ctx context.Context, snapshot connector.Snapshot) (_ *kdumgrv1.WatchStatusResponse, gone bool, _ error) {
	record, active, err := w.readStore(ctx)
	if kdu.Is(err, kdu.ClusterNotFound) {
		return nil, true, err
	}
	if stale := w.staleResponse(err, snapshot.Stale); stale != nil {
		return stale, false, nil
	}
	switch {
	case !snapshot.Synced:
		return w.last, false, nil
	case snapshot.Status != nil:
		status := proto.CloneOf(snapshot.Status)
		addStoredState(status, snapshot.Newest, record, active)
		gone = active == nil && status.GetInstance().GetState() == kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED
		return &kdumgrv1.WatchStatusResponse{Status: status}, gone, nil
	case active != nil:
		// An install has not written its revision yet, or an uninstall has not ended yet.
		return w.last, false, nil
	}
	// The watch may be behind an install that has just ended, so ask the cluster directly.
	if _, err := w.cluster.History(ctx, w.target); !kdu.Is(err, kdu.InstanceNotFound) {
		return w.last, false, nil
	}
	uninstalled := instanceWithoutRevision(w.target, kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED)
	return &kdumgrv1.WatchStatusResponse{Status: &kdumgrv1.StatusResponse{Instance: uninstalled}}, true, nil
}

// readStore returns the instance's record and its active operation, if the cluster is still registered.
func (w *statusWatch) readStore(ctx context.Context) (*recordv1.Instance, *recordv1.Operation, error) {
	if _, err := w.service.connector.Cluster(ctx, w.target.Cluster); err != nil {
		return nil, nil, err
	}
	active, err := w.service.activeOperation(ctx, w.target)
	if err != nil {
		return nil, nil, err
	}
	record, err := w.service.recordOf(ctx, w.target)
	return record, active, err
}

// staleResponse repeats the last status, and says why it may be out of date. It returns nil if neither the
// store nor the cluster has failed.
func (w *statusWatch) staleResponse(storeErr, clusterErr error) *kdumgrv1.WatchStatusResponse {
	for _, err := range []error{storeErr, clusterErr} {
		if err != nil {
			return &kdumgrv1.WatchStatusResponse{Status: w.last.GetStatus(), Stale: kdu.Shorten(err.Error(), kdu.MaxMessageBytes)}
		}
	}
	return nil
}
