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

// maxLogLine is the length in bytes at which a line is truncated.
const maxLogLine = 64 << 10

// LogQuery selects lines of one container's log.
type LogQuery struct {
	Namespace, Pod, Container string
	Follow, Previous          bool
	// Tail is the number of lines to read from the end, or nil for all lines.
	Tail *int32
	// After, if set, selects only the lines that were written after it.
	After time.Time
}

// Log calls onLine with each line of a log, until the log ends, ctx ends or onLine fails.
func (c *Client) Log(ctx context.Context, q LogQuery, onLine func(at time.Time, text string) error) error {
	defer c.retryPolicy.beginRequest()()
	var body io.ReadCloser
	// An error here usually means that the pod's node is down. An operation should not retry that until its timeout.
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
	reader := bufio.NewReaderSize(body, maxLogLine)
	inLongLine := false
	for {
		raw, isPrefix, err := reader.ReadLine()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return c.classify(c.session.Load(), err)
		}
		isRemainder := inLongLine
		inLongLine = isPrefix
		if isRemainder {
			continue
		}
		stamp, text, _ := strings.Cut(string(raw), " ")
		at, err := time.Parse(time.RFC3339Nano, stamp)
		if err != nil {
			// The kubelet's own messages have no timestamp.
			text = string(raw)
		} else if !at.After(q.After) {
			continue
		}
		if err := onLine(at, strings.ToValidUTF8(text, "\uFFFD")); err != nil {
			return err
		}
	}
}
