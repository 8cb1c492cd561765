package status

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/mask"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// logSender is one call of Logs.
type logSender struct {
	client *kube.Client
	req    *kdumgrv1.GetLogsRequest
	// masker is replaced when a followed release gets a new revision.
	masker atomic.Pointer[mask.Masker]

	// mu lets one container send at a time. A slow caller therefore slows only its own streams.
	mu   sync.Mutex
	send func(*kdumgrv1.GetLogsResponse) error
}

// Logs sends the logs of a release's containers, one container after another. With follow, it sends
// lines as they are written, until the release is gone.
func Logs(ctx context.Context, c release.Cluster, target kdu.Target, req *kdumgrv1.GetLogsRequest,
	send func(*kdumgrv1.GetLogsResponse) error,
) error {
	s, err := c.Load(ctx, target, nil)
	if err != nil {
		return err
	}
	if !s.Exists() {
		return s.ErrNotFound()
	}
	live, err := getLiveState(ctx, s, s.Client.NewBatch(), true)
	if err != nil {
		return err
	}
	all, err := releaseContainers(ctx, live)
	if err != nil {
		return err
	}
	selected := selectContainers(all, req)
	if len(selected) == 0 && (req.GetPod() != "" || req.GetContainer() != "") {
		var names []string
		for _, c := range all {
			names = append(names, c.pod.Name+"/"+c.name)
		}
		return kdu.Errorf(kdu.ContainerNotFound, "%s has no such pod or container, only: %s", target, kdu.Enumerate(names, ", "))
	}

	sender := &logSender{client: c.Client, req: req, send: send}
	sender.masker.Store(&s.Masker)
	if req.GetFollow() && !req.GetPrevious() {
		return sender.follow(ctx, c, target, selected)
	}
	for _, c := range selected {
		if err := sender.sendLog(ctx, c); err != nil {
			return err
		}
	}
	return nil
}

// selectContainers returns the containers that match the request's pod and container, where it has them.
func selectContainers(all []container, req *kdumgrv1.GetLogsRequest) []container {
	return slices.DeleteFunc(slices.Clone(all), func(c container) bool {
		return req.GetPod() != "" && req.GetPod() != c.pod.Name || req.GetContainer() != "" && req.GetContainer() != c.name
	})
}

// sendLog sends what a container has logged so far, or why that is unavailable.
func (l *logSender) sendLog(ctx context.Context, c container) error {
	if why := c.whyNoLog(l.req.GetPrevious()); why != "" {
		return l.sendResponse(c, &kdumgrv1.GetLogsResponse{Unavailable: why})
	}
	query := l.firstQuery(c, l.req.Tail)
	query.Previous = l.req.GetPrevious()
	unavailable, err := l.stream(ctx, c, &query)
	if err != nil || unavailable == nil {
		return err
	}
	return l.sendResponse(c, &kdumgrv1.GetLogsResponse{Unavailable: unavailable.Error()})
}

// firstQuery returns the query that starts a container's log where the request says.
func (l *logSender) firstQuery(c container, tail *int32) kube.LogQuery {
	query := c.logQuery()
	if last, resumed := l.req.GetResumeAfter()[c.pod.Namespace+"/"+c.pod.Name+"/"+c.name]; resumed {
		query.After = last.AsTime()
		return query
	}
	query.Tail = tail
	if l.req.GetAfterTime() != nil {
		query.After = l.req.GetAfterTime().AsTime()
	}
	return query
}

// stream sends a query's lines, and advances query.After to the time of the last. unavailable is an
// error that concerns only this container; err ends the whole call.
func (l *logSender) stream(ctx context.Context, c container, query *kube.LogQuery) (unavailable, err error) {
	var sendErr error
	readErr := l.client.Log(ctx, *query, func(at time.Time, line string) error {
		query.After = cmp.Or(at, query.After)
		sendErr = l.sendResponse(c, &kdumgrv1.GetLogsResponse{Time: kube.Timestamp(at), Line: line})
		return sendErr
	})
	switch {
	case kdu.Is(readErr, kdu.ClusterForbidden), kdu.Is(readErr, kdu.CredentialsRejected):
		return nil, readErr
	case sendErr != nil:
		return nil, sendErr
	}
	return readErr, ctx.Err()
}

func (l *logSender) sendResponse(c container, resp *kdumgrv1.GetLogsResponse) error {
	resp.Namespace, resp.Pod, resp.Container = c.pod.Namespace, c.pod.Name, c.name
	if !l.req.GetRevealSecrets() {
		resp.Line = l.masker.Load().Text(resp.GetLine())
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.send(resp)
}
