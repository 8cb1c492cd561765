package console

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"
	"golang.org/x/oauth2"
)

// renewalMargin is how long before its expiry an ID token is renewed.
const renewalMargin = time.Minute

// tokenClaims are the claims of a JWT that the console reads.
type tokenClaims struct {
	jwt.Claims
	Nonce string `json:"nonce"`
}

// claimsOf returns a token's claims without verifying them, which is the API's job. A token that is not a JWT has none.
func claimsOf(token string) tokenClaims {
	var claims tokenClaims
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return tokenClaims{}
	}
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	if err != nil || json.Unmarshal(payload, &claims) != nil {
		return tokenClaims{}
	}
	return claims
}

// isDueForRenewal reports whether the token is in its last minute, or in the second half of a life that is shorter than two.
func (c tokenClaims) isDueForRenewal() bool {
	return time.Until(c.Expiry.Time()) < min(renewalMargin, c.Expiry.Time().Sub(c.IssuedAt.Time())/2)
}

// renewIfDue returns the session with a new ID token if its own is about to expire, because many issuers' ID tokens last only
// minutes. If the renewal fails, it returns the session as it was beside the error: the old token may still be valid.
func (c *Console) renewIfDue(w http.ResponseWriter, r *http.Request, s session) (session, error) {
	claims := claimsOf(s.Token)
	if s.RefreshToken == "" || claims.Expiry == nil || !claims.isDueForRenewal() {
		return s, nil
	}
	renewed, err := c.renewals.once(s, func() (session, error) { return c.renew(r, claims.Issuer, s.RefreshToken) })
	if err != nil {
		return s, err
	}
	renewed.CSRF = s.CSRF
	if err := writeCookie(w, r, c.sessionCookie(r), renewed); err != nil {
		return s, err
	}
	return renewed, nil
}

func (c *Console) renew(r *http.Request, issuerURL, refreshToken string) (session, error) {
	// Other requests may wait for the result. The HTTP client's timeout bounds the wait.
	r = r.WithContext(context.WithoutCancel(r.Context()))
	client, err := c.oauthClientFor(r, issuerURL)
	if err != nil {
		return session{}, err
	}
	tokens, err := client.TokenSource(client.withHTTPClient(r.Context()), &oauth2.Token{RefreshToken: refreshToken}).Token()
	if err != nil {
		return session{}, c.exchangeError(issuerURL, err)
	}
	return client.sessionOf(tokens)
}
