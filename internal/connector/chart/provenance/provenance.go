// Package provenance verifies a chart's signature with Helm's own code. Its tasks run in a worker process.
//
// It uses Helm 4's package, which verifies bytes. Helm 3's needs files on disk, and the server's container
// has no writable directory for them. Both versions of Helm write the same provenance files.
package provenance

import (
	"bytes"
	"context"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	"helm.sh/helm/v4/pkg/provenance"

	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// CheckKeyring refuses a keyring that holds no key. Its boolean result means nothing.
var CheckKeyring = worker.Task[[]byte, bool]{Name: "check keyring", Run: func(_ worker.Env, keyring []byte) (bool, error) {
	_, err := readKeyring(keyring)
	return false, err
}}

// Request is the input of Verify.
type Request struct {
	Archive             *kdu.Blob
	Provenance, Keyring []byte
	// FileName is the name under which the archive must have been signed. If it is empty, any name will do.
	FileName string
}

// Blob returns the archive, for the worker to stream.
func (r Request) Blob() *kdu.Blob { return r.Archive }

// Verify refuses an archive unless a key in the keyring has signed its digest. Its boolean result means nothing.
var Verify = worker.Task[Request, bool]{Name: "verify provenance", Run: func(_ worker.Env, req Request) (bool, error) {
	return false, verify(req)
}}

func verify(req Request) error {
	keys, err := readKeyring(req.Keyring)
	if err != nil {
		return err
	}
	message, _ := clearsign.Decode(req.Provenance)
	if message == nil {
		return kdu.Errorf(kdu.NotVerified, "the provenance file holds no signed message")
	}
	// Helm looks up the digest by file name, and an archive that was sent as bytes has no name. The message is
	// not verified yet, so it only supplies that name and the wording of an error. Helm alone accepts the archive.
	var sums provenance.SumCollection
	parseErr := provenance.ParseMessageBlock(message.Plaintext, nil, &sums)
	digest := req.Archive.Digest
	signedName, hasDigest := fileWithDigest(sums, digest)
	fileName := req.FileName
	if fileName == "" {
		fileName = signedName
	}

	archive, err := req.Archive.ReadAll(context.Background())
	if err != nil {
		return err
	}
	signatory := provenance.Signatory{KeyRing: keys}
	verification, err := signatory.Verify(archive, req.Provenance, fileName)
	switch {
	case err == nil:
		return nil
	case verification == nil || verification.SignedBy == nil:
		return kdu.Errorf(kdu.NotVerified, "the provenance file has no good signature by a key in the keyring: %v", err)
	case parseErr != nil:
		return kdu.Errorf(kdu.NotVerified, "the provenance file lists no digests: %v", parseErr)
	case hasDigest:
		return kdu.Errorf(kdu.NotVerified, "the archive is offered as %s, but was signed as %s", fileName, signedName)
	}
	return kdu.Errorf(kdu.NotVerified, "the archive has the digest %s, which is not the one that was signed", digest)
}

func fileWithDigest(sums provenance.SumCollection, digest kdu.Digest) (name string, found bool) {
	for name, sum := range sums.Files {
		if kdu.Digest(sum) == digest {
			return name, true
		}
	}
	return "", false
}

// readKeyring reads the output of `gpg --export`, with or without --armor. Helm reads a keyring only from a file.
func readKeyring(keyring []byte) (openpgp.EntityList, error) {
	read := openpgp.ReadKeyRing
	if bytes.Contains(keyring, []byte("-----BEGIN PGP")) {
		read = openpgp.ReadArmoredKeyRing
	}
	keys, err := read(bytes.NewReader(bytes.TrimPrefix(keyring, []byte("\uFEFF"))))
	if err != nil || len(keys) == 0 {
		return nil, kdu.FieldErrorf(kdu.InvalidArgument, "chart.keyring", "holds no public key: send what `gpg --export` writes")
	}
	return keys, nil
}
