package console

import (
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/stretchr/testify/require"
)

func TestCookieKeepsAValueOfAnySizeUpToItsLimit(t *testing.T) {
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	nextRequest := func() *http.Request {
		r := httptest.NewRequest(http.MethodGet, "http://localhost/", nil)
		for _, part := range jar.Cookies(r.URL) {
			r.AddCookie(part)
		}
		return r
	}
	c := cookie{name: "value"}
	// With its quotes and in base64, a text of 2,848 bytes fills one part exactly.
	for _, test := range []struct{ size, parts int }{{10, 1}, {11_398, 4}, {2848, 1}, {2849, 2}, {1, 1}} {
		w, r, value := httptest.NewRecorder(), nextRequest(), strings.Repeat("x", test.size)
		require.NoError(t, writeCookie(w, r, c, value))
		for _, header := range w.Header().Values("Set-Cookie") {
			require.Less(t, len(header), 4096)
		}
		jar.SetCookies(r.URL, w.Result().Cookies())
		require.Len(t, jar.Cookies(r.URL), test.parts)
		require.Equal(t, value, readCookie[string](nextRequest(), c))
	}
	require.ErrorIs(t, writeCookie(httptest.NewRecorder(), nextRequest(), c, strings.Repeat("x", 11_399)), errCookieTooLarge)
}

func TestConnectionIsSecureIfTheFirstProxySaysSo(t *testing.T) {
	for header, want := range map[string]bool{
		"Accept: https": false, "X-Forwarded-Proto: https": true, "X-Forwarded-Proto: HTTPS, http": true, "X-Forwarded-Proto: http, https": false,
		`Forwarded: for=10.0.0.1;proto="https"`: true, "Forwarded: proto=https": true, "Forwarded: proto=http, for=10.0.0.1;proto=https": false,
	} {
		name, value, _ := strings.Cut(header, ": ")
		require.Equal(t, want, (&Console{}).isSecure(&http.Request{Header: http.Header{name: {value}}}), header)
	}
}

func TestTokenIsRenewedNearItsEnd(t *testing.T) {
	isDue := func(age, left time.Duration) bool {
		claims := jwt.Claims{IssuedAt: jwt.NewNumericDate(time.Now().Add(-age)), Expiry: jwt.NewNumericDate(time.Now().Add(left))}
		return tokenClaims{Claims: claims}.isDueForRenewal()
	}
	require.False(t, isDue(time.Hour, 2*time.Minute))
	require.True(t, isDue(time.Hour, 50*time.Second))
	require.True(t, isDue(time.Hour, -time.Hour))
	require.False(t, isDue(0, 50*time.Second), "a short-lived token would be renewed at every request")
	require.True(t, isDue(40*time.Second, 10*time.Second))
}
