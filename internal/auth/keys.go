package auth

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

const (
	// keyRefreshAge is the age at which an issuer's keys are fetched again.
	keyRefreshAge = 5 * time.Minute
	// keyRetryDelay is the pause between two refreshes, so that few calls wait for an issuer that is down.
	keyRetryDelay = 30 * time.Second
	// maxKeyAge is how long the keys are trusted if every refresh fails.
	maxKeyAge = time.Hour
)

// expiringKeys are an issuer's keys. go-oidc's key set fetches them again only for a token that none of them verifies,
// and so goes on trusting a key that the issuer has withdrawn. expiringKeys therefore replaces that set as it ages.
type expiringKeys struct {
	// newSet returns an empty set, which fetches the keys at its first use.
	newSet func() oidc.KeySet
	log    *slog.Logger

	mu                   sync.Mutex
	set                  oidc.KeySet
	created, nextRefresh time.Time
}

// VerifySignature makes expiringKeys an oidc.KeySet.
func (k *expiringKeys) VerifySignature(ctx context.Context, token string) ([]byte, error) {
	set, refresh := k.current()
	if !refresh {
		return set.VerifySignature(ctx, token)
	}
	fresh := k.newSet()
	// A caller that hangs up must not put the refresh off. The HTTP client's timeout bounds the wait.
	payload, err := fresh.VerifySignature(context.WithoutCancel(ctx), token)
	if isFetchError(err) {
		k.log.WarnContext(ctx, "cannot refresh an issuer's keys", "error", kdu.Shorten(err.Error(), maxLoggedBytes))
		return set.VerifySignature(ctx, token)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.replace(fresh)
	return payload, err
}

// current returns the set to use, and whether the caller is to refresh the keys first.
func (k *expiringKeys) current() (set oidc.KeySet, refresh bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.set == nil || time.Since(k.created) >= maxKeyAge {
		k.replace(k.newSet())
	}
	if time.Now().Before(k.nextRefresh) {
		return k.set, false
	}
	k.nextRefresh = time.Now().Add(keyRetryDelay)
	return k.set, true
}

// replace needs k.mu.
func (k *expiringKeys) replace(set oidc.KeySet) {
	k.set, k.created, k.nextRefresh = set, time.Now(), time.Now().Add(keyRefreshAge)
}

// isFetchError goes by the message, because go-oidc has no error type for keys that cannot be fetched.
func isFetchError(err error) bool {
	return err != nil && strings.Contains(err.Error(), "fetching keys")
}
