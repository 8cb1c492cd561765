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

// osmList is where OSM has Helm keep its repositories, in a cluster's directory.
const osmList = ".config/helm/repositories.yaml"

// osmCertificates are paths on the disk of OSM, which has the file store under some directory there.
type osmCertificates struct {
	CA   string `yaml:"caFile"`
	Cert string `yaml:"certFile"`
	Key  string `yaml:"keyFile"`
}

func (v *View) osmRepositories(ctx context.Context) (all []listed, err error) {
	text, _, err := v.files.ClusterFile(ctx, v.Cluster, osmList)
	if err != nil {
		return nil, err
	}
	var list struct {
		Repositories []struct {
			Name, URL, Username, Password string
			Certificates                  osmCertificates `yaml:",inline"`
			Insecure                      bool            `yaml:"insecure_skip_tls_verify"`
			Pass                          bool            `yaml:"pass_credentials_all"`
		}
	}
	// The parser's message may quote a password.
	if yaml.Unmarshal(text, &list) != nil {
		return nil, kdu.Errorf(kdu.InvalidRepository, "%s/%s in the file store is not Helm's list of repositories", v.Cluster, osmList)
	}
	for _, entry := range list.Repositories {
		credentials := &kdumgrv1.Credentials{
			Username: entry.Username, Password: entry.Password, InsecureSkipTlsVerify: entry.Insecure, PassCredentials: entry.Pass,
		}
		if proto.Size(credentials) == 0 && entry.Certificates == (osmCertificates{}) {
			credentials = nil
		}
		// Helm's plugins have other schemes, which kdumgr cannot use.
		if address, err := parseRepositoryURL(entry.URL, credentials); err == nil {
			record := recordOf(entry.Name, v.Cluster, kdumgrv1.RepositoryOrigin_REPOSITORY_ORIGIN_OSM, address)
			record.Repository.HasCredentials = record.GetRepository().GetHasCredentials() || entry.Certificates.Cert != ""
			all = append(all, listed{record, entry.Certificates})
		}
	}
	return all, nil
}

// withCertificates returns a repository's credentials, with the files that OSM's list names.
func (v *View) withCertificates(ctx context.Context, r listed) (*kdumgrv1.Credentials, error) {
	if r.certificates == (osmCertificates{}) {
		return r.GetCredentials(), nil
	}
	credentials := proto.CloneOf(r.GetCredentials())
	unusable := func(why string) error {
		return kdu.Errorf(kdu.InvalidRepository, "repository %q in %s/%s: %s", r.GetRepository().GetName(), v.Cluster, osmList, why)
	}
	for into, path := range map[*string]string{&credentials.Ca: r.certificates.CA, &credentials.Cert: r.certificates.Cert, &credentials.Key: r.certificates.Key} {
		if path == "" {
			continue
		}
		_, name, _ := strings.Cut("/"+path, "/"+string(v.Cluster)+"/")
		text, found, err := v.files.ClusterFile(ctx, v.Cluster, name)
		if err != nil {
			return nil, err
		}
		if !found {
			return nil, unusable(fmt.Sprintf("%.300q is not in the cluster's directory of the file store: add the repository with AddRepository", path))
		}
		*into = string(text)
	}
	if err := remote.CheckCredentials("credentials", credentials); err != nil {
		return nil, unusable(err.Error())
	}
	return credentials, nil
}
