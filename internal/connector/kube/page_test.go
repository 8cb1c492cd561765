package kube

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func writePage(w http.ResponseWriter, name, next string) {
	_, _ = fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "List", "metadata": {"continue": %q}, "items": [{"metadata": {"name": %q}}]}`,
		next, name)
}

func TestPagesGoOnAfterTheirVersionHasExpired(t *testing.T) {
	client, log := newTestClient(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Query().Get("continue") {
		case "":
			writePage(w, "first", "old")
		case "old":
			expired := apierrors.NewResourceExpired("too old")
			expired.ErrStatus.Continue = "current"
			writeStatus(w, expired)
		default:
			writePage(w, "second", "")
		}
	})
	var names []string
	require.NoError(t, client.EachMetadataPage(t.Context(), Query{Resource: Secrets}, func(page List) error {
		names = append(names, page.Objects[0].GetName())
		return nil
	}))
	require.Equal(t, []string{"first", "second"}, names)
	require.Equal(t, []string{
		"/api/v1/secrets?limit=500", "/api/v1/secrets?continue=old&limit=500", "/api/v1/secrets?continue=current&limit=500",
	}, log.take())
}

func TestEndlessPagesAreTooLarge(t *testing.T) {
	client, log := newTestClient(t, func(w http.ResponseWriter, _ *http.Request) { writePage(w, "same", "more") })
	require.ErrorIs(t, client.EachMetadataPage(t.Context(), Query{Resource: Secrets}, func(List) error { return nil }), ErrTooLarge)
	require.Len(t, log.take(), maxMetadataPages)
}
