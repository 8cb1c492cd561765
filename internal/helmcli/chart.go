package helmcli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"github.com/kdumgr/kdumgr/internal/connector/local"
	"github.com/kdumgr/kdumgr/internal/helmcli/repos"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// chartFlags are Helm's flags that say where a chart is, and which version is meant.
type chartFlags struct {
	// login has the credentials, and the URL of --repo.
	login            repos.Repository
	version, keyring string
	devel, verify    bool
	plainHTTP        bool
}

func (f *chartFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.version, "version", "", "the chart's version, or a range such as ^1.2")
	flags.BoolVar(&f.devel, "devel", false, "without --version, take the newest version even if it is a prerelease")
	flags.StringVar(&f.login.URL, "repo", "", "the URL of the chart's repository")
	flags.BoolVar(&f.login.PassCredentials, "pass-credentials", false, "send the credentials to other hosts too")
	flags.StringVar(&f.login.Username, "username", "", "the repository's user")
	flags.StringVar(&f.login.Password, "password", "", "the repository's password")
	addTLSFlags(flags, &f.login, "insecure-skip-tls-verify")
	f.addVerifyFlags(flags)
}

func (f *chartFlags) addVerifyFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&f.plainHTTP, "plain-http", false, "reach a registry over HTTP")
	flags.BoolVar(&f.verify, "verify", false, "refuse a chart without a valid signature")
	home, _ := os.UserHomeDir()
	flags.StringVar(&f.keyring, "keyring", filepath.Join(cmp.Or(os.Getenv("GNUPGHOME"), filepath.Join(home, ".gnupg")), "pubring.gpg"),
		"the public keys for --verify")
}

func addTLSFlags(flags *pflag.FlagSet, login *repos.Repository, insecureFlag string) {
	flags.StringVar(&login.CAFile, "ca-file", "", "trust the CAs in this file")
	flags.StringVar(&login.CertFile, "cert-file", "", "a client certificate's file")
	flags.StringVar(&login.KeyFile, "key-file", "", "the file with the client certificate's key")
	flags.BoolVar(&login.Insecure, insecureFlag, false, "do not check the host's certificate")
}

// isLocal reports whether a name is a chart on this machine. As in Helm, a path that exists wins over a repository's chart.
func isLocal(name string) (bool, error) {
	if _, err := os.Stat(name); err == nil {
		return true, nil
	}
	if filepath.IsAbs(name) || strings.HasPrefix(name, ".") {
		return false, fmt.Errorf("path %q not found", name)
	}
	return false, nil
}

// chart returns a chart in the form in which a request names it. A local chart goes with the request, or is uploaded.
func (s *session) chart(name string, f chartFlags, updateDependencies bool) (*kdumgrv1.Chart, error) {
	name = strings.TrimSpace(name)
	onDisk, err := isLocal(name)
	if err != nil {
		return nil, err
	}
	if !onDisk {
		chart, err := s.remoteChart(name, f)
		if err != nil {
			return nil, err
		}
		chart.DependencyUpdate = updateDependencies
		return chart, nil
	}
	// Helm ignores --version for a local chart.
	chart := &kdumgrv1.Chart{}
	var archive []byte
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		archive, err = s.packDirectory(name, f, updateDependencies)
		if err != nil {
			return nil, err
		}
	} else if archive, err = readArchive(name, f, chart); err != nil {
		return nil, err
	}
	server, err := s.server()
	if err != nil {
		return nil, err
	}
	return chart, explain(server.SetArchive(s.ctx, chart, archive))
}

// readArchive returns a local archive. For --verify it also puts the keys and the archive's provenance file into chart.
func readArchive(path string, f chartFlags, chart *kdumgrv1.Chart) ([]byte, error) {
	archive, err := os.ReadFile(path)
	if err != nil || !f.verify {
		return archive, err
	}
	chart.Provenance, err = os.ReadFile(path + ".prov")
	if err != nil {
		return nil, fmt.Errorf("could not load provenance file %s.prov: %w", path, err)
	}
	return archive, f.setKeyring(chart)
}

