package server

import (
	"context"
	"encoding/binary"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/memory"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// stalledClient announces a message of a length, unless that is zero, and then sends nothing until its call ends.
type stalledClient struct {
	grpc.ServerTransportStream
	ctx    context.Context
	length kdu.Bytes
}

func (c stalledClient) ReadMessageHeader(header []byte) error {
	if c.length == 0 {
		<-c.ctx.Done()
		return c.ctx.Err()
	}
	binary.BigEndian.PutUint32(header[1:], uint32(c.length))
	return nil
}

func (c stalledClient) Read(int) (mem.BufferSlice, error) {
	<-c.ctx.Done()
	return nil, c.ctx.Err()
}

func (stalledClient) RecvCompress() string { return "" }

func TestClientThatSendsNothingKeepsNoMemoryAndNoFile(t *testing.T) {
	for name, test := range map[string]struct {
		length     kdu.Bytes
		isUpload   bool
		callersErr error
		reason     kdu.Reason
		after      time.Duration
	}{
		"a large message":   {length: 8 * kdu.MiB, reason: kdu.LimitExceeded, after: receiveTimeout},
		"an idle upload":    {isUpload: true, reason: kdu.LimitExceeded, after: receiveTimeout},
		"an unknown caller": {length: 8 * kdu.MiB, callersErr: kdu.Errorf(kdu.Unauthenticated, "no token"), reason: kdu.Unauthenticated},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, start := grpc.NewContextWithServerTransportStream(t.Context(), stalledClient{ctx: t.Context(), length: test.length}), time.Now()
			options := receiveOptions{isUpload: test.isUpload, authenticate: func() error { return test.callersErr }}
			err := receive(ctx, memory.NewPool(32*kdu.MiB).NewReservation(), &kdumgrv1.UploadChartRequest{}, options)
			require.True(t, kdu.Is(err, test.reason), "%s: %v", name, err)
			require.Equal(t, test.after, time.Since(start), name)
		})
	}
}
