package server

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

const minHeartbeatInterval = time.Second

// streamRequest is the request of a call that streams its responses.
type streamRequest interface {
	GetHeartbeatInterval() *durationpb.Duration
}

// withHeartbeats runs a stream's handler. If the request asks for heartbeats, it also sends heartbeat whenever the
// handler has been silent for the request's interval. No other caller gets one, because it would misread the message.
func withHeartbeats[Req streamRequest, Resp any](
	req Req, stream grpc.ServerStreamingServer[Resp], heartbeat *Resp, handle func(context.Context, Req, func(*Resp) error) error,
) error {
	if req.GetHeartbeatInterval() == nil {
		return handle(stream.Context(), req, stream.Send)
	}
	interval := req.GetHeartbeatInterval().AsDuration()
	if interval < minHeartbeatInterval {
		return kdu.FieldErrorf(kdu.InvalidArgument, "heartbeat_interval",
			"%s is too short: use %s or more, or leave it out for no heartbeats", interval, minHeartbeatInterval)
	}

	silence := time.NewTimer(interval)
	defer silence.Stop()
	// gRPC allows one Send at a time.
	var sending sync.Mutex
	send := func(resp *Resp) error {
		sending.Lock()
		defer sending.Unlock()
		defer silence.Reset(interval)
		return stream.Send(resp)
	}

	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	var heartbeatErr error
	var beating sync.WaitGroup
	beating.Go(func() {
		// A heartbeat fails if a new policy denies the stream. That must end the handler too.
		defer cancel()
		for heartbeatErr == nil {
			select {
			case <-silence.C:
				heartbeatErr = send(heartbeat)
			case <-ctx.Done():
				return
			}
		}
	})
	// The wait is deferred so that a handler that panics leaves no heartbeat running either.
	err := func() error {
		defer beating.Wait()
		defer cancel()
		return handle(ctx, req, send)
	}()
	if heartbeatErr != nil {
		return heartbeatErr
	}
	return err
}
