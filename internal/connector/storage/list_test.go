package storage

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// pageOf returns a page with a Secret of one byte for each letter, which is the name of the Secret's release.
func pageOf(letters string) kube.List {
	page := kube.List{Size: kdu.Bytes(len(letters))}
	for _, letter := range letters {
		secret := &kube.Object{}
		secret.SetNamespace("5g")
		secret.SetLabels(map[string]string{"name": string(letter)})
		page.Objects = append(page.Objects, secret)
	}
	return page
}

func TestReleasesThatDoNotFitAreLeftForTheNextListing(t *testing.T) {
	var listings []map[string]int
	for after := "5g/a"; after != ""; {
		kept := &lowestReleases{after: after, maxBytes: 4, releases: map[string]listedSecrets{}}
		for _, page := range []string{"eda", "cbb", "", "edc", "bf"} {
			require.NoError(t, kept.add(pageOf(page)))
		}
		revisions := map[string]int{}
		for key, release := range kept.releases {
			revisions[key] = len(release.objects)
		}
		listings, after = append(listings, revisions), kept.last
	}
	require.Equal(t, []map[string]int{{"5g/b": 3}, {"5g/c": 2, "5g/d": 2}, {"5g/e": 2, "5g/f": 1}}, listings)
}

func TestOneReleaseThatDoesNotFitIsTooLarge(t *testing.T) {
	kept := &lowestReleases{maxBytes: 2, releases: map[string]listedSecrets{}}
	require.ErrorIs(t, kept.add(pageOf("aaab")), kube.ErrTooLarge)
}
