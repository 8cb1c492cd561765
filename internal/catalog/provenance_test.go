package catalog

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

type signer struct {
	t      *testing.T
	entity *openpgp.Entity
}

func newSigner(t *testing.T) signer {
	entity, err := openpgp.NewEntity("vendor", "", "", &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA})
	require.NoError(t, err)
	return signer{t, entity}
}

// keyring returns what `gpg --export` writes.
func (s signer) keyring() []byte {
	var out bytes.Buffer
	require.NoError(s.t, s.entity.Serialize(&out))
	return out.Bytes()
}

func (s signer) armoredKeyring() []byte {
	var out bytes.Buffer
	writer, err := armor.Encode(&out, openpgp.PublicKeyType, nil)
	require.NoError(s.t, err)
	require.NoError(s.t, s.entity.Serialize(writer))
	require.NoError(s.t, writer.Close())
	return out.Bytes()
}

func (s signer) sign(message string) []byte {
	var out bytes.Buffer
	writer, err := clearsign.Encode(&out, s.entity.PrivateKey, nil)
	require.NoError(s.t, err)
	_, err = writer.Write([]byte(message))
	require.NoError(s.t, err)
	require.NoError(s.t, writer.Close())
	return out.Bytes()
}

// provenance returns what `helm package --sign` writes for amf 1.0.0.
func (s signer) provenance(archive []byte) []byte {
	return s.sign(fmt.Sprintf("%s\n...\nfiles:\n  amf-1.0.0.tgz: %s\n", chartYAML("amf", "1.0.0"), kdu.DigestOf(archive)))
}

func verified(spec *kdumgrv1.Chart, keyring, provenance []byte) *kdumgrv1.Chart {
	spec.Verify, spec.Keyring, spec.Provenance = true, keyring, provenance
	return spec
}

func byArchive(archive []byte) *kdumgrv1.Chart {
	return &kdumgrv1.Chart{Source: &kdumgrv1.Chart_Archive{Archive: archive}}
}

func withCRLF(text []byte) []byte { return bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")) }

func TestVerifyAcceptsEachFormOfKeyring(t *testing.T) {
	f, vendor, archive := newFixture(t), newSigner(t), amfArchive(t, "1.0.0")
	for _, keyring := range [][]byte{
		vendor.keyring(),
		slices.Concat(newSigner(t).keyring(), vendor.keyring()),
		vendor.armoredKeyring(),
		slices.Concat([]byte("\uFEFF"), withCRLF(vendor.armoredKeyring())),
	} {
		f.requireVersion("1.0.0", "", verified(byArchive(archive), keyring, withCRLF(vendor.provenance(archive))))
	}
}

func TestVerifyFindsTheProvenanceFileNextToTheArchive(t *testing.T) {
	f, vendor, archive := newFixture(t), newSigner(t), amfArchive(t, "1.0.0")
	f.stable.publish("1.0.0", archive)
	f.stable.put("/renamed.tgz", archive)
	f.writeFile("pkg/renamed.tgz", string(archive))
	specs := map[string]*kdumgrv1.Chart{
		"amf-1.0.0.tgz.prov": byRef("stable/amf"), "/renamed.tgz.prov": byRef(f.stable.url + "/renamed.tgz"),
		"pkg/renamed.tgz.prov": byStorePath("pkg/renamed.tgz"),
	}
	for file, spec := range specs {
		err := f.chartError("", verified(spec, vendor.keyring(), nil))
		require.ErrorContains(t, err, file)
		require.True(t, kdu.Is(err, kdu.NotVerified), err)
	}
	f.stable.put("/amf-1.0.0.tgz.prov", vendor.provenance(archive))
	f.stable.put("/renamed.tgz.prov", vendor.provenance(archive))
	f.writeFile("pkg/renamed.tgz.prov", string(vendor.provenance(archive)))
	for _, spec := range specs {
		f.requireVersion("1.0.0", "", spec)
	}
}

func TestVerifyRefusesWhatTheKeyDidNotSign(t *testing.T) {
	f, vendor := newFixture(t), newSigner(t)
	archive, forged := amfArchive(t, "1.0.0"), amfArchive(t, "6.6.6")
	signed := vendor.provenance(archive)
	edited := bytes.Replace(signed, []byte(kdu.DigestOf(archive)), []byte(kdu.DigestOf(forged)), 1)
	for name, test := range map[string]struct {
		archive, provenance []byte
		message             string
	}{
		"another key":     {archive, newSigner(t).provenance(archive), "no good signature"},
		"edited digest":   {forged, edited, "no good signature"},
		"another archive": {forged, signed, "not the one that was signed"},
		"not a chart":     {[]byte("not a chart"), signed, "not the one that was signed"},
		"no signature":    {archive, []byte("files: {}"), "no signed message"},
		"no digests":      {archive, vendor.sign("a letter"), "no digests"},
	} {
		t.Run(name, func(t *testing.T) {
			err := f.chartError("", verified(byArchive(test.archive), vendor.keyring(), test.provenance))
			requireError(t, err, kdu.NotVerified, "chart.archive", test.message)
		})
	}
}

// Otherwise a repository could serve an old, signed version in place of the requested version.
func TestVerifyRefusesAnArchiveListedAsAnotherVersion(t *testing.T) {
	f, vendor, archive := newFixture(t), newSigner(t), amfArchive(t, "1.0.0")
	f.stable.publish("2.0.0", archive)
	err := f.chartError("", verified(byRef("stable/amf:2.0.0"), vendor.keyring(), vendor.provenance(archive)))
	requireError(t, err, kdu.NotVerified, "chart.ref", "signed as amf-1.0.0.tgz")
}

func TestVerifyChecksTheKeyringBeforeItNeedsTheProvenanceFile(t *testing.T) {
	f, archive := newFixture(t), amfArchive(t, "1.0.0")
	err := f.chartError("", verified(byArchive(archive), []byte("~/.gnupg/pubring.gpg"), nil))
	requireError(t, err, kdu.InvalidArgument, "chart.keyring", "gpg --export")
	err = f.chartError("", verified(byArchive(archive), newSigner(t).keyring(), nil))
	requireError(t, err, kdu.NotVerified, "chart.provenance", "required")
}
