package harness

import (
	"bytes"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/stretchr/testify/require"
)

// NewPGPKey returns the keyrings of a new key, whose name is "vendor".
func NewPGPKey(f *Fixture) (public, secret []byte) {
	f.Helper()
	key, err := openpgp.NewEntity("vendor", "", "", nil)
	require.NoError(f, err)
	var publicRing, secretRing bytes.Buffer
	require.NoError(f, key.SerializePrivate(&secretRing, nil))
	require.NoError(f, key.Serialize(&publicRing))
	return publicRing.Bytes(), secretRing.Bytes()
}
