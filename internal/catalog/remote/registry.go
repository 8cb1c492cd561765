package remote

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/registry"
	orasremote "oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

const maxTags = 100_000

// registryHost returns the host that serves a registry, which differs from its name for Docker Hub.
func registryHost(name string) string { return registry.Reference{Registry: name}.Host() }

// authClient returns an OCI client with a token cache of its own. As the protocol requires, the client also
// sends the login to the token service that the registry names.
func (c *Client) authClient(address Address) *auth.Client {
	client := &auth.Client{Client: c.httpClient(address), Cache: auth.NewCache()}
	if address.CredentialsMatchHost() {
		credentials := address.credentials
		client.Credential = auth.StaticCredential(address.url.Host, auth.Credential{
			Username: credentials.GetUsername(), Password: credentials.GetPassword(), AccessToken: bearerToken(credentials),
		})
	}
	return client
}

// ProbeRegistry checks that a registry answers, and that it accepts the login if there is one.
func (c *Client) ProbeRegistry(ctx context.Context, address Address) error {
	probed, err := orasremote.NewRegistry(address.url.Host)
	if err != nil {
		return kdu.Errorf(kdu.InvalidArgument, "%s is not a valid registry address: %v", address, err)
	}
	probed.Client = c.authClient(address)
	probed.PlainHTTP = address.credentials.GetPlainHttp()
	err = c.withRetry(ctx, address, kdu.InvalidRepository, probed.Ping)
	if kdu.Is(err, kdu.SourceDenied) && !HasLogin(address.credentials) {
		// Many registries deny an anonymous ping, but allow anonymous pulls.
		return nil
	}
	return err
}

// ociRepository is a repository in a registry. It holds the versions of one chart.
type ociRepository struct {
	client  *Client
	address Address
	oras    *orasremote.Repository
}

// resolveInRegistry returns the chart that the address pins by a tag or a digest, or else the newest
// version that meets the constraint.
func (c *Client) resolveInRegistry(ctx context.Context, address Address, constraint VersionConstraint) (ResolvedChart, error) {
	repository, err := c.openRepository(address)
	if err != nil {
		return ResolvedChart{}, err
	}
	pinned := repository.oras.Reference.Reference
	// A known tag is fetched directly, because a registry may allow pulls but deny listing the tags.
	tagIsKnown := pinned != "" || constraint.IsExact()
	if tagIsKnown {
		chart, err := repository.resolve(ctx, cmp.Or(pinned, versionToTag(constraint.text)))
		if !kdu.Is(err, kdu.VersionNotFound) {
			return chart, err
		}
	}
	name := OCI + "://" + address.url.Host + "/" + repository.oras.Reference.Repository
	tags, err := repository.listTags(ctx)
	versions := SortVersions(versionTags(tags, constraint), tagToVersion)
	switch {
	case kdu.Is(err, kdu.SourceDenied) && tagIsKnown:
		return ResolvedChart{}, kdu.Errorf(kdu.VersionNotFound,
			"%s has no version %.80q, and the registry does not list the other versions", name, cmp.Or(pinned, constraint.text))
	case err != nil && !kdu.Is(err, kdu.ChartNotFound):
		return ResolvedChart{}, err
	case len(tags) == 0:
		return ResolvedChart{}, kdu.Errorf(kdu.ChartNotFound, "the registry has no chart %s", name)
	case len(versions) == 0 && tagIsKnown:
		return ResolvedChart{}, kdu.Errorf(kdu.VersionNotFound,
			"%s has no version %.80q: its tags are %s", name, cmp.Or(pinned, constraint.text), kdu.Enumerate(tags, ", "))
	case len(versions) == 0:
		return ResolvedChart{}, kdu.Errorf(kdu.VersionNotFound,
			"%s has no tag that is a version of the form 1.2.3: end the reference with a colon and one of the tags %s",
			name, kdu.Enumerate(tags, ", "))
	case pinned != "":
		return ResolvedChart{}, versions.notFoundError(name, tagToVersion(pinned))
	}
	chosen, err := versions.Choose(name, constraint)
	if err != nil {
		return ResolvedChart{}, err
	}
	chart, err := repository.resolve(ctx, chosen.Item)
	chart.NamedByTag = chosen.Item == constraint.text
	return chart, err
}

