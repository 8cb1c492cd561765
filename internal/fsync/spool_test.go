package fsync

import (
	"bytes"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

func TestCallThatGetsNoTemporaryFileIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := OpenDir(t.TempDir())
		require.NoError(t, err)
		defer func() { require.NoError(t, s.Close()) }()
		require.True(t, s.spooled.TryAcquire(maxSpooled))

		content := bytes.NewReader(make([]byte, maxInMemory))
		_, _, err = s.SpoolToFile(t.Context(), content)
		require.True(t, kdu.Is(err, kdu.MemoryFull), err)
		require.EqualValues(t, maxInMemory, content.Len(), "a call that waits has read nothing")
		_, _, err = s.Spool(t.Context(), content)
		require.True(t, kdu.Is(err, kdu.MemoryFull), err)
	})
}
