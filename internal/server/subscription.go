package server

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/auth"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/webhook"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s eventService) CreateSubscription(ctx context.Context, req *kdumgrv1.CreateSubscriptionRequest,
) (*kdumgrv1.CreateSubscriptionResponse, error) {
	record, err := s.webhooks.Create(ctx, auth.CallerOf(ctx), req)
	if err != nil {
		return nil, err
	}
	described, err := s.webhooks.Describe(ctx, record)
	if err != nil {
		return nil, err
	}
	return &kdumgrv1.CreateSubscriptionResponse{Subscription: described[0]}, nil
}

func (s eventService) ListSubscriptions(ctx context.Context, req *kdumgrv1.ListSubscriptionsRequest,
) (*kdumgrv1.ListSubscriptionsResponse, error) {
	records, next, err := list[string, *recordv1.Subscription, *recordv1.Subscription]{
		find: s.store.Subscriptions,
		item: identity[*recordv1.Subscription],
		key:  func(record *recordv1.Subscription) string { return record.GetSubscription().GetName() },
	}.page(ctx, req, webhook.Owner(auth.CallerOf(ctx)))
	if err != nil {
		return nil, err
	}
	described, err := s.webhooks.Describe(ctx, records...)
	return &kdumgrv1.ListSubscriptionsResponse{Subscriptions: described, NextPageToken: next}, err
}

func (s eventService) DeleteSubscription(ctx context.Context, req *kdumgrv1.DeleteSubscriptionRequest,
) (*kdumgrv1.DeleteSubscriptionResponse, error) {
	return &kdumgrv1.DeleteSubscriptionResponse{}, s.webhooks.Delete(ctx, auth.CallerOf(ctx), req.GetName())
}
