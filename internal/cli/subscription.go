package cli

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) subscriptionCommands() *cobra.Command {
	return newGroup("subscription", "Manage the webhooks that get events",
		s.subscriptionAddCommand(), s.subscriptionListCommand(), s.subscriptionDeleteCommand())
}

func (s *session) subscriptionAddCommand() *cobra.Command {
	var secretFile string
	req := &kdumgrv1.CreateSubscriptionRequest{}
	cmd := s.newCommand("add NAME URL", "Have each later event sent to a URL", cobra.ExactArgs(2), func(args []string) error {
		req.Name, req.Url, req.RequestId = args[0], args[1], rand.Text()
		// An empty name, as from an unset shell variable, must not turn the signatures off.
		if s.cmd.Flags().Changed("secret-file") {
			secret, err := s.readSecret(secretFile)
			if err != nil {
				return fmt.Errorf("--secret-file: %w", err)
			}
			req.Secret = secret
		}
		return call(s, req, s.CreateSubscription, func(resp *kdumgrv1.CreateSubscriptionResponse) {
			s.printSubscriptions(resp.GetSubscription())
		})
	})
	flags := cmd.Flags()
	flags.StringSliceVar(&req.Types, "type", nil, "send "+eventTypesUsage)
	// KDUMGR_CLUSTER is not the default here: a subscription would silently miss the other clusters for as long as it exists.
	flags.StringSliceVarP(&req.ClusterIds, "cluster", "c", nil, "send only the events of the clusters with these `ids`")
	_ = cmd.RegisterFlagCompletionFunc("cluster", s.completeFrom(s.clusterIDs))
	flags.StringVar(&secretFile, "secret-file", "",
		"a `file` with the key that signs each delivery (whsec_ and base64), or - for the standard input")
	return cmd
}

func (s *session) readSecret(file string) (string, error) {
	if file == "" {
		return "", errors.New("give a file's name, or - for the standard input")
	}
	// The error for a missing file would repeat the secret.
	if _, err := os.Stat(file); err != nil && strings.HasPrefix(file, "whsec_") {
		return "", errors.New("give the name of a file that has the secret, and not the secret itself")
	}
	text, err := s.readText(file)
	if err != nil {
		return "", err
	}
	// base64 breaks a long key into lines.
	secret := strings.Join(strings.Fields(text), "")
	if secret == "" {
		return "", fmt.Errorf("%s is empty", describeFile(file))
	}
	return secret, nil
}

func (s *session) subscriptionListCommand() *cobra.Command {
	return s.newCommand("list", "List the subscriptions, each with its backlog and its last error", cobra.NoArgs, func([]string) error {
		return call(s, &kdumgrv1.ListSubscriptionsRequest{}, allPages(s.ListSubscriptions), func(resp *kdumgrv1.ListSubscriptionsResponse) {
			s.printSubscriptions(resp.GetSubscriptions()...)
		})
	})
}

func (s *session) subscriptionDeleteCommand() *cobra.Command {
	cmd := s.newCommand("delete NAME", "Delete a subscription, with its backlog", cobra.ExactArgs(1), func(args []string) error {
		return call(s, &kdumgrv1.DeleteSubscriptionRequest{Name: args[0]}, s.DeleteSubscription, func(*kdumgrv1.DeleteSubscriptionResponse) {
			s.printf("deleted the subscription %s\n", args[0])
		})
	})
	cmd.Aliases = []string{"remove"}
	cmd.ValidArgsFunction = s.completeFrom(s.subscriptionNames)
	return cmd
}

func (s *session) printSubscriptions(subscriptions ...*kdumgrv1.Subscription) {
	const headings = "NAME URL TYPES CLUSTERS CALLER SIGNED BACKLOG LAST-DELIVERY LAST-ERROR"
	printTable(s, headings, subscriptions, func(subscription *kdumgrv1.Subscription) []string {
		return []string{
			subscription.GetName(), subscription.GetUrl(),
			cmp.Or(strings.Join(subscription.GetTypes(), ","), "*"), cmp.Or(strings.Join(subscription.GetClusterIds(), ","), "*"),
			subscription.GetCaller(), yesOrNo(subscription.GetSigned()), fmt.Sprint(subscription.GetBacklog()),
			localTime(subscription.GetLastDeliveryTime()), shortCause(subscription.GetLastError()),
		}
	})
}
