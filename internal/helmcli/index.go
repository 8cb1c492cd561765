package helmcli

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/kdumgr/kdumgr/internal/client"
	"github.com/kdumgr/kdumgr/internal/helmcli/repos"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The functions in this file keep Helm's cached indexes up to date, so that Helm itself can be swapped in at any time.

// fetchIndex has the server read a repository's index. For a registry, the server only checks the login.
func (s *session) fetchIndex(repository repos.Repository, plainHTTP bool) (repos.Index, error) {
	login, err := repository.Credentials()
	if err != nil {
		return nil, err
	}
	login.PlainHttp = plainHTTP
	server, err := s.server()
	if err != nil {
		return nil, err
	}
	listed, err := server.Charts(s.ctx, &kdumgrv1.ListChartsRequest{RepositoryUrl: repository.URL, Credentials: login})
	return repos.NewIndex(listed.GetCharts()), err
}

// updateIndex fetches an added repository's index, and caches it.
func (s *session) updateIndex(repository repos.Repository) (repos.Index, error) {
	if strings.HasPrefix(repository.URL, "oci://") {
		return nil, errors.New("a registry has no index: use `helm registry login`, and name each chart by its oci:// URL")
	}
	index, err := s.fetchIndex(repository, false)
	if err != nil {
		return nil, err
	}
	return index, s.env.repositories().WriteIndex(repository.Name, index)
}

// cachedIndex returns an added repository's index as of its last update. It updates a repository that has no cached index.
func (s *session) cachedIndex(repository repos.Repository) (repos.Index, error) {
	index, err := s.env.repositories().ReadIndex(repository.Name)
	if errors.Is(err, fs.ErrNotExist) {
		return s.updateIndex(repository)
	}
	return index, err
}

// isServerFailure reports whether an error is about the kdumgr server, and says nothing of a repository.
func isServerFailure(err error) bool {
	_, isSilent := errors.AsType[*client.NoAnswerError](err)
	_, isMisconfigured := errors.AsType[settingsError](err)
	return isSilent || isMisconfigured || reasonOf(err) == "UNAUTHENTICATED" || reasonOf(err) == "FORBIDDEN"
}

// updateRepositories updates the indexes, and reports on each. As in Helm, a repository that is down is no error unless
// mustSucceed is set.
func (s *session) updateRepositories(all []repos.Repository, mustSucceed bool) error {
	// The updates share the client, which must exist before they start.
	if _, err := s.server(); err != nil {
		return err
	}
	const atOnce = 8
	errs := make([]error, len(all))
	var updates errgroup.Group
	updates.SetLimit(atOnce)
	for i, repository := range all {
		updates.Go(func() error {
			_, errs[i] = s.updateIndex(repository)
			return nil
		})
	}
	_ = updates.Wait()

	var report strings.Builder
	report.WriteString("Hang tight while we grab the latest from your chart repositories...\n")
	var failed []string
	for i, repository := range all {
		switch {
		case isServerFailure(errs[i]):
			return explain(errs[i])
		case errs[i] != nil:
			fmt.Fprintf(&report, "...Unable to get an update from the %q chart repository (%s):\n\t%v\n",
				repository.Name, repository.URL, explain(errs[i]))
			failed = append(failed, repository.URL)
		default:
			fmt.Fprintf(&report, "...Successfully got an update from the %q chart repository\n", repository.Name)
		}
	}
	if mustSucceed && len(failed) > 0 {
		//nolint:staticcheck // These are Helm's words.
		return errors.Join(s.printf("%s", &report), fmt.Errorf("Failed to update the following repositories: %s", failed))
	}
	return s.printf("%sUpdate Complete. ⎈Happy Helming!⎈\n", &report)
}
