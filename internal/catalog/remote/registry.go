package remote

import (
	"cmp"
	"context"
	"encoding/json"
	"path"
	"slices"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2"
	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/registry"
	orasremote "oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// The media types of the layers that `helm push` writes, and that Helm wrote before 3.7.
const (
	chartLayer      = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
	oldChartLayer   = "application/tar+gzip"
	provenanceLayer = "application/vnd.cncf.helm.chart.provenance.v1.prov"
)

const maxTags = 100_000

func registryHost(name string) string { return registry.Reference{Registry: name}.Host() }

// login returns a client for one use of a registry. The login also goes to the token service that
// the registry names, as the protocol has it.
func (c *Client) login(address Address) *auth.Client {
	client := &auth.Client{Client: c.http(address), Cache: auth.NewCache()}
	if credentials := address.credentials; address.AtHome() {
		client.Credential = auth.StaticCredential(address.url.Host, auth.Credential{
			Username: credentials.GetUsername(), Password: credentials.GetPassword(), AccessToken: tokenOf(credentials),
		})
	}
	return client
}

// ProbeRegistry checks that a registry answers, and accepts the login if there is one.
func (c *Client) ProbeRegistry(ctx context.Context, address Address) error {
	probed, err := orasremote.NewRegistry(address.url.Host)
	if err != nil {
		return kdu.Errorf(kdu.InvalidArgument, "%s names no registry: %v", address, err)
	}
	probed.Client, probed.PlainHTTP = c.login(address), address.credentials.GetPlainHttp()
	err = c.try(ctx, address, kdu.InvalidRepository, probed.Ping)
	if kdu.Is(err, kdu.SourceDenied) && !HasLogin(address.credentials) {
		// Many a registry lets anybody read its charts, and nobody else in.
		return nil
	}
	return err
}

// shelf is one chart's place in a registry, with all its versions.
type shelf struct {
	client     *Client
	address    Address
	repository *orasremote.Repository
}

// OfferIn returns a chart in a registry: the one that the address pins by a tag or a digest, or else the wished one.
func (c *Client) OfferIn(ctx context.Context, address Address, wish Wish) (Offer, error) {
	repository, err := orasremote.NewRepository(address.url.Host + tagOf(strings.TrimSuffix(address.url.Path, "/")))
	if err != nil {
		return Offer{}, kdu.Errorf(kdu.InvalidArgument, "%s is not of the form oci://host/path/name, with an optional :tag or @sha256:…: %v", address, err)
	}
	repository.Client, repository.PlainHTTP = c.login(address), address.credentials.GetPlainHttp()
	s, pinned := shelf{c, address, repository}, repository.Reference.Reference
	var missed error
	if pinned != "" || wish.Exact() {
		var offer Offer
		if offer, missed = s.offer(ctx, cmp.Or(pinned, tagOf(wish.text))); !kdu.Is(missed, kdu.VersionNotFound) {
			return offer, missed
		}
	}
	name := OCI + "://" + address.url.Host + "/" + repository.Reference.Repository
	tags, err := s.tags(ctx)
	versions := SortVersions(tags, versionOf)
	switch {
	case kdu.Is(err, kdu.SourceDenied) && missed != nil:
		return Offer{}, kdu.Errorf(kdu.VersionNotFound, "%s has no version %.80q, and the registry does not list the others", name, cmp.Or(pinned, wish.text))
	case err != nil && !kdu.Is(err, kdu.ChartNotFound):
		return Offer{}, err
	case len(tags) == 0:
		return Offer{}, kdu.Errorf(kdu.ChartNotFound, "the registry has no chart %s", name)
	case len(versions) == 0:
		return Offer{}, kdu.Errorf(kdu.VersionNotFound, "%s has no tag that is a version: end the reference in a colon and one of %s", name, kdu.Enumerate(tags, ", "))
	case pinned != "":
		return Offer{}, versions.errAbsent(name, versionOf(pinned))
	}
	picked, err := versions.Pick(name, wish)
	if err != nil {
		return Offer{}, err
	}
	return s.offer(ctx, picked.Place)
}

// A tag cannot hold '+', so Helm writes '_'.
func tagOf(version string) string { return strings.ReplaceAll(version, "+", "_") }
func versionOf(tag string) string { return strings.ReplaceAll(tag, "_", "+") }

func (s shelf) tags(ctx context.Context) (tags []string, err error) {
	err = s.client.try(ctx, s.address, kdu.ChartNotFound, func(ctx context.Context) error {
		tags = nil
		return s.repository.Tags(ctx, "", func(page []string) error {
			if tags = append(tags, page...); len(tags) > maxTags {
				return kdu.Errorf(kdu.LimitExceeded, "%s has more than %d tags: name a version", s.address, maxTags)
			}
			return nil
		})
	})
	return tags, err
}

func (s shelf) offer(ctx context.Context, reference string) (Offer, error) {
	var text []byte
	err := s.client.try(ctx, s.address, kdu.VersionNotFound, func(ctx context.Context) (err error) {
		_, text, err = oras.FetchBytes(ctx, s.repository, reference, oras.DefaultFetchBytesOptions)
		return err
	})
	if err != nil {
		return Offer{}, err
	}
	var manifest ocispec.Manifest
	// What is no manifest has no layers either.
	_ = json.Unmarshal(text, &manifest)
	chart, found := layerOf(manifest, chartLayer, oldChartLayer)
	if !found {
		return Offer{}, kdu.Errorf(kdu.InvalidChart, "%s is not a Helm chart: it may be a container image", s.address)
	}
	offer := Offer{Address: s.address, Archive: s.blob(chart, s.client.limits.Archive)}
	if digest, ok := kdu.ParseDigest(chart.Digest.String()); ok {
		offer.Digest = digest
	}
	if version := versionOf(reference); (Wish{text: version}).Exact() {
		offer.FileName = path.Base(s.repository.Reference.Repository) + "-" + version + ".tgz"
	}
	offer.Provenance = func(context.Context) ([]byte, error) {
		return nil, kdu.Errorf(kdu.NotVerified, "%s was pushed without a provenance file", s.address)
	}
	if provenance, found := layerOf(manifest, provenanceLayer); found {
		offer.Provenance = s.blob(provenance, s.client.limits.File)
	}
	return offer, nil
}

func layerOf(manifest ocispec.Manifest, mediaTypes ...string) (ocispec.Descriptor, bool) {
	i := slices.IndexFunc(manifest.Layers, func(layer ocispec.Descriptor) bool {
		return slices.Contains(mediaTypes, layer.MediaType) && layer.Digest.Validate() == nil
	})
	if i < 0 {
		return ocispec.Descriptor{}, false
	}
	return manifest.Layers[i], true
}

func (s shelf) blob(layer ocispec.Descriptor, limit kdu.Limit[kdu.Bytes]) func(context.Context) ([]byte, error) {
	return func(ctx context.Context) (blob []byte, err error) {
		if layer.Size > int64(limit.Max) {
			return nil, limit.Exceeded(s.address.String() + " is larger than")
		}
		err = s.client.try(ctx, s.address, kdu.ChartNotFound, func(ctx context.Context) error {
			blob, err = content.FetchAll(ctx, s.repository, layer)
			return err
		})
		return blob, err
	}
}
