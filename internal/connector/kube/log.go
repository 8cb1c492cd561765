package kube

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// maxLogLine is where a line is cut.
const maxLogLine = 64 << 10

// LogQuery selects lines of one container's log.
type LogQuery struct {
	Namespace, Pod, Container string
	Follow, Previous          bool
	// Tail is how many of the last lines, or nil for all.
	Tail *int32
	// After leaves out the lines up to that time.
	After time.Time
}

// Log calls line with each line, until the log or ctx ends or line fails.
func (c *Client) Log(ctx context.Context, q LogQuery, line func(at time.Time, text string) error) error {
	var body io.ReadCloser
	// A node that does not answer is no fault of the cluster's that is worth outlasting.
	err := c.WithRetry(nil).call(ctx, http.MethodGet, func(ctx context.Context, s *session) (err error) {
		req := s.request(http.MethodGet, Ref{Resource: Pods, Namespace: q.Namespace, Name: q.Pod}).SubResource("log").
			Param("container", q.Container).Param("timestamps", "true").
			Param("follow", strconv.FormatBool(q.Follow)).Param("previous", strconv.FormatBool(q.Previous))
		if q.Tail != nil {
			req.Param("tailLines", strconv.Itoa(int(*q.Tail)))
		}
		if !q.After.IsZero() {
			req.Param("sinceTime", q.After.UTC().Format(time.RFC3339))
		}
		body, err = req.Stream(ctx)
		return err
	})
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	for reader, cut := bufio.NewReaderSize(body, maxLogLine), false; ; {
		raw, more, err := reader.ReadLine()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return c.classify(c.session.Load(), err)
		}
		rest := cut
		if cut = more; rest {
			continue
		}
		stamp, text, _ := strings.Cut(string(raw), " ")
		at, err := time.Parse(time.RFC3339Nano, stamp)
		if err != nil {
			// The kubelet's own remarks have no time.
			text = string(raw)
		} else if !at.After(q.After) {
			continue
		}
		if err := line(at, strings.ToValidUTF8(text, "\uFFFD")); err != nil {
			return err
		}
	}
}
