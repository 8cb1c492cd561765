package auth

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// rereadTime is how long files are trusted not to have changed.
const rereadTime = time.Second

// Files is a value that follows the files which it is read from. While they cannot be read, as in
// the middle of a rotation, the last good value stays. It is safe for concurrent use.
type Files[T any] struct {
	names []string
	parse func(contents [][]byte) (T, error)
	log   *slog.Logger

	mu       sync.Mutex
	read     time.Time
	contents [][]byte
	value    T
}

func follow[T any](log *slog.Logger, parse func([][]byte) (T, error), names ...string) (*Files[T], error) {
	f := &Files[T]{names: names, parse: parse, log: log}
	_, err := f.reread()
	return f, err
}

// Current returns the value.
func (f *Files[T]) Current() T {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.read) >= rereadTime {
		if changed, err := f.reread(); changed && err != nil {
			f.log.Error("the changed files cannot be used, and the earlier ones stay in force", "files", f.names, "error", err)
		} else if changed {
			f.log.Info("reloaded", "files", f.names)
		}
	}
	return f.value
}

func (f *Files[T]) reread() (changed bool, err error) {
	contents := make([][]byte, len(f.names))
	for i, name := range f.names {
		var unread error
		contents[i], unread = os.ReadFile(name)
		err = cmp.Or(err, unread)
	}
	f.read, changed = time.Now(), !slices.EqualFunc(contents, f.contents, bytes.Equal)
	if f.contents = contents; !changed || err != nil {
		return changed, err
	}
	value, err := f.parse(contents)
	if err == nil {
		f.value = value
	}
	return true, err
}

// FollowPolicy reads a policy file.
func FollowPolicy(log *slog.Logger, name string) (*Files[*Policy], error) {
	return follow(log, func(contents [][]byte) (*Policy, error) { return ParsePolicy(contents[0], log) }, name)
}

// FollowTLS returns a server's settings from its files. With a clientCA, a client's certificate is
// verified, and it must have one unless it may be known by a token instead.
func FollowTLS(log *slog.Logger, cert, key, clientCA string, tokens bool) (*tls.Config, error) {
	files, err := follow(log, func(contents [][]byte) (*tls.Config, error) {
		pair, err := tls.X509KeyPair(contents[0], contents[1])
		config := &tls.Config{Certificates: []tls.Certificate{pair}}
		if clientCA == "" || err != nil {
			return config, err
		}
		if config.ClientCAs, config.ClientAuth = x509.NewCertPool(), tls.RequireAndVerifyClientCert; tokens {
			config.ClientAuth = tls.VerifyClientCertIfGiven
		}
		if !config.ClientCAs.AppendCertsFromPEM(contents[2]) {
			return nil, fmt.Errorf("%s holds no PEM certificate", clientCA)
		}
		return config, nil
	}, slices.DeleteFunc([]string{cert, key, clientCA}, func(name string) bool { return name == "" })...)
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return files.Current(), nil }}, err
}

// StillTrusted refuses a client's certificate that has expired since its handshake, or whose authority
// has left the settings of FollowTLS. A connection may last for months.
func StillTrusted(settings *tls.Config, state tls.ConnectionState) error {
	current, err := settings.GetConfigForClient(nil)
	if err != nil {
		return err
	}
	for _, chain := range state.VerifiedChains {
		// The signatures have been checked, and an authority that is in the pool needs none.
		_, err := chain[len(chain)-1].Verify(x509.VerifyOptions{Roots: current.ClientCAs, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}})
		if err == nil && !slices.ContainsFunc(chain, func(c *x509.Certificate) bool { return time.Now().After(c.NotAfter) }) {
			return nil
		}
	}
	return kdu.Errorf(kdu.Unauthenticated, "this connection's client certificate has expired, or is no longer trusted: connect again with a current one")
}
