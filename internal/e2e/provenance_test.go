package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *site) newKey() (public, secret []byte) {
	s.Helper()
	key, err := openpgp.NewEntity("vendor", "", "", nil)
	require.NoError(s, err)
	var publicRing, secretRing bytes.Buffer
	require.NoError(s, key.SerializePrivate(&secretRing, nil))
	require.NoError(s, key.Serialize(&publicRing))
	return publicRing.Bytes(), secretRing.Bytes()
}

func verifiedBy(keyring []byte) spec {
	return func(c *kdumgrv1.Chart) { c.Verify, c.Keyring = true, keyring }
}

func TestVerifyChecksWhatHelmSigned(t *testing.T) {
	s := newSite(t).noCluster()
	public, secret := s.newKey()
	stranger, _ := s.newKey()
	repo, r, dir := s.newWeb(nil), s.newRegistry(), t.TempDir()
	source := filepath.Dir(s.file("Chart.yaml", []byte("{apiVersion: v2, name: amf, version: 1.0.0}")))
	s.helmTool("package", source, "--destination", dir, "--sign", "--key", "vendor", "--keyring", s.file("secring.gpg", secret))
	s.helmTool("repo", "index", dir)
	served := map[string][]byte{}
	for _, name := range []string{"index.yaml", "amf-1.0.0.tgz", "amf-1.0.0.tgz.prov"} {
		content, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		served[name] = content
		repo.put("/"+name, content)
	}
	archive, provenance := served["amf-1.0.0.tgz"], served["amf-1.0.0.tgz.prov"]
	withProvenance := func(text []byte) spec { return func(c *kdumgrv1.Chart) { c.Provenance = text } }
	r.push(filepath.Join(dir, "amf-1.0.0.tgz"))
	r.publish("amf", "2.0.0")
	var armored bytes.Buffer
	writer, err := armor.Encode(&armored, openpgp.PublicKeyType, nil)
	require.NoError(t, err)
	require.NoError(t, errOf(writer.Write(public)))
	require.NoError(t, writer.Close())
	saved := func(text []byte) []byte { return bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")) }

	inRepo, inRegistry := repositoryURL(repo.url), "oci://"+r.host+"/5g/amf"
	s.inspect(ref("amf", inRepo, verifiedBy(public)))
	s.inspect(ref(repo.url+"/amf-1.0.0.tgz", verifiedBy(saved(armored.Bytes()))))
	s.inspect(ref(inRegistry+":1.0.0", using(r.credentials()), verifiedBy(append(stranger, public...))))
	s.inspect(sent(archive, verifiedBy(public), withProvenance(saved(provenance))))

	unverified := func(c *kdumgrv1.Chart, parts ...string) {
		t.Helper()
		s.refused(errOf(s.tryInspect(c)), codes.FailedPrecondition, kdu.NotVerified, parts...)
	}
	forged := s.versioned("amf", "1.0.0")
	unverified(ref("amf", inRepo, verifiedBy(stranger)), "no good signature")
	unverified(ref(inRegistry+":2.0.0", using(r.credentials()), verifiedBy(public)), "without a provenance file")
	unverified(sent(archive, verifiedBy(public)), "chart.provenance")
	unverified(sent(forged, verifiedBy(public), withProvenance(provenance)), "not the one that was signed")
	unverified(sent(forged, verifiedBy(public), withProvenance(bytes.Replace(provenance, []byte(kdu.DigestOf(archive)), []byte(kdu.DigestOf(forged)), 1))), "no good signature")
	repo.list(indexEntry{"amf", "3.0.0", []string{repo.put("/amf-3.0.0.tgz", archive)}, ""})
	unverified(ref("amf", inRepo, verifiedBy(public)), ".prov", "404")
	repo.put("/amf-3.0.0.tgz.prov", provenance)
	unverified(ref("amf", inRepo, verifiedBy(public)), "signed as amf-1.0.0.tgz")
	s.refused(errOf(s.tryInspect(ref("amf", inRepo, verifiedBy([]byte("~/.gnupg/pubring.gpg"))))), codes.InvalidArgument, kdu.InvalidArgument, "chart.keyring")
}
