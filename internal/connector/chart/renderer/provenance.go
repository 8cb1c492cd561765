package renderer

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/connector/chart/provenance"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// VerifyProvenance refuses an archive unless a key in the keyring has signed it under fileName. If fileName
// is empty, any name will do. It calls getProvenance for the provenance file only if the keyring is valid.
func (r Renderer) VerifyProvenance(ctx context.Context, packed *kdu.Blob, fileName string, keyring []byte,
	getProvenance func(context.Context) ([]byte, error),
) error {
	if _, err := provenance.CheckKeyring.Do(ctx, r.pool.workers, r.call("reading the keyring"), keyring); err != nil {
		return err
	}
	file, err := getProvenance(ctx)
	if err != nil {
		return err
	}
	req := provenance.Request{Archive: packed, Provenance: file, Keyring: keyring, FileName: fileName}
	_, err = provenance.Verify.Do(ctx, r.pool.workers, r.call("verifying the chart"), req)
	return err
}
