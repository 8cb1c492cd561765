// Package repos reads and writes Helm's own files for repositories and registry logins.
package repos

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"sigs.k8s.io/yaml"

	"github.com/kdumgr/kdumgr/internal/client"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Home is where Helm keeps its list of repositories, and their cached indexes.
type Home struct{ ConfigFile, CacheDirectory string }

// Repository is an entry of repositories.yaml. It also holds the credentials that flags give.
type Repository struct {
	Name            string `json:"name"`
	URL             string `json:"url"`
	Username        string `json:"username"`
	Password        string `json:"password"`
	CertFile        string `json:"certFile"`
	KeyFile         string `json:"keyFile"`
	CAFile          string `json:"caFile"`
	Insecure        bool   `json:"insecure_skip_tls_verify"`
	PassCredentials bool   `json:"pass_credentials_all"`
}

// Credentials returns the login for a request, with the content of its files.
func (r Repository) Credentials() (*kdumgrv1.Credentials, error) {
	login := &kdumgrv1.Credentials{
		Username: r.Username, Password: r.Password, InsecureSkipTlsVerify: r.Insecure, PassCredentials: r.PassCredentials,
	}
	for into, path := range map[*string]string{&login.Ca: r.CAFile, &login.Cert: r.CertFile, &login.Key: r.KeyFile} {
		if path == "" {
			continue
		}
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		*into, err = client.DecodeText(path, content)
		if err != nil {
			return nil, err
		}
	}
	return login, nil
}

// Over returns the repository, with what it lacks taken from the flags. In Helm too, a repository's own settings win.
func (r Repository) Over(flags Repository) Repository {
	if r.Username == "" {
		r.Username, r.Password, r.PassCredentials = flags.Username, flags.Password, r.PassCredentials || flags.PassCredentials
	}
	if r.CertFile == "" && r.KeyFile == "" && r.CAFile == "" {
		r.CertFile, r.KeyFile, r.CAFile = flags.CertFile, flags.KeyFile, flags.CAFile
	}
	r.Insecure = r.Insecure || flags.Insecure
	return r
}

// file is repositories.yaml.
type file struct {
	APIVersion   string       `json:"apiVersion"`
	Generated    time.Time    `json:"generated"`
	Repositories []Repository `json:"repositories"`
}

func (h Home) read() (file, error) {
	var f file
	text, err := os.ReadFile(h.ConfigFile)
	if errors.Is(err, fs.ErrNotExist) {
		return f, nil
	}
	if err != nil {
		return f, err
	}
	if err := yaml.Unmarshal(text, &f); err != nil {
		return f, fmt.Errorf("failed loading file: %s: %w", h.ConfigFile, err)
	}
	return f, nil
}

// List returns the repositories, in the order in which they were added.
func (h Home) List() ([]Repository, error) {
	f, err := h.read()
	return f.Repositories, err
}

// Find returns the repository with a name.
func (h Home) Find(name string) (Repository, error) {
	all, err := h.List()
	if err != nil {
		return Repository{}, err
	}
	i := slices.IndexFunc(all, func(r Repository) bool { return r.Name == name })
	if i < 0 {
		return Repository{}, fmt.Errorf("repo %s not found", name)
	}
	return all[i], nil
}

// Complete returns the login for an archive's URL: that of the repository below which the URL is, over the flags.
func (h Home) Complete(address string, flags Repository) (Repository, error) {
	all, err := h.List()
	if err != nil {
		return Repository{}, err
	}
	var best Repository
	for _, r := range all {
		if strings.HasPrefix(address, strings.TrimRight(r.URL, "/")+"/") && len(r.URL) > len(best.URL) {
			best = r
		}
	}
	return best.Over(flags), nil
}

// Change replaces the list with the result of change. It holds the same lock as Helm does.
func (h Home) Change(ctx context.Context, change func([]Repository) ([]Repository, error)) error {
	if err := os.MkdirAll(filepath.Dir(h.ConfigFile), 0o755); err != nil {
		return err
	}
	lock := flock.New(strings.TrimSuffix(h.ConfigFile, filepath.Ext(h.ConfigFile)) + ".lock")
	waiting, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	if _, err := lock.TryLockContext(waiting, 20*time.Millisecond); err != nil {
		return fmt.Errorf("wait for the lock %s: %w", lock.Path(), err)
	}
	defer func() { _ = lock.Unlock() }()
	f, err := h.read()
	if err != nil {
		return err
	}
	f.Repositories, err = change(f.Repositories)
	if err != nil {
		return err
	}
	text, err := yaml.Marshal(f)
	if err != nil {
		return err
	}
	// The file is written in place, as Helm does, because it may be a link or be mounted into a container.
	return os.WriteFile(h.ConfigFile, text, 0o600)
}

// Remove deletes a repository and its cached index.
func (h Home) Remove(ctx context.Context, name string) error {
	return h.Change(ctx, func(all []Repository) ([]Repository, error) {
		i := slices.IndexFunc(all, func(r Repository) bool { return r.Name == name })
		switch {
		case len(all) == 0:
			return nil, errors.New("no repositories configured")
		case i < 0:
			return nil, fmt.Errorf("no repo named %q found", name)
		}
		return slices.Delete(all, i, i+1), errors.Join(os.RemoveAll(h.indexFile(name)), os.RemoveAll(h.chartsFile(name)))
	})
}

// WriteFile replaces a file in one step, so that a concurrent run never reads a part of it.
func WriteFile(path string, content []byte, mode fs.FileMode) error {
	temporary := path + "." + rand.Text()
	defer func() { _ = os.Remove(temporary) }()
	if err := os.WriteFile(temporary, content, mode); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}