func (c *Client) openRepository(address Address) (ociRepository, error) {
	repository, err := orasremote.NewRepository(address.url.Host + versionToTag(strings.TrimSuffix(address.url.Path, "/")))
	if err != nil {
		return ociRepository{}, kdu.Errorf(kdu.InvalidArgument,
			"%s is not of the form oci://host/path/name, with an optional :tag or @sha256:…: %v", address, err)
	}
	repository.Client = c.authClient(address)
	repository.PlainHTTP = address.credentials.GetPlainHttp()
	return ociRepository{client: c, address: address, oras: repository}, nil
}

// A tag cannot contain '+', so Helm writes '_' instead.
func versionToTag(version string) string { return strings.ReplaceAll(version, "+", "_") }
func tagToVersion(tag string) string     { return strings.ReplaceAll(tag, "_", "+") }

// versionTags returns the tags that a constraint chooses from. As in Helm, a tag such as 20240115, 2 or v1.2.3 counts
// only if the constraint is that very text. A date or a build number would otherwise be the newest version.
func versionTags(tags []string, constraint VersionConstraint) []string {
	return slices.DeleteFunc(slices.Clone(tags), func(tag string) bool {
		version := tagToVersion(tag)
		_, err := semver.StrictNewVersion(version)
		return err != nil && version != constraint.text
	})
}

func (r ociRepository) listTags(ctx context.Context) ([]string, error) {
	var tags []string
	err := r.client.withRetry(ctx, r.address, kdu.ChartNotFound, func(ctx context.Context) error {
		tags = nil
		return r.oras.Tags(ctx, "", func(page []string) error {
			tags = append(tags, page...)
			if len(tags) > maxTags {
				return kdu.Errorf(kdu.LimitExceeded, "%s has more than %d tags: give an exact version", r.address, maxTags)
			}
			return nil
		})
	})
	return tags, err
}

// resolve returns the chart that a tag or a digest names.
func (r ociRepository) resolve(ctx context.Context, reference string) (ResolvedChart, error) {
	manifest, err := r.findChartManifest(ctx, reference)
	if err != nil {
		return ResolvedChart{}, err
	}
	chartLayer, _ := manifest.chartLayer()
	chart := ResolvedChart{Address: r.address}
	if digest, ok := kdu.ParseDigest(chartLayer.Digest.String()); ok {
		chart.Digest = digest
	}
	if version := tagToVersion(reference); isFullVersion(version) {
		chart.FileName = path.Base(r.oras.Reference.Repository) + "-" + version + ".tgz"
	}
	chart.FetchArchive = func(ctx context.Context, spool Spool) (*kdu.Blob, error) {
		return r.fetchLayer(ctx, chartLayer, r.client.limits.Archive, spool)
	}
	chart.FetchProvenance = func(ctx context.Context, spool Spool) (*kdu.Blob, error) {
		layer, found := manifest.findLayer(provenanceMediaType)
		if !found {
			return nil, kdu.Errorf(kdu.NotVerified, "%s was pushed without a provenance file", r.address)
		}
		return r.fetchLayer(ctx, layer, r.client.limits.File, spool)
	}
	return chart, nil
}

func (r ociRepository) fetchLayer(ctx context.Context, layer ocispec.Descriptor, limit kdu.Limit[kdu.Bytes], spool Spool,
) (*kdu.Blob, error) {
	if layer.Size > int64(limit.Max) {
		return nil, limit.Exceeded(r.address.String() + " is larger than")
	}
	var blob *kdu.Blob
	err := r.client.withRetry(ctx, r.address, kdu.ChartNotFound, func(ctx context.Context) error {
		body, err := r.oras.Fetch(ctx, layer)
		if err != nil {
			return err
		}
		defer func() { _ = body.Close() }()
		verifier := content.NewVerifyReader(body, layer)
		blob, err = spool(ctx, verifier)
		if err != nil {
			return err
		}
		return verifier.Verify()
	})
	return blob, err
}
