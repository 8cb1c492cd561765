package storage

import (
	"bytes"
	"compress/gzip"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCachedPartsFormOneGzipMember(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	// The texts share substrings. A cached block that referred to the previous part would be wrong after any other part.
	var texts [][]byte
	for _, size := range []int{0, 1, 100, 40_000, 70_000, 1_500_000} {
		words := make([]byte, 0, size)
		for len(words) < size {
			words = append(words, []string{"kind: ", "Service\n", string(rune(random.IntN(256)))}[random.IntN(3)]...)
		}
		texts = append(texts, words)
	}
	for range 40 {
		parts := make([][]byte, 3)
		for i := range parts {
			parts[i] = texts[random.IntN(len(texts))]
		}
		zipped := bytes.NewReader(zip(parts))
		member, err := gzip.NewReader(zipped)
		require.NoError(t, err)
		member.Multistream(false)
		text, err := io.ReadAll(member)
		require.NoError(t, err)
		require.True(t, bytes.Equal(bytes.Join(parts, nil), text))
		require.Zero(t, zipped.Len())
	}
}
