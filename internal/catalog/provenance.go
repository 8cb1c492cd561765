package catalog

import (
	"bytes"
	"context"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	"go.yaml.in/yaml/v3"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// verify checks that a key in the request's keyring has signed the archive's digest, as `helm package --sign` does.
func (s *Scope) verify(ctx context.Context, chart fetchedChart, spec *kdumgrv1.Chart) error {
	read := openpgp.ReadKeyRing
	if bytes.Contains(spec.GetKeyring(), []byte("-----BEGIN PGP")) {
		read = openpgp.ReadArmoredKeyRing
	}
	keys, err := read(bytes.NewReader(bytes.TrimPrefix(spec.GetKeyring(), []byte("\uFEFF"))))
	if err != nil || len(keys) == 0 {
		return kdu.FieldErrorf(kdu.InvalidArgument, "chart.keyring", "holds no public key: send what `gpg --export` writes")
	}
	provenance := spec.GetProvenance()
	if len(provenance) == 0 {
		if chart.fetchProvenance == nil {
			return kdu.FieldErrorf(kdu.NotVerified, "chart.provenance", "is required with verify, as this source has no provenance file beside it")
		}
		if provenance, err = chart.fetchProvenance(ctx); err != nil {
			return err
		}
	}
	signed, _ := clearsign.Decode(provenance)
	if signed == nil {
		return kdu.Errorf(kdu.NotVerified, "the provenance file holds no signed message")
	}
	if _, err := signed.VerifySignature(keys, nil); err != nil {
		return kdu.Errorf(kdu.NotVerified, "the provenance file has no good signature by a key in the keyring: %v", err)
	}
	// The message is Chart.yaml, and then the digests.
	parts := bytes.Split(signed.Plaintext, []byte("\n...\n"))
	var sums struct{ Files map[string]kdu.Digest }
	if err := yaml.Unmarshal(parts[len(parts)-1], &sums); err != nil {
		return kdu.Errorf(kdu.NotVerified, "the provenance file lists no digests: %v", err)
	}
	digest := kdu.DigestOf(chart.archive)
	for name, sum := range sums.Files {
		switch {
		case sum != digest:
		case chart.fileName == "" || chart.fileName == name:
			return nil
		default:
			return kdu.Errorf(kdu.NotVerified, "the archive is offered as %s, but was signed as %s", chart.fileName, name)
		}
	}
	return kdu.Errorf(kdu.NotVerified, "the archive has the digest %s, which is not the one that was signed", digest)
}