func (f chartFlags) setKeyring(chart *kdumgrv1.Chart) (err error) {
	if !f.verify {
		return nil
	}
	chart.Verify = true
	chart.Keyring, err = os.ReadFile(f.keyring)
	if err != nil {
		return fmt.Errorf("failed to load keyring: %w", err)
	}
	return nil
}

func (s *session) packDirectory(directory string, f chartFlags, updateDependencies bool) ([]byte, error) {
	if f.verify {
		return nil, errors.New("unpacked charts cannot be verified")
	}
	chart, err := local.LoadChart(directory)
	if err != nil {
		return nil, err
	}
	missing := chart.MissingDependencies()
	if len(missing) == 0 {
		return chart.Pack()
	}
	if !updateDependencies {
		return nil, fmt.Errorf("%s: found in Chart.yaml, but missing in charts/ directory: %s", dependenciesMissing, strings.Join(missing, ", "))
	}
	if err := s.updateDependencies(directory, dependencyFlags{chart: chartFlags{plainHTTP: f.plainHTTP}}); err != nil {
		return nil, err
	}
	return s.packDirectory(directory, f, false)
}

const dependenciesMissing = "An error occurred while checking for chart dependencies. " +
	"You may need to run `helm dependency build` to fetch missing dependencies"

// remoteChart returns a chart that the server is to download, with the credentials from the flags or from Helm's files.
func (s *session) remoteChart(name string, f chartFlags) (*kdumgrv1.Chart, error) {
	chart := &kdumgrv1.Chart{Source: &kdumgrv1.Chart_Ref{Ref: name}, Version: f.version, Devel: f.devel, RepositoryUrl: f.login.URL}
	login := f.login
	var err error
	switch {
	case strings.HasPrefix(name, "oci://"):
		chart.RepositoryUrl = ""
		login, err = repos.Logins{File: s.env.registryConfig}.Complete(s.ctx, name, login)
	case f.login.URL != "":
	case strings.Contains(name, "://"):
		// A URL names one archive, whatever --version says.
		chart.Version = ""
		login, err = s.env.repositories().Complete(name, login)
	default:
		login, err = s.chartInRepository(chart, login)
	}
	if err != nil {
		return nil, err
	}
	chart.Credentials, err = login.Credentials()
	if err != nil {
		return nil, err
	}
	chart.Credentials.PlainHttp = f.plainHTTP
	return chart, f.setKeyring(chart)
}

// chartInRepository changes a chart's repo/name into a name and a URL. It returns the login for that repository.
func (s *session) chartInRepository(chart *kdumgrv1.Chart, flags repos.Repository) (repos.Repository, error) {
	repositoryName, name, found := strings.Cut(chart.GetRef(), "/")
	if !found {
		return flags, fmt.Errorf("non-absolute URLs should be in form of repo_name/path_to_chart, got: %s", chart.GetRef())
	}
	home := s.env.repositories()
	repository, err := home.Find(repositoryName)
	if err != nil {
		return flags, err
	}
	chart.Source, chart.RepositoryUrl = &kdumgrv1.Chart_Ref{Ref: name}, repository.URL
	// As in Helm, the version comes from the index of the last `repo update`.
	index, err := s.cachedIndex(repository)
	if err != nil {
		return flags, explain(err)
	}
	entry, err := index.Choose(name, chart.GetVersion(), chart.GetDevel())
	if err != nil {
		return flags, fmt.Errorf("chart %q matching %s not found in %s index. (try 'helm repo update'): %w",
			name, chart.GetVersion(), repositoryName, err)
	}
	chart.Version = entry.Version
	return repository.Over(flags), nil
}

// download returns a remote chart's archive and, if asked, its provenance file.
func (s *session) download(chart *kdumgrv1.Chart, withProvenance bool) (archive, provenance []byte, _ error) {
	server, err := s.server()
	if err != nil {
		return nil, nil, err
	}
	archive, provenance, err = server.Download(s.ctx, &kdumgrv1.DownloadChartRequest{Chart: chart, IncludeProvenance: withProvenance})
	return archive, provenance, explainChart(err, chart)
}
