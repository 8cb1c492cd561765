package remote

import (
	"context"
	"io"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// These tests fake the request, so nothing connects to the address.
const fakeURL = "https://charts.invalid/amf.tgz?signature=hunter2"

func TestOnlyTemporaryFailuresAreRetried(t *testing.T) {
	address := mustParse(t, fakeURL, nil)
	status := func(code int) error { return statusError{address.url, code} }
	for name, test := range map[string]struct {
		failure  error
		reason   kdu.Reason
		attempts int
	}{
		"404":              {status(http.StatusNotFound), kdu.ChartNotFound, 1},
		"410":              {status(http.StatusGone), kdu.ChartNotFound, 1},
		"400":              {status(http.StatusBadRequest), kdu.SourceDenied, 1},
		"403":              {status(http.StatusForbidden), kdu.SourceDenied, 1},
		"408":              {status(http.StatusRequestTimeout), kdu.SourceUnreachable, 3},
		"429":              {status(http.StatusTooManyRequests), kdu.SourceUnreachable, 3},
		"503":              {status(http.StatusServiceUnavailable), kdu.SourceUnreachable, 3},
		"connection broke": {io.ErrUnexpectedEOF, kdu.SourceUnreachable, 3},
		"timeout":          {os.ErrDeadlineExceeded, kdu.SourceUnreachable, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				attempts := 0
				err := newTestClient().withRetry(t.Context(), address, kdu.ChartNotFound, func(context.Context) error {
					attempts++
					return test.failure
				})
				requireError(t, err, test.reason, "https://charts.invalid/amf.tgz")
				require.Equal(t, test.attempts, attempts)
			})
		})
	}
}

func TestRetrySucceedsAfterAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		err := newTestClient().withRetry(t.Context(), mustParse(t, fakeURL, nil), kdu.ChartNotFound, func(context.Context) error {
			if time.Since(start) == 0 {
				return io.ErrUnexpectedEOF
			}
			return nil
		})
		require.NoError(t, err)
	})
}

func TestFetchTimeLimitIsToldApartFromTheCallersDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hang := func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		}
		client, address := newTestClient(), mustParse(t, fakeURL, nil)
		requireError(t, client.withRetry(t.Context(), address, kdu.ChartNotFound, hang), kdu.SourceUnreachable, "--max-fetch-time")

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.Equal(t, context.DeadlineExceeded, client.withRetry(ctx, address, kdu.ChartNotFound, hang))
	})
}
