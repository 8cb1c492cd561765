package repos

import (
	"context"
	"fmt"
	"strings"

	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/credentials"
)

// Logins is Helm's file of registry logins, which has the format of Docker's.
type Logins struct{ File string }

// HostOf returns the host and port in a registry's or a chart's address.
func HostOf(address string) string {
	if _, rest, hasScheme := strings.Cut(address, "://"); hasScheme {
		address = rest
	}
	host, _, _ := strings.Cut(address, "/")
	return host
}

func (l Logins) open() (credentials.Store, error) {
	return credentials.NewStore(l.File, credentials.StoreOptions{AllowPlaintextPut: true, DetectDefaultNativeStore: true})
}

// Put saves the user and password for the registry at login.URL.
func (l Logins) Put(ctx context.Context, login Repository) error {
	store, err := l.open()
	if err != nil {
		return err
	}
	return store.Put(ctx, credentials.ServerAddressFromRegistry(HostOf(login.URL)),
		auth.Credential{Username: login.Username, Password: login.Password})
}

// Delete removes a registry's login.
func (l Logins) Delete(ctx context.Context, registry string) error {
	store, err := l.open()
	if err != nil {
		return err
	}
	return credentials.Logout(ctx, store, HostOf(registry))
}

// Complete adds the saved login for a chart's registry, unless the flags have one. As in Helm, Docker's logins count too.
func (l Logins) Complete(ctx context.Context, address string, flags Repository) (Repository, error) {
	if flags.Username != "" {
		return flags, nil
	}
	store, err := l.open()
	if err != nil {
		return flags, err
	}
	if docker, err := credentials.NewStoreFromDocker(credentials.StoreOptions{}); err == nil {
		store = credentials.NewStoreWithFallbacks(store, docker)
	}
	saved, err := credentials.Credential(store)(ctx, HostOf(address))
	if err != nil {
		return flags, fmt.Errorf("read the login for %s: %w", HostOf(address), err)
	}
	flags.Username, flags.Password = saved.Username, saved.Password
	return flags, nil
}
