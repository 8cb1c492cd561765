package kube

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
)

// slowServer is a RoundTripper that answers each request after a delay.
type slowServer struct {
	delay    time.Duration
	received atomic.Int32
}

func (s *slowServer) RoundTrip(req *http.Request) (*http.Response, error) {
	s.received.Add(1)
	select {
	case <-time.After(s.delay):
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("")), Request: req}, nil
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
}

func roundTrip(ctx context.Context, transport http.RoundTripper, method string) error {
	resp, err := transport.RoundTrip(httptest.NewRequestWithContext(ctx, method, "/", nil))
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func TestUnansweredRequestTimesOut(t *testing.T) {
	for method, want := range map[string]time.Duration{http.MethodGet: 8 * time.Second, http.MethodPatch: 65 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			require.ErrorIs(t, roundTrip(t.Context(), newTransport(&slowServer{delay: time.Hour}), method), errNoResponse)
			require.Equal(t, want, time.Since(start), method)
		})
	}
}

func TestResponseBodyHasNoTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resp, err := newTransport(&slowServer{}).RoundTrip(httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
		require.NoError(t, err)
		time.Sleep(time.Hour)
		require.NoError(t, resp.Request.Context().Err())
		require.NoError(t, resp.Body.Close())
		require.Error(t, resp.Request.Context().Err())
	})
}

func TestQueuedRequestsDoNotTimeOutWhileTheClusterAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &slowServer{delay: 5 * time.Second}
		transport := newTransport(server)
		var requests sync.WaitGroup
		for range 4 * maxInFlight {
			requests.Go(func() { assert.NoError(t, roundTrip(t.Context(), transport, http.MethodGet)) })
		}
		synctest.Wait()
		require.EqualValues(t, maxInFlight, server.received.Load())
		requests.Wait()
	})
}

func TestQueuedRequestsTimeOutTogetherWhenTheClusterIsSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport, start := newTransport(&slowServer{delay: time.Hour}), time.Now()
		var requests sync.WaitGroup
		for range 4 * maxInFlight {
			requests.Go(func() { assert.ErrorIs(t, roundTrip(t.Context(), transport, http.MethodGet), errNoResponse) })
		}
		requests.Wait()
		require.Equal(t, 8*time.Second, time.Since(start))
	})
}

func TestRequestIsNotSentIfTheLeaseEndsWhileItIsQueued(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &slowServer{delay: 5 * time.Second}
		transport := newTransport(server)
		var requests sync.WaitGroup
		for range maxInFlight {
			requests.Go(func() { assert.NoError(t, roundTrip(t.Context(), transport, http.MethodGet)) })
		}
		synctest.Wait()

		// Without its cancellation, only the transport's own check can stop the request.
		leased, _ := lease.New(t.Context(), "token", time.Now().Add(time.Second))
		require.ErrorIs(t, roundTrip(context.WithoutCancel(leased), transport, http.MethodPost), kdu.ErrSuspended)
		requests.Wait()
		require.EqualValues(t, maxInFlight, server.received.Load())
	})
}
