package console

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/kdumgr/kdumgr/internal/client"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// session is what a browser keeps in its cookie. It needs no signature: the API checks the token at every call,
// so whoever alters a session gets no more than the token allows.
type session struct {
	CSRF string `json:"csrf"`
	// Token is empty before the sign-in, and on a server without a policy.
	Token string `json:"token,omitempty"`
	// RefreshToken is set if Token is an ID token that its issuer will renew.
	RefreshToken string `json:"refresh,omitempty"`
	// HasEnded is set once the API has refused the token, which is then removed.
	HasEnded bool `json:"ended,omitempty"`
}

func (c *Console) sessionCookie(r *http.Request) cookie {
	return cookie{name: "kdumgr_session", secure: c.isSecure(r)}
}

func (c *Console) readSession(r *http.Request) session {
	return readCookie[session](r, c.sessionCookie(r))
}

// startEmptySession gives the browser a session without a token.
func (c *Console) startEmptySession(w http.ResponseWriter, r *http.Request, afterEnd bool) session {
	s := session{CSRF: rand.Text(), HasEnded: afterEnd}
	// A session without tokens always fits.
	_ = writeCookie(w, r, c.sessionCookie(r), s)
	return s
}

// resumeSession returns the browser's session and its caller. It removes a token that will not work again, so that a page
// which is left open does not present that token to the API and the issuer at each update.
func (c *Console) resumeSession(w http.ResponseWriter, r *http.Request) (session, *kdumgrv1.GetCallerResponse, error) {
	s, renewalErr := c.renewIfDue(w, r, c.readSession(r))
	caller, err := c.identify(r.Context(), s.Token)
	mayBeRenewedLater := renewalErr != nil && !errors.Is(renewalErr, errIssuerRefused)
	if status.Code(err) == codes.Unauthenticated && s.Token != "" && !mayBeRenewedLater {
		s = c.startEmptySession(w, r, true)
	}
	return s, caller, err
}

// request is a request by someone who has signed in, or by anyone on a server without a policy.
type request struct {
	*http.Request
	// API makes its calls as the caller.
	API client.Services
	// Caller is the caller's name in the policy.
	Caller string
	Rights rights
	// CSRF goes into the field csrfField of each form that is sent by POST.
	CSRF string
	// CanSignOut is false on a server without a policy. A POST to /signout signs out.
	CanSignOut bool
}

// signedIn returns a handler that calls handle only for a caller whom the API knows. It sends a person to the sign-in page,
// and answers a script with 401. The CSRF token of a POST has been checked, and its form has been parsed.
func (c *Console) signedIn(handle func(http.ResponseWriter, *request)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s, caller, err := c.resumeSession(w, r)
		if status.Code(err) == codes.Unauthenticated {
			askToSignIn(w, r)
			return
		}
		if err != nil {
			c.showRefusal(w, http.StatusServiceUnavailable, "The server cannot check who you are: "+status.Convert(err).Message())
			return
		}
		if s.CSRF == "" {
			s = c.startEmptySession(w, r, false)
		}
		handle(w, &request{
			Request: r, API: c.apiWith(s.Token), Caller: caller.GetName(), Rights: caller.GetGrants(), CSRF: s.CSRF,
			CanSignOut: c.settings.NeedsSignIn,
		})
	})
}

// identify asks the API whose token this is.
func (c *Console) identify(ctx context.Context, token string) (*kdumgrv1.GetCallerResponse, error) {
	if token == "" && c.settings.NeedsSignIn {
		return nil, status.Error(codes.Unauthenticated, "the token is empty")
	}
	// gRPC would refuse such a header as an internal error.
	if strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r > '~' }) {
		return nil, status.Error(codes.Unauthenticated, "the token has a character that is not printable ASCII")
	}
	return c.apiWith(token).GetCaller(ctx, &kdumgrv1.GetCallerRequest{})
}

func (c *Console) apiWith(token string) client.Services {
	if token == "" {
		return client.NewServices(c.settings.API)
	}
	return client.NewServices(connWithToken{conn: c.settings.API, token: token})
}

// connWithToken adds a bearer token to each call.
type connWithToken struct {
	conn  grpc.ClientConnInterface
	token string
}

func (c connWithToken) Invoke(ctx context.Context, method string, req, resp any, options ...grpc.CallOption) error {
	return c.conn.Invoke(c.addToken(ctx), method, req, resp, options...)
}

func (c connWithToken) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption,
) (grpc.ClientStream, error) {
	return c.conn.NewStream(c.addToken(ctx), desc, method, options...)
}

func (c connWithToken) addToken(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+c.token)
}
