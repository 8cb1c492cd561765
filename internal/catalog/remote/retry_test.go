package remote

import (
	"context"
	"io"
	"net/http"
	"os"
	"strings"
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
	status := func(code int) error { return statusError{url: address.url, code: code} }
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

func TestRetryAfterIsTakenAsLongAsTheFetchTimeAllows(t *testing.T) {
	address := mustParse(t, fakeURL, nil)
	for pause, want := range map[time.Duration]time.Duration{
		20 * time.Second: 40 * time.Second, 90 * time.Second: 90 * time.Second, time.Hour: 0,
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			err := newTestClient().withRetry(t.Context(), address, kdu.ChartNotFound, func(context.Context) error {
				return statusError{url: address.url, code: http.StatusTooManyRequests, retryAfter: pause}
			})
			requireError(t, err, kdu.SourceUnreachable, "try again in "+pause.String())
			require.Equal(t, want, time.Since(start))
		})
	}
}

func TestRetryAfterIsSecondsOrADate(t *testing.T) {
	for header, want := range map[string]time.Duration{
		"7": 7 * time.Second, "": 0, "-1": 0, "soon": 0, "99999999999999999999": (1<<32 - 1) * time.Second,
		"Mon, 01 Jan 2024 10:00:30 GMT": 30 * time.Second, "Mon, 01 Jan 2024 09:00:00 GMT": 0,
	} {
		resp := &http.Response{
			StatusCode: http.StatusServiceUnavailable, Header: http.Header{"Retry-After": {header}, "Date": {"Mon, 01 Jan 2024 10:00:00 GMT"}},
		}
		require.Equal(t, want, retryAfter(resp), header)
		resp.StatusCode = http.StatusOK
		require.Zero(t, retryAfter(resp), header)
	}
}

func TestRetryAfterOfAWebServerARegistryAndItsTokenServiceIsRead(t *testing.T) {
	url := serve(t, func(out http.ResponseWriter, req *http.Request) {
		if strings.HasPrefix(req.URL.Path, "/v2/private/") {
			out.Header().Set("Www-Authenticate", `Bearer realm="http://`+req.Host+`/token"`)
			out.WriteHeader(http.StatusUnauthorized)
			return
		}
		out.Header().Set("Retry-After", "3600")
		out.WriteHeader(http.StatusTooManyRequests)
	})
	const want = "429 Too Many Requests, and asks for a pause: try again in 1h0m0s"
	_, err := fetchText(t, mustParse(t, url+"/amf.tgz?signature=hunter2", nil))
	requireError(t, err, kdu.SourceUnreachable, want)
	for _, path := range []string{"/core/amf", "/core/amf:1.0.0", "/private/amf"} {
		_, err = pulledTag(t, strings.Replace(url, HTTP, OCI, 1)+path, "")
		requireError(t, err, kdu.SourceUnreachable, want)
	}
}
