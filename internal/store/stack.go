package store

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// StackFilter selects stacks by the fields that are set.
type StackFilter struct {
	Cluster kdu.ClusterID
	State   kdumgrv1.StackState
}

func (f StackFilter) tags() tags {
	return tags{}.text("cluster", string(f.Cluster)).enum("state", f.State)
}

// StackKey returns the key of a stack's record.
func StackKey(stack *kdumgrv1.Stack) string { return stackKey(kdu.TargetOf(stack)) }

func stackKey(target kdu.Target) string { return string(target.Cluster) + "/" + target.Name }

// PutStack creates or replaces a stack's record.
func (s *Store) PutStack(ctx context.Context, rec *recordv1.Stack) error {
	stack := rec.GetStack()
	return s.put(ctx, stacks, StackKey(stack), StackFilter{kdu.ClusterID(stack.GetClusterId()), stack.GetState()}.tags(), rec)
}

// Stack returns a stack's record, or StackNotFound.
func (s *Store) Stack(ctx context.Context, target kdu.Target) (*recordv1.Stack, error) {
	return get[recordv1.Stack](ctx, s, stacks, stackKey(target), kdu.Errorf(kdu.StackNotFound, "there is no %s", target))
}

// DeleteStack deletes a stack's record, if there is one.
func (s *Store) DeleteStack(ctx context.Context, target kdu.Target) error {
	return s.delete(ctx, stacks, stackKey(target))
}

// Stacks lists stacks. Page.After is a StackKey.
func (s *Store) Stacks(ctx context.Context, filter StackFilter, page Page) ([]*recordv1.Stack, error) {
	return find[recordv1.Stack](ctx, s, stacks, query{Page: page, Tags: filter.tags()})
}

// StacksOn returns all the stacks whose own cluster_id is the cluster. It leaves out stacks that only have an app there.
func (s *Store) StacksOn(ctx context.Context, cluster kdu.ClusterID) ([]*recordv1.Stack, error) {
	return findAll[recordv1.Stack](ctx, s, stacks, query{Tags: StackFilter{Cluster: cluster}.tags()})
}
