package lifecycle

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/retry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// storeInterval is how often a watch looks for a new operation. The cluster is watched.
	storeInterval = 500 * time.Millisecond
	// watchRest keeps a watch to a small share of a core, however fast pods come and go.
	watchRest = 100 * time.Millisecond
)

// WatchStatus sends an instance's status, and again whenever it changes, until the release is gone.
func (s *Service) WatchStatus(ctx context.Context, req *kdumgrv1.WatchStatusRequest, send func(*kdumgrv1.WatchStatusResponse) error) error {
	return s.operations.UntilShutdown(ctx, func(ctx context.Context) error {
		f, err := s.find(ctx, req)
		if err != nil {
			return err
		}
		first, err := s.status(ctx, f, req)
		if err != nil {
			return err
		}
		w := &statusWatch{service: s, found: f, watch: f.cluster.Watch(ctx, f.target), last: &kdumgrv1.WatchStatusResponse{Status: first}, send: send}
		defer w.watch.Close()
		if err := send(w.last); err != nil {
			return err
		}
		return w.run(ctx, req)
	})
}

// statusWatch is one call of WatchStatus.
type statusWatch struct {
	service *Service
	found
	watch *connector.Watch
	last  *kdumgrv1.WatchStatusResponse
	send  func(*kdumgrv1.WatchStatusResponse) error
}

func (w *statusWatch) run(ctx context.Context, req connector.StatusRequest) (err error) {
	var glimpse connector.Glimpse
	for look := true; ; {
		if look {
			if glimpse, err = w.watch.Status(ctx, req); err != nil {
				return err
			}
		}
		next, over, err := w.response(ctx, glimpse)
		if err == nil && !proto.Equal(next, w.last) {
			w.last, err = next, w.send(next)
		}
		if err != nil || over {
			return err
		}
		retry.Sleep(ctx, watchRest)
		select {
		case <-w.watch.Changed():
			look = true
		case <-time.After(storeInterval - watchRest):
			look = glimpse.Stale != nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// response adds what the store knows to what the watch does, and reports whether the release is gone for good.
func (w *statusWatch) response(ctx context.Context, glimpse connector.Glimpse) (_ *kdumgrv1.WatchStatusResponse, over bool, err error) {
	_, err1 := w.service.connector.Cluster(ctx, w.target.Cluster)
	active, err2 := w.service.activeOn(ctx, w.target)
	record, err3 := w.service.recordOf(ctx, w.target)
	switch err := cmp.Or(err1, err2, err3, glimpse.Stale); {
	case kdu.Is(err, kdu.ClusterNotFound):
		return nil, true, err
	case err != nil:
		return &kdumgrv1.WatchStatusResponse{Status: w.last.GetStatus(), Stale: kdu.Shorten(err.Error(), kdu.MaxMessageBytes)}, false, nil
	case !glimpse.Whole:
		return w.last, false, nil
	case glimpse.Status != nil:
		over = active == nil && glimpse.Status.GetInstance().GetState() == kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED
		return &kdumgrv1.WatchStatusResponse{Status: withRecords(proto.CloneOf(glimpse.Status), glimpse.Newest, record, active)}, over, nil
	case active != nil:
		// The operation has yet to write its revision, or to end.
		return w.last, false, nil
	}
	// The watch may be behind an install that has just ended.
	if _, err := w.cluster.Read(ctx, w.target); !kdu.Is(err, kdu.InstanceNotFound) {
		return w.last, false, nil
	}
	gone := &kdumgrv1.StatusResponse{Instance: instanceAt(w.target, kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED)}
	return &kdumgrv1.WatchStatusResponse{Status: gone}, true, nil
}

// GetLogs sends what an instance's containers have logged.
func (s *Service) GetLogs(ctx context.Context, req *kdumgrv1.GetLogsRequest, send func(*kdumgrv1.GetLogsResponse) error) error {
	if req.GetTail() < 0 {
		return kdu.FieldErrorf(kdu.InvalidArgument, "tail", "%d is negative: leave it out for all lines", req.GetTail())
	}
	return s.operations.UntilShutdown(ctx, func(ctx context.Context) error {
		f, err := s.find(ctx, req)
		if err != nil {
			return err
		}
		return f.cluster.Logs(ctx, f.target, req, send)
	})
}
