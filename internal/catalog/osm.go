package catalog

import (
	"context"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/catalog/remote"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// osmListFile is Helm's list of repositories, which OSM keeps in each cluster's directory of the file store.
const osmListFile = ".config/helm/repositories.yaml"

// osmEntry is one repository in that file.
type osmEntry struct {
	Name, URL, Username, Password string
	TLSFiles                      osmTLSFiles `yaml:",inline"`
	InsecureSkipTLSVerify         bool        `yaml:"insecure_skip_tls_verify"`
	PassCredentials               bool        `yaml:"pass_credentials_all"`
}

// osmTLSFiles are paths on OSM's own disk, where the file store is mounted at a directory that kdumgr does not know.
type osmTLSFiles struct {
	CA   string `yaml:"caFile"`
	Cert string `yaml:"certFile"`
	Key  string `yaml:"keyFile"`
}

// osmRepositories returns the repositories in OSM's list for the scope's cluster. Without a list there are none.
func (s *Scope) osmRepositories(ctx context.Context) ([]repository, error) {
	text, _, err := s.files.ClusterFile(ctx, s.Cluster, osmListFile)
	if err != nil {
		return nil, err
	}
	var list struct{ Repositories []osmEntry }
	if err := yaml.Unmarshal(text, &list); err != nil {
		// The parser's error is dropped, because it may quote a password.
		return nil, kdu.Errorf(kdu.InvalidRepository, "%s/%s in the file store is not Helm's list of repositories", s.Cluster, osmListFile)
	}
	var repositories []repository
	for _, entry := range list.Repositories {
		address, err := parseRepositoryURL(entry.URL, entry.credentials())
		if err != nil {
			// Helm's plugins add URL schemes that kdumgr cannot use.
			continue
		}
		record := newRepositoryRecord(entry.Name, s.Cluster, kdumgrv1.RepositoryOrigin_REPOSITORY_ORIGIN_OSM, address)
		if entry.TLSFiles.Cert != "" {
			record.Repository.HasCredentials = true
		}
		repositories = append(repositories, repository{record: record, tlsFiles: entry.TLSFiles})
	}
	return repositories, nil
}

// credentials returns nil for an entry without any. The content of the TLS files is not included.
func (e osmEntry) credentials() *kdumgrv1.Credentials {
	credentials := &kdumgrv1.Credentials{
		Username: e.Username, Password: e.Password, InsecureSkipTlsVerify: e.InsecureSkipTLSVerify, PassCredentials: e.PassCredentials,
	}
	if proto.Size(credentials) == 0 && e.TLSFiles == (osmTLSFiles{}) {
		return nil
	}
	return credentials
}

// loadCredentials returns a repository's credentials, including the content of the TLS files that OSM's list names.
func (s *Scope) loadCredentials(ctx context.Context, repo repository) (*kdumgrv1.Credentials, error) {
	if repo.tlsFiles == (osmTLSFiles{}) {
		return repo.record.GetCredentials(), nil
	}
	credentials := proto.CloneOf(repo.record.GetCredentials())
	var err error
	credentials.Ca, err = s.readTLSFile(ctx, repo, repo.tlsFiles.CA)
	if err != nil {
		return nil, err
	}
	credentials.Cert, err = s.readTLSFile(ctx, repo, repo.tlsFiles.Cert)
	if err != nil {
		return nil, err
	}
	credentials.Key, err = s.readTLSFile(ctx, repo, repo.tlsFiles.Key)
	if err != nil {
		return nil, err
	}
	if err := remote.CheckCredentials("credentials", credentials); err != nil {
		return nil, s.osmEntryError(repo, err.Error())
	}
	return credentials, nil
}

// readTLSFile reads a file by its path on OSM's disk. It uses the part of the path after the cluster's id.
func (s *Scope) readTLSFile(ctx context.Context, repo repository, osmPath string) (string, error) {
	if osmPath == "" {
		return "", nil
	}
	_, name, _ := strings.Cut("/"+osmPath, "/"+string(s.Cluster)+"/")
	text, found, err := s.files.ClusterFile(ctx, s.Cluster, name)
	if err != nil {
		return "", err
	}
	if !found {
		return "", s.osmEntryError(repo,
			fmt.Sprintf("%.300q is not in the cluster's directory of the file store: add the repository with AddRepository", osmPath))
	}
	return string(text), nil
}

func (s *Scope) osmEntryError(repo repository, why string) error {
	return kdu.Errorf(kdu.InvalidRepository, "repository %q in %s/%s: %s", repo.name(), s.Cluster, osmListFile, why)
}
