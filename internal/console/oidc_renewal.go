package console

import (
	"crypto/sha256"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"
)

const (
	// renewalLifetime is how long a browser may still present the session from before a renewal.
	renewalLifetime   = time.Minute
	maxRecentRenewals = 256
)

// renewals keeps this server from sending a refresh token twice, because an issuer may accept the token only once. A browser gets its
// new cookie with the page, so it sends the old cookie again if another tab asks meanwhile, or if a click has aborted that page.
type renewals struct {
	running singleflight.Group
	recent  *lru.Cache[[sha256.Size]byte, renewal]
}

type renewal struct {
	session session
	time    time.Time
}

func newRenewals() *renewals {
	// The only error is for a size that is not positive.
	recent, _ := lru.New[[sha256.Size]byte, renewal](maxRecentRenewals)
	return &renewals{recent: recent}
}

// once returns the result of a renewal of old that is under way or recent, or else calls renew.
func (r *renewals) once(old session, renew func() (session, error)) (session, error) {
	tokens := old.Token + " " + old.RefreshToken
	result, err, _ := r.running.Do(tokens, func() (any, error) {
		key := sha256.Sum256([]byte(tokens))
		if recent, found := r.recent.Get(key); found && time.Since(recent.time) < renewalLifetime {
			return recent.session, nil
		}
		renewed, err := renew()
		if err == nil {
			r.recent.Add(key, renewal{renewed, time.Now()})
		}
		return renewed, err
	})
	return result.(session), err
}
