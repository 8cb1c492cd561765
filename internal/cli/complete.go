package cli

import (
	"context"
	"io"
	"time"

	"github.com/spf13/cobra"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// completionTimeout keeps a slow or absent server from blocking the user's shell.
const completionTimeout = 2 * time.Second

// completeFrom returns a shell completion that offers the names which list gets from the server.
func (s *session) completeFrom(list func() []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		s.ctx, s.stderr = ctx, io.Discard
		disconnect, err := s.connect()
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer disconnect()
		return list(), cobra.ShellCompDirectiveNoFileComp
	}
}

// completeInstance completes the first argument with instances' names, and later arguments with file names.
func (s *session) completeInstance(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	return s.completeFrom(s.instanceNames)(cmd, args, typed)
}

// clusterIDs ignores errors, which a shell completion has no way to show.
func (s *session) clusterIDs() []string {
	resp, _ := allPages(s.ListClusters)(s.ctx, &kdumgrv1.ListClustersRequest{})
	var ids []string
	for _, cluster := range resp.GetClusters() {
		ids = append(ids, cluster.GetId())
	}
	return ids
}

// instanceNames ignores errors, which a shell completion has no way to show.
func (s *session) instanceNames() []string {
	resp, _ := allPages(s.ListInstances)(s.ctx, &kdumgrv1.ListInstancesRequest{ClusterId: s.cluster, Namespace: s.namespace})
	var names []string
	for _, instance := range resp.GetInstances() {
		names = append(names, instance.GetName())
	}
	return names
}

// subscriptionNames ignores errors, which a shell completion has no way to show.
func (s *session) subscriptionNames() []string {
	resp, _ := allPages(s.ListSubscriptions)(s.ctx, &kdumgrv1.ListSubscriptionsRequest{})
	var names []string
	for _, subscription := range resp.GetSubscriptions() {
		names = append(names, subscription.GetName())
	}
	return names
}

// fleetNames ignores errors, which a shell completion has no way to show.
func (s *session) fleetNames() []string {
	resp, _ := allPages(s.ListFleets)(s.ctx, &kdumgrv1.ListFleetsRequest{})
	var names []string
	for _, fleet := range resp.GetFleets() {
		names = append(names, fleet.GetName())
	}
	return names
}
