package charts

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
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/harness/registry"
)

func verifiedBy(keyring []byte) ChartOption {
	return func(c *kdumgrv1.Chart) { c.Verify, c.Keyring = true, keyring }
}

func TestVerifyChecksWhatHelmSigned(t *testing.T) {
	f := NewFixture(t).WithoutCluster()
	public, secret := NewPGPKey(f)
	stranger, _ := NewPGPKey(f)
	repo, r, dir := f.NewWebServer(nil), registry.New(f), t.TempDir()
	source := filepath.Dir(f.WriteFile("Chart.yaml", []byte("{apiVersion: v2, name: amf, version: 1.0.0}")))
	f.HelmOffline("package", source, "--destination", dir, "--sign", "--key", "vendor", "--keyring", f.WriteFile("secring.gpg", secret))
	f.HelmOffline("repo", "index", dir)
	served := map[string][]byte{}
	for _, name := range []string{"index.yaml", "amf-1.0.0.tgz", "amf-1.0.0.tgz.prov"} {
		content, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		served[name] = content
		repo.Put("/"+name, content)
	}
	archive, provenance := served["amf-1.0.0.tgz"], served["amf-1.0.0.tgz.prov"]
	withProvenance := func(text []byte) ChartOption { return func(c *kdumgrv1.Chart) { c.Provenance = text } }
	r.Push(filepath.Join(dir, "amf-1.0.0.tgz"))
	r.Publish("amf", "2.0.0")
	var armored bytes.Buffer
	writer, err := armor.Encode(&armored, openpgp.PublicKeyType, nil)
	require.NoError(t, err)
	require.NoError(t, ErrOf(writer.Write(public)))
	require.NoError(t, writer.Close())
	saved := func(text []byte) []byte { return bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")) }

	inRepo, inRegistry := RepositoryURL(repo.URL), "oci://"+r.Host+"/5g/amf"
	f.Inspect(Ref("amf", inRepo, verifiedBy(public)))
	f.Inspect(Ref(repo.URL+"/amf-1.0.0.tgz", verifiedBy(saved(armored.Bytes()))))
	f.Inspect(Ref(inRegistry+":1.0.0", Credentials(r.Credentials()), verifiedBy(append(stranger, public...))))
	f.Inspect(Archive(archive, verifiedBy(public), withProvenance(saved(provenance))))

	unverified := func(c *kdumgrv1.Chart, parts ...string) {
		t.Helper()
		f.RequireError(ErrOf(f.TryInspect(c)), codes.FailedPrecondition, kdu.NotVerified, parts...)
	}
	forged := f.UniqueChart("amf", "1.0.0")
	unverified(Ref("amf", inRepo, verifiedBy(stranger)), "no good signature")
	unverified(Ref(inRegistry+":2.0.0", Credentials(r.Credentials()), verifiedBy(public)), "without a provenance file")
	unverified(Archive(archive, verifiedBy(public)), "chart.provenance")
	unverified(Archive(forged, verifiedBy(public), withProvenance(provenance)), "not the one that was signed")
	unverified(Archive(forged, verifiedBy(public),
		withProvenance(bytes.Replace(provenance, []byte(kdu.DigestOf(archive)), []byte(kdu.DigestOf(forged)), 1))), "no good signature")
	repo.AddToIndex(IndexEntry{Name: "amf", Version: "3.0.0", URLs: []string{repo.Put("/amf-3.0.0.tgz", archive)}})
	unverified(Ref("amf", inRepo, verifiedBy(public)), ".prov", "404")
	repo.Put("/amf-3.0.0.tgz.prov", provenance)
	unverified(Ref("amf", inRepo, verifiedBy(public)), "signed as amf-1.0.0.tgz")
	f.RequireError(ErrOf(f.TryInspect(Ref("amf", inRepo, verifiedBy([]byte("~/.gnupg/pubring.gpg"))))),
		codes.InvalidArgument, kdu.InvalidArgument, "chart.keyring")
}
