package webhook

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const maxClusterIDs = 1000

// Create stores a subscription to the events that are published from now on. For a repeated request, it returns the
// subscription that the first copy has created.
func (s *Service) Create(ctx context.Context, caller auth.Caller, req *kdumgrv1.CreateSubscriptionRequest) (*recordv1.Subscription, error) {
	record, err := s.parseRequest(caller, req)
	if err != nil {
		return nil, err
	}
	s.creating.Lock()
	defer s.creating.Unlock()
	own, err := s.store.AllSubscriptions(ctx, caller.Name)
	if err != nil {
		return nil, err
	}
	if earlier, err := findEarlierCopy(own, record); earlier != nil || err != nil {
		return earlier, err
	}
	if err := s.checkLimits(ctx, len(own)); err != nil {
		return nil, err
	}
	latest, err := s.log.Latest(ctx)
	if err != nil {
		return nil, err
	}
	record.Cursor, record.ReplicaId, record.Subscription.CreateTime = int64(latest), s.replicas.ID(), timestamppb.Now()

	defer s.changed.Send()
	err = s.store.CreateSubscription(ctx, record)
	if kdu.Is(err, kdu.NameInUse) {
		// Another replica may have stored a copy of this request since the first lookup.
		own, lookupErr := s.store.AllSubscriptions(ctx, caller.Name)
		if lookupErr != nil {
			return nil, lookupErr
		}
		if earlier, err := findEarlierCopy(own, record); earlier != nil || err != nil {
			return earlier, err
		}
	}
	return record, err
}

// parseRequest returns the part of a subscription's record that depends only on the request.
func (s *Service) parseRequest(caller auth.Caller, req *kdumgrv1.CreateSubscriptionRequest) (*recordv1.Subscription, error) {
	if err := checkName(req.GetName()); err != nil {
		return nil, err
	}
	if err := kdu.CheckRequestID(req.GetRequestId()); err != nil {
		return nil, err
	}
	address, err := parseURL(req.GetUrl(), s.egress)
	if err != nil {
		return nil, err
	}
	if _, err := kdu.ParseEventTypes(req.GetTypes()); err != nil {
		return nil, err
	}
	if _, err := parseSecret(req.GetSecret()); err != nil {
		return nil, err
	}
	clusters, err := parseClusterIDs(req.GetClusterIds())
	if err != nil {
		return nil, err
	}
	if err := caller.RequireRole(auth.Viewer, clusters...); err != nil {
		return nil, kdu.InField("cluster_ids", err)
	}
	return &recordv1.Subscription{
		Subscription: &kdumgrv1.Subscription{
			Name: req.GetName(), Url: publicURL(address), Caller: caller.Name, Signed: req.GetSecret() != "",
			// A pattern is stored as it is, so that it also matches the types that a later server adds.
			Types:      sortedSet(req.GetTypes()),
			ClusterIds: sortedSet(kdu.ConvertStrings[string](clusters)),
		},
		Url: req.GetUrl(), Secret: req.GetSecret(), Creator: caller.Identity(), RequestId: req.GetRequestId(),
	}, nil
}

func parseClusterIDs(texts []string) ([]kdu.ClusterID, error) {
	if len(texts) > maxClusterIDs {
		return nil, kdu.FieldErrorf(kdu.InvalidArgument, "cluster_ids", "has %d entries, and the limit is %d", len(texts), maxClusterIDs)
	}
	var ids []kdu.ClusterID
	for i, text := range texts {
		id, err := kdu.ParseClusterID(text)
		if err != nil {
			return nil, kdu.FieldErrorf(kdu.InvalidArgument, fmt.Sprintf("cluster_ids[%d]", i), "%s",
				strings.TrimPrefix(err.Error(), "cluster_id: "))
		}
		ids = append(ids, id)
	}
	return ids, nil
}

func sortedSet(texts []string) []string { return slices.Compact(slices.Sorted(slices.Values(texts))) }

// findEarlierCopy returns the one of a caller's subscriptions that has the request id of the requested subscription, or nil.
// It returns RequestIDReused if the two differ.
func findEarlierCopy(own []*recordv1.Subscription, requested *recordv1.Subscription) (*recordv1.Subscription, error) {
	id := requested.GetRequestId()
	at := slices.IndexFunc(own, func(record *recordv1.Subscription) bool { return id != "" && record.GetRequestId() == id })
	if at < 0 {
		return nil, nil
	}
	earlier := own[at]
	a, b := earlier.GetSubscription(), requested.GetSubscription()
	isSame := earlier.GetUrl() == requested.GetUrl() && earlier.GetSecret() == requested.GetSecret() && a.GetName() == b.GetName() &&
		slices.Equal(a.GetTypes(), b.GetTypes()) && slices.Equal(a.GetClusterIds(), b.GetClusterIds())
	if !isSame {
		return nil, kdu.FieldErrorf(kdu.RequestIDReused, "request_id",
			"%q was already used for a different request (subscription %q): choose a new id", id, a.GetName())
	}
	return earlier, nil
}

// checkLimits takes the number of subscriptions that the caller has.
func (s *Service) checkLimits(ctx context.Context, own int) error {
	if own >= s.limits.perCaller {
		return kdu.Errorf(kdu.LimitExceeded, "a caller may have at most %d subscriptions: delete one first", s.limits.perCaller)
	}
	all, err := s.store.SubscriptionReplicas(ctx)
	if err != nil {
		return err
	}
	if len(all) >= s.limits.total {
		return kdu.Errorf(kdu.LimitExceeded, "all callers together may have at most %d subscriptions: delete one first", s.limits.total)
	}
	return nil
}
