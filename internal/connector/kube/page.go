package kube

import (
	"context"
	"errors"
	"io"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

const (
	// pageSize and metadataPageSize are how many objects are asked for at a time.
	pageSize         = 100
	metadataPageSize = 500
	// maxMetadataPageBytes is about a hundred times the usual size of a page.
	maxMetadataPageBytes = 32 * kdu.MiB
	// maxMetadataPages ends the list of a faulty server that always offers another page.
	maxMetadataPages = 1000
)

// ListInPages is like List, but reads a page at a time, and returns ErrTooLarge as soon as it has read more than maxBytes.
// It tells onRead of the bytes as they arrive, and stops if onRead fails.
func (c *Client) ListInPages(ctx context.Context, q Query, maxBytes kdu.Bytes, onRead func(kdu.Bytes) error) (List, error) {
	var items []Object
	var size kdu.Bytes
	for q.maxItems = pageSize; size < maxBytes; {
		q.maxBytes = maxBytes - size
		page, err := c.listPage(ctx, q, "application/json", meter(onRead))
		if err != nil {
			return List{}, err
		}
		items, size = append(items, page.Raw.Items...), size+page.Size
		if q.continueToken = page.Raw.GetContinue(); q.continueToken == "" {
			page.Raw.Items = items
			return newList(page.Raw, size), nil
		}
	}
	return List{}, ErrTooLarge
}

// meter is a writer that only reports how much it is given.
type meter func(kdu.Bytes) error

func (m meter) Write(data []byte) (int, error) { return len(data), m(kdu.Bytes(len(data))) }

// EachMetadataPage is like ListMetadata, but passes a page at a time to visit, and stops if visit fails. It returns ErrTooLarge if
// a page is too large, or if there are too many.
func (c *Client) EachMetadataPage(ctx context.Context, q Query, visit func(List) error) error {
	q.maxItems, q.maxBytes = metadataPageSize, maxMetadataPageBytes
	for range maxMetadataPages {
		page, err := c.listPage(ctx, q, acceptMetadataList, io.Discard)
		if err != nil {
			return err
		}
		if err := visit(page); err != nil {
			return err
		}
		if q.continueToken = page.Raw.GetContinue(); q.continueToken == "" {
			return nil
		}
	}
	return ErrTooLarge
}

// listPage is list for a query that may continue another. If etcd no longer has the version of the earlier pages, the API server
// offers to continue at the current version, and listPage accepts: starting again would take as long as before.
func (c *Client) listPage(ctx context.Context, q Query, accept string, observer io.Writer) (List, error) {
	page, err := c.list(ctx, q, accept, observer)
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsResourceExpired(status) && status.ErrStatus.Continue != "" {
		q.continueToken = status.ErrStatus.Continue
		return c.list(ctx, q, accept, observer)
	}
	return page, err
}
