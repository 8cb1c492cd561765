package remote

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Spool reads a download to its end, and keeps it for the caller. It returns an error of the reader as it is.
type Spool func(context.Context, io.Reader) (*kdu.Blob, error)

// FetchRequest describes a file to download from a web server.
type FetchRequest struct {
	Address Address
	Limit   kdu.Limit[kdu.Bytes]
	// NotFound is the error's reason if the file does not exist.
	NotFound kdu.Reason
	// Compressed turns off HTTP decompression. Some servers send a .tgz with Content-Encoding: gzip, and
	// decompressing the file would change its digest.
	Compressed bool
	// Accept is the request's Accept header, if it needs one.
	Accept string
	// ETag is the ETag of the caller's cached copy, if there is one.
	ETag string
}

// File is a web server's response.
type File struct {
	Content *kdu.Blob
	ETag    string
	// NotModified is true if the caller's cached copy is current. Content is then nil.
	NotModified bool
}

// Fetch downloads a file.
func (c *Client) Fetch(ctx context.Context, fetch FetchRequest, spool Spool) (File, error) {
	var file File
	err := c.withRetry(ctx, fetch.Address, fetch.NotFound, func(ctx context.Context) (err error) {
		file, err = c.fetchOnce(ctx, fetch, spool)
		return err
	})
	return file, err
}

func (c *Client) fetchOnce(ctx context.Context, fetch FetchRequest, spool Spool) (File, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, fetch.Address.URL(), nil)
	if err != nil {
		return File{}, err
	}
	if fetch.Compressed {
		req.Header.Set("Accept-Encoding", "identity")
	}
	if fetch.Accept != "" {
		req.Header.Set("Accept", fetch.Accept)
	}
	if fetch.ETag != "" {
		req.Header.Set("If-None-Match", fetch.ETag)
	}
	resp, err := c.httpClient(fetch.Address).Do(req)
	if err != nil {
		return File{}, err
	}
	defer func() { _ = resp.Body.Close() }()
	tooLarge := fetch.Address.String() + " is larger than"
	switch {
	case resp.StatusCode == http.StatusNotModified && fetch.ETag != "":
		return File{ETag: fetch.ETag, NotModified: true}, nil
	case resp.StatusCode != http.StatusOK:
		return File{}, statusError{url: resp.Request.URL, code: resp.StatusCode}
	case resp.ContentLength > int64(fetch.Limit.Max):
		return File{}, fetch.Limit.Exceeded(tooLarge)
	}
	body := fetch.Limit.Reader(resp.Body, tooLarge)
	const sniffLength = 512
	head, err := io.ReadAll(io.LimitReader(body, sniffLength))
	if strings.HasPrefix(http.DetectContentType(head), "text/html") {
		return File{}, kdu.Errorf(fetch.NotFound,
			"%s is a web page, perhaps a login page, and not the file itself", maskedURL(resp.Request.URL))
	}
	if err != nil {
		return File{}, err
	}
	content, err := spool(ctx, io.MultiReader(bytes.NewReader(head), body))
	return File{Content: content, ETag: resp.Header.Get("ETag")}, err
}
