package cli

import (
	"cmp"
	"maps"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// logPosition is how far a command has read each container's log, so that a new stream can go on from there.
type logPosition struct {
	first *kdumgrv1.GetLogsRequest
	// current is the request of the open stream, and started is when the first stream was opened.
	current *kdumgrv1.GetLogsRequest
	started *timestamppb.Timestamp
	// lastLine and unavailable have the keys of resume_after. unavailable is the latest reason since a container's last line.
	lastLine    map[string]*timestamppb.Timestamp
	unavailable map[string]string
}

func newLogPosition(req *kdumgrv1.GetLogsRequest) *logPosition {
	return &logPosition{first: req, started: timestamppb.Now(), lastLine: map[string]*timestamppb.Timestamp{}, unavailable: map[string]string{}}
}

// nextRequest returns the request for the lines that have not been read yet.
func (p *logPosition) nextRequest() *kdumgrv1.GetLogsRequest {
	req := proto.CloneOf(p.first)
	req.ResumeAfter = maps.Clone(p.lastLine)
	if p.current != nil && req.Tail != nil && req.GetTail() == 0 {
		// The same tail would skip what a container that has been silent so far wrote between the two streams.
		req.Tail, req.AfterTime = nil, p.started
	}
	p.current = req
	return req
}

// advance notes a response, and reports whether it is new. An older server does not know resume_after, and repeats lines.
func (p *logPosition) advance(resp *kdumgrv1.GetLogsResponse) bool {
	container := resp.GetNamespace() + "/" + resp.GetPod() + "/" + resp.GetContainer()
	if why := resp.GetUnavailable(); why != "" {
		isNew := p.unavailable[container] != why
		p.unavailable[container] = why
		return isNew
	}
	if resp.GetTime() == nil {
		return true
	}
	// Comparing with lastLine would drop a line that has the same time as the line before.
	start := cmp.Or(p.current.GetResumeAfter()[container], p.current.GetAfterTime())
	if start != nil && !resp.GetTime().AsTime().After(start.AsTime()) {
		return false
	}
	p.lastLine[container] = resp.GetTime()
	delete(p.unavailable, container)
	return true
}
