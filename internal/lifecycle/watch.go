package lifecycle

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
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
		// The time of a check would make each message differ from the last.
		first.Instance.Observed = nil
		last := &kdumgrv1.WatchStatusResponse{Status: first}
		if err := send(last); err != nil {
			return err
		}
		updates, unsubscribe := s.subscribe(found, statusView{req.GetIncludeManifest(), req.GetCheckDrift(), req.GetRevealSecrets()})
		defer unsubscribe()
		return sendUpdates(ctx, updates, last, send)
	})
}

// sendUpdates sends each update that differs from the last response. While send blocks, newer updates replace older ones.
func sendUpdates(ctx context.Context, updates <-chan statusUpdate, last *kdumgrv1.WatchStatusResponse,
	send func(*kdumgrv1.WatchStatusResponse) error,
) error {
	for {
		var update statusUpdate
		select {
		case update = <-updates:
		case <-ctx.Done():
			return ctx.Err()
		}
		if update.err != nil {
			return update.err
		}
		next := &kdumgrv1.WatchStatusResponse{Status: cmp.Or(update.status, last.GetStatus()), Stale: update.stale}
		// The shared watch repeats the same message for as long as the status is the same.
		unchanged := next.GetStale() == last.GetStale() && proto.Equal(next.GetStatus(), last.GetStatus())
		last = next
		if !unchanged {
			if err := send(next); err != nil {
				return err
			}
		}
		if update.gone {
			return nil
		}
	}
}
