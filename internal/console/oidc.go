package console

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/oauth2"
)

const (
	callbackPath = "/signin/callback"
	// attemptLifetime is how long a person has to sign in at the issuer.
	attemptLifetime = 15 * time.Minute
)

// errIssuerRefused means that the issuer has answered, and would answer the same again.
var errIssuerRefused = errors.New("the issuer has refused the console a token")

// Issuer is an OIDC issuer through which people can sign in.
type Issuer struct {
	URL string
	// Name is what the sign-in page calls the issuer.
	Name string
	// Client trusts what the server's policy trusts for this issuer.
	Client *http.Client
	// Config returns the console's registration at the issuer, and the issuer's endpoints. Its error may be shown to anyone.
	Config func(context.Context) (oauth2.Config, error)
}

func (c *Console) issuers() []Issuer {
	if c.settings.Issuers == nil {
		return nil
	}
	return c.settings.Issuers()
}

// oauthClient makes the console's requests to one issuer.
type oauthClient struct {
	oauth2.Config
	issuer Issuer
}

func (c *Console) oauthClientFor(r *http.Request, issuerURL string) (*oauthClient, error) {
	for _, issuer := range c.issuers() {
		if issuer.URL != issuerURL {
			continue
		}
		config, err := issuer.Config(r.Context())
		if err != nil {
			return nil, err
		}
		// The server has checked the Host, and the issuer accepts only the addresses that are registered with it.
		callback := url.URL{Scheme: "http", Host: r.Host, Path: callbackPath}
		if c.isSecure(r) {
			callback.Scheme = "https"
		}
		config.RedirectURL = callback.String()
		return &oauthClient{Config: config, issuer: issuer}, nil
	}
	return nil, errors.New("the server's policy has no such issuer for signing in")
}

// attempt is what the browser keeps while it is at the issuer, so that any replica can finish the sign-in.
type attempt struct {
	Issuer, State, Nonce, Verifier, Next string
}

func (c *Console) attemptCookie(r *http.Request) cookie {
	return cookie{name: "kdumgr_signin", secure: c.isSecure(r), lifetime: attemptLifetime}
}

// sendToIssuer starts the authorization code flow.
func (c *Console) sendToIssuer(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	a := attempt{
		Issuer: query.Get("issuer"), State: rand.Text(), Nonce: rand.Text(), Verifier: oauth2.GenerateVerifier(), Next: localTarget(query.Get("next")),
	}
	client, err := c.oauthClientFor(r, a.Issuer)
	if err == nil {
		err = writeCookie(w, r, c.attemptCookie(r), a)
	}
	if err != nil {
		c.failSignIn(w, r, http.StatusBadGateway, a.Next, err.Error())
		return
	}
	http.Redirect(w, r, client.AuthCodeURL(a.State, oauth2.S256ChallengeOption(a.Verifier), oauth2.SetAuthURLParam("nonce", a.Nonce)), http.StatusSeeOther)
}

// returnFromIssuer ends the authorization code flow.
func (c *Console) returnFromIssuer(w http.ResponseWriter, r *http.Request) {
	a, query := readCookie[attempt](r, c.attemptCookie(r)), r.URL.Query()
	next := localTarget(a.Next)
	if !isSameSecret(a.State, query.Get("state")) {
		c.failSignIn(w, r, http.StatusBadRequest, next, "this sign-in has expired, or was not started in this browser. Start it again")
		return
	}
	c.attemptCookie(r).remove(w, r)
	// An issuer that names itself (RFC 9207) cannot have its code sent to another issuer.
	if query.Has("iss") && query.Get("iss") != a.Issuer {
		c.failSignIn(w, r, http.StatusBadRequest, next, "the answer is from another issuer than "+a.Issuer)
		return
	}
	if query.Has("error") {
		c.failSignIn(w, r, http.StatusUnauthorized, next,
			fmt.Sprintf("the issuer has refused with %.100q %.300s", query.Get("error"), query.Get("error_description")))
		return
	}
	s, err := c.redeem(r, a, query.Get("code"))
	if err != nil {
		c.failSignIn(w, r, http.StatusBadGateway, next, err.Error())
		return
	}
	c.startSession(w, r, s, next)
}

// redeem exchanges an authorization code for a session.
func (c *Console) redeem(r *http.Request, a attempt, code string) (session, error) {
	client, err := c.oauthClientFor(r, a.Issuer)
	if err != nil {
		return session{}, err
	}
	tokens, err := client.Exchange(client.withHTTPClient(r.Context()), code, oauth2.VerifierOption(a.Verifier))
	if err != nil {
		return session{}, c.exchangeError(a.Issuer, err)
	}
	s, err := client.sessionOf(tokens)
	if err != nil {
		return session{}, err
	}
	if !isSameSecret(a.Nonce, claimsOf(s.Token).Nonce) {
		return session{}, errors.New("the ID token's nonce is not that of this sign-in")
	}
	return s, nil
}

func (o *oauthClient) withHTTPClient(ctx context.Context) context.Context {
	return context.WithValue(ctx, oauth2.HTTPClient, o.issuer.Client)
}

// sessionOf takes the ID token out of an issuer's response. The API will check the token's signature and expiry.
func (o *oauthClient) sessionOf(tokens *oauth2.Token) (session, error) {
	idToken, _ := tokens.Extra("id_token").(string)
	if claims := claimsOf(idToken); claims.Issuer != o.issuer.URL || !claims.Audience.Contains(o.ClientID) {
		return session{}, fmt.Errorf("%w: its response has no ID token from %s for the client %q", errIssuerRefused, o.issuer.URL, o.ClientID)
	}
	return session{Token: idToken, RefreshToken: tokens.RefreshToken}, nil
}

// exchangeError logs why a token endpoint has given no tokens, and returns an error that may be shown to anyone.
// Neither has the response's body, in which an issuer may repeat a code or a token.
func (c *Console) exchangeError(issuerURL string, err error) error {
	log := c.settings.Log.With("issuer", issuerURL)
	cause := fmt.Sprintf("%.600s", err)
	if answer, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		code := answer.Response.StatusCode
		cause = fmt.Sprintf("status %d and error %.100q", code, answer.ErrorCode)
		if code < http.StatusInternalServerError && code != http.StatusTooManyRequests {
			log.Warn("an issuer has refused the console a token", "error", cause)
			return fmt.Errorf("%w, with %s", errIssuerRefused, cause)
		}
	}
	log.Warn("cannot get a token from an issuer", "error", cause)
	return errors.New("the issuer's token endpoint does not answer properly. The server's log says why")
}
