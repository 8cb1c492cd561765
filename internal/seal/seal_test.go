package seal

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

func parse(t *testing.T, text string) Keys {
	t.Helper()
	keys, err := Parse([]byte(text))
	require.NoError(t, err)
	return keys
}

func TestSealedDataOpensOnlyUnmodifiedWithItsKeyAndLocation(t *testing.T) {
	first, second := NewKey(), NewKey()
	keys := parse(t, first)
	sealed := keys.Seal([]byte("secret"), "here")
	require.NotContains(t, string(sealed), "secret")
	require.NotEqual(t, sealed, keys.Seal([]byte("secret"), "here"))

	utf16File, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(first + "\r\n")
	require.NoError(t, err)
	for _, file := range []string{utf16File, "\uFEFF# new\r\n" + second + "\r\n\r\n " + first + " # old"} {
		plain, err := parse(t, file).Open(sealed, "here")
		require.NoError(t, err)
		require.Equal(t, "secret", string(plain))
	}

	refused := func(_ []byte, err error) { require.True(t, kdu.Is(err, kdu.WrongKey), err) }
	refused(keys.Open(sealed, "there"))
	refused(parse(t, second).Open(sealed, "here"))
	refused(Keys{}.Open(sealed, "here"))
	for i := len(magic); i < len(sealed); i++ {
		changed := slices.Clone(sealed)
		changed[i]++
		refused(keys.Open(changed, "here"))
	}
}

func TestInvalidKeyFileIsRefusedWithoutQuotingIt(t *testing.T) {
	for text, why := range map[string]string{"# none\n": "no key", NewKey() + "\nhunter2": "line 2", "aHVudGVyMg==": "line 1"} {
		_, err := Parse([]byte(text))
		require.ErrorContains(t, err, why)
		require.NotContains(t, err.Error(), "hunter2")
	}
}
