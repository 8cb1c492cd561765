package index

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

func TestIndexIsReadAsYAMLOrJSON(t *testing.T) {
	for _, text := range []string{
		"apiVersion: v1\nentries:\n  amf:\n  - {version: 1.10, urls: [a/amf.tgz], digest: abc, home: ignored}",
		`{"apiVersion": "v1", "entries": {"amf": [{"version": "1.10", "urls": ["a\/amf.tgz"], "digest": "abc", "icon": "\ud83d\udce1"}]}}`,
	} {
		entries, err := Parse.Run(worker.Env{}, kdu.BlobOf([]byte(text)))
		require.NoError(t, err)
		require.Equal(t, map[string][]Entry{"amf": {{Version: "1.10", URLs: []string{"a/amf.tgz"}, Digest: "abc"}}}, entries)
	}
}

func TestOtherContentIsRefusedWithoutQuotingIt(t *testing.T) {
	for _, text := range []string{"", "hunter2", "entries: {}", "apiVersion: v1\nentries: hunter2"} {
		_, err := Parse.Run(worker.Env{}, kdu.BlobOf([]byte(text)))
		require.True(t, kdu.Is(err, kdu.InvalidRepository), text)
		require.NotContains(t, err.Error(), "hunter2")
	}
}
