package catalog

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func urlLayer(url string) *kdumgrv1.ValuesLayer {
	return &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_Url{Url: url}}
}

func TestURLLayerBecomesYAMLWithoutCredentials(t *testing.T) {
	f, server := newFixture(t), newChartServer(t, "hunter2")
	server.put("/utf16.yaml", []byte("\xff\xfea\x00:\x00 \x001\x00"))
	layer := urlLayer(server.url + "/utf16.yaml")
	layer.Credentials = &kdumgrv1.Credentials{Username: "ada", Password: "hunter2"}
	require.NoError(t, f.For("").ResolveValues(t.Context(), []*kdumgrv1.ValuesLayer{layer}))
	require.Equal(t, "a: 1", layer.GetYaml())
	require.Nil(t, layer.GetCredentials())
}

func TestBadURLLayerIsNamedAsTheCallerSentIt(t *testing.T) {
	f := newFixture(t)
	f.Limits.Values.Max = 100
	f.stable.put("/good", []byte("a: "+strings.Repeat("a", 60)))
	f.stable.put("/broken", []byte("a: hunter2: c"))
	f.stable.put("/latin1", []byte("a: caf\xe9"))
	for _, test := range []struct {
		path           string
		reason         kdu.Reason
		field, message string
	}{
		{"/absent", kdu.ValuesNotFound, "values[1].url", "404"},
		{"/broken", kdu.InvalidValues, "values[1].url", "values[1].url: line 1"},
		{"/latin1", kdu.InvalidValues, "values[1].url", "UTF-8"},
		{"/good", kdu.LimitExceeded, "values", "--max-values-size"},
	} {
		layers := []*kdumgrv1.ValuesLayer{urlLayer(f.stable.url + "/good"), urlLayer(f.stable.url + test.path)}
		err := f.For("").ResolveValues(t.Context(), layers)
		requireError(t, err, test.reason, test.field, test.message)
	}
}
