package console

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	// cookiePartBytes leaves room for a cookie's name within the 4,096 bytes that browsers keep.
	cookiePartBytes = 3800
	maxCookieParts  = 4
)

var errCookieTooLarge = errors.New("the value does not fit into the console's cookies")

// cookie is a JSON value that the browser keeps. An ID token with many groups exceeds what browsers keep under one name,
// so the value is split over "name", "name_1" and so on.
type cookie struct {
	name   string
	secure bool
	// lifetime is 0 for a cookie that lasts until the browser closes.
	lifetime time.Duration
}

func (c cookie) partName(index int) string {
	name := c.name
	if c.secure {
		// With this prefix, neither a sibling domain nor a page without TLS can set the cookie.
		name = "__Host-" + name
	}
	if index > 0 {
		name += "_" + strconv.Itoa(index)
	}
	return name
}

// readCookie returns the zero value if the request has no such cookie, or a damaged one.
func readCookie[T any](r *http.Request, c cookie) T {
	var text strings.Builder
	for index := range maxCookieParts {
		part, err := r.Cookie(c.partName(index))
		if err != nil {
			break
		}
		text.WriteString(part.Value)
		// Only the last part is short. Any later part is left from an earlier value.
		if len(part.Value) < cookiePartBytes {
			break
		}
	}
	var value, zero T
	if json.NewDecoder(base64.NewDecoder(base64.RawURLEncoding, strings.NewReader(text.String()))).Decode(&value) != nil {
		return zero
	}
	return value
}

// writeCookie replaces the value that the request has brought.
func writeCookie[T any](w http.ResponseWriter, r *http.Request, c cookie, value T) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	text := base64.RawURLEncoding.EncodeToString(encoded)
	if len(text) > maxCookieParts*cookiePartBytes {
		return errCookieTooLarge
	}
	c.setText(w, r, text)
	return nil
}

func (c cookie) remove(w http.ResponseWriter, r *http.Request) { c.setText(w, r, "") }

func (c cookie) setText(w http.ResponseWriter, r *http.Request, text string) {
	for index := range maxCookieParts {
		size := min(len(text), cookiePartBytes)
		part := &http.Cookie{
			Name: c.partName(index), Value: text[:size], Path: "/", MaxAge: int(c.lifetime.Seconds()), HttpOnly: true, Secure: c.secure,
			// Strict would leave the cookie out when an issuer sends the browser back, or an alert links to a page.
			SameSite: http.SameSiteLaxMode,
		}
		text = text[size:]
		if size == 0 {
			if len(r.CookiesNamed(part.Name)) == 0 {
				continue
			}
			part.MaxAge = -1
		}
		http.SetCookie(w, part)
	}
}
