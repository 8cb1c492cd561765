package console

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
)

func TestSignInLeadsOnlyToTheConsolesOwnPages(t *testing.T) {
	for _, next := range []string{"/", "/instances?search=a%20b&next=//x", "/fleets/upf#waves"} {
		require.Equal(t, next, localTarget(next))
	}
	for _, next := range []string{"", "fleets", "//host", `/\host`, "/\n/host", " //host", "https://host", "javascript:1", "/" + strings.Repeat("x", 2000)} {
		require.Equal(t, "/", localTarget(next), next)
	}
}

// knowsEveryone is an API whose unary calls all succeed.
type knowsEveryone struct{ grpc.ClientConnInterface }

func (knowsEveryone) Invoke(context.Context, string, any, any, ...grpc.CallOption) error { return nil }

func withSession(t *testing.T, c *Console, r *http.Request, s session) *http.Request {
	w := httptest.NewRecorder()
	require.NoError(t, writeCookie(w, r, c.sessionCookie(r), s))
	r.AddCookie(w.Result().Cookies()[0])
	return r
}

func TestSignInBehindAProxyThatHidesItsTLSIsRefused(t *testing.T) {
	c := &Console{settings: Settings{API: knowsEveryone{}, NeedsSignIn: true, Log: slog.New(slog.DiscardHandler)}}
	r := httptest.NewRequest(http.MethodPost, "http://localhost/signin", strings.NewReader("csrf=known&token=any"))
	r.Header = http.Header{"Origin": {"https://localhost"}, "Content-Type": {"application/x-www-form-urlencoded"}}
	w := httptest.NewRecorder()
	New(c.settings).ServeHTTP(w, withSession(t, c, r, session{CSRF: "known"}))
	require.Contains(t, w.Body.String(), "X-Forwarded-Proto")
	require.Empty(t, w.Header().Get("Set-Cookie"))
}
