package console

import (
	"errors"
	"io"
	"slices"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// What one page shows of all the containers' logs together.
const (
	maxLogLines = 3000
	maxLogBytes = 1 << 20
)

type logsView struct {
	Lines     []*kdumgrv1.GetLogsResponse
	Truncated bool
}

func readLogs(r *request, view *instanceView) error {
	f, target := r.form(), r.target()
	view.Filters = f
	req := &kdumgrv1.GetLogsRequest{
		ClusterId: target.GetClusterId(), Namespace: target.GetNamespace(), Name: target.GetName(),
		Pod:       f.text("pod", "Pod", "all"),
		Container: f.text("container", "Container", "all"),
		Previous:  f.choice("run", "Run", option{"", "current"}, option{"previous", "before the last restart"}) != "",
		Tail:      new(f.number("tail", f.choice("tail", "Lines of each", option{"100", "100"}, option{"20", "20"}, option{"1000", "1,000"}))),
	}
	if f.err != nil {
		return f.err
	}
	// askCluster's cancel ends the stream.
	stream, err := r.API.GetLogs(r.Context(), req)
	if err != nil {
		return err
	}
	logs := &logsView{}
	for size := 0; !logs.Truncated; {
		line, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		size += len(line.GetLine())
		if logs.Truncated = size > maxLogBytes || len(logs.Lines) == maxLogLines; !logs.Truncated {
			logs.Lines = append(logs.Lines, line)
		}
	}
	slices.SortStableFunc(logs.Lines, func(a, b *kdumgrv1.GetLogsResponse) int { return a.GetTime().AsTime().Compare(b.GetTime().AsTime()) })
	view.Logs = logs
	return nil
}
