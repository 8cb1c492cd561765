package store

import (
	"context"
	"strconv"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// SubscriptionID tells a subscription from an earlier or a later one with the same name.
type SubscriptionID struct{ Name, UID string }

// SubscriptionIDOf returns the id of a subscription's record.
func SubscriptionIDOf(rec *recordv1.Subscription) SubscriptionID {
	created := rec.GetSubscription().GetCreateTime().AsTime()
	return SubscriptionID{Name: rec.GetSubscription().GetName(), UID: strconv.FormatInt(created.UnixNano(), 10)}
}

func (s *Store) encodeSubscription(rec *recordv1.Subscription) (*document, error) {
	id := SubscriptionIDOf(rec)
	return s.encode(id.Name, callerTags(rec.GetSubscription().GetCaller()).text("uid", id.UID).text("server", rec.GetReplicaId()), rec)
}

func callerTags(caller string) tags { return tags{}.text("caller", caller) }

func errNoSubscription(name string) error {
	return kdu.Errorf(kdu.SubscriptionNotFound, "there is no subscription %q", name)
}

// CreateSubscription stores a new subscription, or returns NameInUse.
func (s *Store) CreateSubscription(ctx context.Context, rec *recordv1.Subscription) error {
	name := rec.GetSubscription().GetName()
	return s.update(ctx, subscriptions, name, func(stored document) (*document, error) {
		if stored.exists() {
			return nil, kdu.FieldErrorf(kdu.NameInUse, "name", "a subscription %q exists already: delete it, or choose another name", name)
		}
		return s.encodeSubscription(rec)
	})
}

// UpdateSubscription calls mutate with a subscription's record, stores the record if mutate reports a change, and returns the
// record. If another write comes first, mutate is called again. It returns SubscriptionNotFound if the subscription has been
// deleted, even if another has its name now.
func (s *Store) UpdateSubscription(ctx context.Context, id SubscriptionID, mutate func(*recordv1.Subscription) (changed bool),
) (rec *recordv1.Subscription, _ error) {
	err := s.update(ctx, subscriptions, id.Name, func(stored document) (_ *document, err error) {
		if !stored.exists() || tags(stored.Tags).value("uid") != id.UID {
			return nil, errNoSubscription(id.Name)
		}
		rec, err = decode[recordv1.Subscription](s, stored)
		if err != nil || !mutate(rec) {
			return nil, err
		}
		return s.encodeSubscription(rec)
	})
	return rec, err
}

// DeleteSubscription deletes a subscription of a caller, or of anybody if caller is empty. Another caller's subscription gets
// the same SubscriptionNotFound as one that does not exist.
func (s *Store) DeleteSubscription(ctx context.Context, name, caller string) error {
	return s.update(ctx, subscriptions, name, func(stored document) (*document, error) {
		if !stored.exists() || caller != "" && tags(stored.Tags).value("caller") != caller {
			return nil, errNoSubscription(name)
		}
		return tombstone(name), nil
	})
}

// Subscriptions lists the subscriptions of a caller, or of everybody if caller is empty. Page.After is a name.
func (s *Store) Subscriptions(ctx context.Context, caller string, page Page) ([]*recordv1.Subscription, error) {
	return find[recordv1.Subscription](ctx, s, subscriptions, query{Page: page, Tags: callerTags(caller)})
}

// AllSubscriptions is Subscriptions without pages.
func (s *Store) AllSubscriptions(ctx context.Context, caller string) ([]*recordv1.Subscription, error) {
	return findAll[recordv1.Subscription](ctx, s, subscriptions, query{Tags: callerTags(caller)})
}

// SubscriptionReplicas returns, for each subscription, the id of the replica that delivers its events. It decodes no record,
// so it is cheap enough to poll.
func (s *Store) SubscriptionReplicas(ctx context.Context) (map[SubscriptionID]string, error) {
	replicaIDs := map[SubscriptionID]string{}
	for doc, err := range s.allDocuments(ctx, subscriptions, query{TagsOnly: true}) {
		if err != nil {
			return nil, err
		}
		tag := tags(doc.Tags).value
		replicaIDs[SubscriptionID{Name: doc.Key, UID: tag("uid")}] = tag("server")
	}
	return replicaIDs, nil
}
