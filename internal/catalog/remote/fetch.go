package remote

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Want describes a file on a web server.
type Want struct {
	Address Address
	Limit   kdu.Limit[kdu.Bytes]
	// Absent is the reason for a file that is not there.
	Absent kdu.Reason
	// Packed files come as they are: some servers declare a .tgz as an encoding, to be undone.
	Packed bool
	// ETag is that of a copy which the caller has.
	ETag string
}

// File is what a web server sent.
type File struct {
	Content []byte
	ETag    string
	// Unchanged is whether the caller's copy is current, and Content is empty for that reason.
	Unchanged bool
}

// Fetch gets a file.
func (c *Client) Fetch(ctx context.Context, want Want) (file File, err error) {
	err = c.try(ctx, want.Address, want.Absent, func(ctx context.Context) error {
		file, err = c.get(ctx, want)
		return err
	})
	return file, err
}

func (c *Client) get(ctx context.Context, want Want) (File, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, want.Address.URL(), nil)
	if err != nil {
		return File{}, err
	}
	if want.Packed {
		req.Header.Set("Accept-Encoding", "identity")
	}
	if want.ETag != "" {
		req.Header.Set("If-None-Match", want.ETag)
	}
	resp, err := c.http(want.Address).Do(req)
	if err != nil {
		return File{}, err
	}
	defer func() { _ = resp.Body.Close() }()
	tooLarge := want.Limit.Exceeded(want.Address.String() + " is larger than")
	switch {
	case resp.StatusCode == http.StatusNotModified && want.ETag != "":
		return File{ETag: want.ETag, Unchanged: true}, nil
	case resp.StatusCode != http.StatusOK:
		return File{}, statusError{resp.Request.URL, resp.StatusCode}
	case resp.ContentLength > int64(want.Limit.Max):
		return File{}, tooLarge
	}
	content := bytes.NewBuffer(make([]byte, 0, max(resp.ContentLength, 0)+bytes.MinRead))
	size, err := content.ReadFrom(io.LimitReader(resp.Body, int64(want.Limit.Max)+1))
	if size > int64(want.Limit.Max) {
		return File{}, tooLarge
	}
	if strings.HasPrefix(http.DetectContentType(content.Bytes()), "text/html") {
		return File{}, kdu.Errorf(want.Absent, "%s is a web page, perhaps one to log in, and not the file itself", shown(resp.Request.URL))
	}
	return File{Content: content.Bytes(), ETag: resp.Header.Get("ETag")}, err
}

// Offer is a chart that a remote place has.
type Offer struct {
	// Address is where it is.
	Address Address
	// Digest is what its archive should have, if the place says.
	Digest kdu.Digest
	// FileName is what its provenance calls it, if that is known.
	FileName            string
	Archive, Provenance func(context.Context) ([]byte, error)
}

// OfferAt returns the chart whose archive has the URL, without asking for it yet.
func (c *Client) OfferAt(address Address) Offer {
	fetch := func(want Want) func(context.Context) ([]byte, error) {
		return func(ctx context.Context) ([]byte, error) {
			file, err := c.Fetch(ctx, want)
			return file.Content, err
		}
	}
	return Offer{
		Address:    address,
		Archive:    fetch(Want{Address: address, Limit: c.limits.Archive, Absent: kdu.ChartNotFound, Packed: true}),
		Provenance: fetch(Want{Address: address.WithSuffix(".prov"), Limit: c.limits.File, Absent: kdu.NotVerified}),
	}
}
