package webhook

import (
	"cmp"
	"context"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// blockSize is how many events are read at a time.
	blockSize = 250
	// tallyBytes is roughly what a tally takes in the cache.
	tallyBytes = 2 * kdu.KiB
)

// tally is how many of the events after from, and up to until, wait for a subscription.
// It holds under one version of the policy, and until its oldest event expires.
type tally struct {
	from, until store.Cursor
	policy      *auth.Policy
	waiting     int
	// oldest is the first event that waits, or nil.
	oldest *recordv1.Event
}

// Describe returns the subscriptions as the API shows them, with their backlogs. A call counts on from where the last has
// stopped, so a very long backlog is too low at first.
func (s *Service) Describe(ctx context.Context, records ...*recordv1.Subscription) ([]*kdumgrv1.Subscription, error) {
	latest, err := s.store.LatestCursor(ctx)
	if err != nil {
		return nil, err
	}
	tallies := map[*recordv1.Subscription]tally{}
	for _, record := range records {
		tallies[record] = s.lastTally(record)
	}
	// The shortest counts come first, so that a long one does not use up their blocks.
	byWorkLeft := func(a, b *recordv1.Subscription) int { return cmp.Compare(tallies[b].until, tallies[a].until) }
	blocks := eventBlocks{store: s.store, limit: s.limits.blocks, read: map[store.Cursor][]*recordv1.Event{}}
	for _, record := range slices.SortedFunc(slices.Values(records), byWorkLeft) {
		tallies[record], err = s.countOn(ctx, record, tallies[record], blocks, latest)
		if err != nil {
			return nil, err
		}
		s.tallies.Put(store.SubscriptionIDOf(record), tallies[record], tallyBytes)
	}

	described := make([]*kdumgrv1.Subscription, len(records))
	for i, record := range records {
		described[i] = proto.CloneOf(record.GetSubscription())
		described[i].Backlog = int32(min(tallies[record].waiting, math.MaxInt32))
	}
	return described, nil
}

// Backlog returns the sum of all subscriptions' backlogs, and the number of subscriptions whose last attempt has failed.
// Every replica gives the same figures.
func (s *Service) Backlog(ctx context.Context) (waiting, failing int, _ error) {
	records, err := s.store.AllSubscriptions(ctx, "")
	if err != nil || len(records) == 0 {
		return 0, 0, err
	}
	described, err := s.Describe(ctx, records...)
	for _, subscription := range described {
		waiting += int(subscription.GetBacklog())
		if subscription.GetLastError() != "" {
			failing++
		}
	}
	return waiting, failing, err
}

// lastTally returns an empty tally unless the last one still holds.
func (s *Service) lastTally(record *recordv1.Subscription) tally {
	cursor := store.Cursor(record.GetCursor())
	empty := tally{from: cursor, until: cursor}
	if s.directory.Policy != nil {
		empty.policy = s.directory.Policy.Current()
	}
	last, found := s.tallies.Get(store.SubscriptionIDOf(record))
	if !found || last.from != empty.from || last.policy != empty.policy || last.oldest != nil && s.log.HasExpired(last.oldest) {
		return empty
	}
	return last
}

// countOn extends a tally up to latest, or until no more blocks may be read.
func (s *Service) countOn(ctx context.Context, record *recordv1.Subscription, count tally, blocks eventBlocks, latest store.Cursor,
) (tally, error) {
	creator := s.directory.Caller(record.GetCreator())
	for count.until < latest {
		block, err := blocks.after(ctx, count.until)
		if err != nil || len(block) == 0 {
			return count, err
		}
		for _, event := range block {
			if s.isDue(event, record, creator) {
				count.waiting, count.oldest = count.waiting+1, cmp.Or(count.oldest, event)
			}
		}
		count.until = store.CursorOf(block[len(block)-1])
	}
	return count, nil
}

// eventBlocks has the events that one call has read. Blocks begin at multiples of blockSize, so that subscriptions with
// different cursors share them.
type eventBlocks struct {
	store *store.Store
	limit int
	read  map[store.Cursor][]*recordv1.Event
}

// after returns some of the events that follow a cursor. It returns none if that would exceed the limit.
func (b eventBlocks) after(ctx context.Context, cursor store.Cursor) (_ []*recordv1.Event, err error) {
	start := cursor - cursor%blockSize
	block, found := b.read[start]
	if !found && len(b.read) < b.limit {
		if block, err = b.store.EventsAfter(ctx, start, blockSize); err != nil {
			return nil, err
		}
		b.read[start] = block
	}
	for len(block) > 0 && store.CursorOf(block[0]) <= cursor {
		block = block[1:]
	}
	return block, nil
}
