package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) printClusters(clusters ...*kdumgrv1.Cluster) {
	table(s, "ID KUBERNETES CREDENTIALS-EXPIRE LABELS", clusters, func(c *kdumgrv1.Cluster) []string {
		var labels []string
		for _, key := range slices.Sorted(maps.Keys(c.GetLabels())) {
			labels = append(labels, key+"="+c.GetLabels()[key])
		}
		return []string{c.GetId(), c.GetKubernetesVersion(), when(c.GetCredentialsExpireTime()), strings.Join(labels, ",")}
	})
}

func (s *session) clusterCommands() *cobra.Command {
	filter := &kdumgrv1.ListClustersRequest{}
	list := s.command("list", "List the clusters", cobra.NoArgs, func([]string) error {
		return askAll(s, filter, s.ListClusters, func(resp *kdumgrv1.ListClustersResponse) { s.printClusters(resp.GetClusters()...) })
	})
	list.Flags().StringToStringVarP(&filter.Labels, "selector", "l", nil, "only those with these labels")
	get := s.command("get ID", "Show a cluster's record", cobra.ExactArgs(1), func(args []string) error {
		return ask(s, &kdumgrv1.GetClusterRequest{ClusterId: args[0]}, s.GetCluster, func(resp *kdumgrv1.GetClusterResponse) { s.printClusters(resp.GetCluster()) })
	})
	releases := s.command("releases ID", "List the Helm releases in a cluster, whoever installed them", cobra.ExactArgs(1), func(args []string) error {
		return askAll(s, &kdumgrv1.ListReleasesRequest{ClusterId: args[0], Namespace: s.namespace}, s.ListReleases,
			func(resp *kdumgrv1.ListReleasesResponse) { s.printInstances(resp.GetReleases()) })
	})
	releases.Flags().StringVarP(&s.namespace, "namespace", "n", "", "only those in this `namespace`")
	known := []*cobra.Command{get, releases, s.resetCluster()}
	for _, cmd := range known {
		cmd.ValidArgsFunction = s.completing(s.clusterIDs)
	}
	return group("cluster", "Register and forget clusters", append(known, s.addCluster(), list)...)
}

func (s *session) addCluster() *cobra.Command {
	var cmd *cobra.Command
	var kubeconfig string
	req := &kdumgrv1.InitClusterRequest{}
	cmd = s.command("add [ID]", "Register a cluster, or rotate its credentials", cobra.MaximumNArgs(1), func(args []string) (err error) {
		if req.ClusterId = cmp.Or(args...); kubeconfig != "" {
			if req.Kubeconfig, err = s.readText(kubeconfig); err != nil || req.GetKubeconfig() == "" {
				return cmp.Or(err, fmt.Errorf("%s is empty", kubeconfig))
			}
		}
		for name, into := range map[string]**string{"kube-context": &req.Context, "kube-apiserver": &req.Server, "kube-tls-server-name": &req.TlsServerName} {
			if flag := cmd.Flag(name); flag.Changed {
				*into = new(flag.Value.String())
			}
		}
		return change(s, req, s.InitCluster, func(resp *kdumgrv1.InitClusterResponse) { s.printClusters(resp.GetCluster()) })
	})
	flags := cmd.Flags()
	flags.StringVar(&kubeconfig, "kubeconfig", "", "its kubeconfig `file`; - is the standard input (default the one in the server's file store)")
	flags.String("kube-context", "", "the kubeconfig's `context`")
	flags.String("kube-apiserver", "", "the API server's `URL`, instead of the kubeconfig's")
	flags.String("kube-tls-server-name", "", "the `name` in the API server's certificate")
	flags.StringVarP(&req.Namespace, "namespace", "n", "", "a `namespace` to create")
	flags.StringToStringVarP(&req.Labels, "labels", "l", nil, "labels for finding it")
	return s.changing(cmd)
}

func (s *session) resetCluster() *cobra.Command {
	req := &kdumgrv1.ResetClusterRequest{}
	cmd := s.command("reset ID", "Forget a cluster", cobra.ExactArgs(1), func(args []string) error {
		if req.ClusterId = args[0]; req.GetValidateOnly() {
			return s.printPlan(s.ResetCluster(s.ctx, req))
		}
		return change(s, req, s.ResetCluster, func(resp *kdumgrv1.ResetClusterResponse) { s.printf("%s is forgotten\n", resp.GetCluster().GetId()) })
	})
	cmd.Aliases = []string{"remove"}
	cmd.Flags().BoolVar(&req.UninstallInstances, "uninstall-instances", false, "first uninstall its recorded instances")
	cmd.Flags().BoolVar(&req.Force, "force", false, "forget it even if it is gone")
	cmd.Flags().BoolVar(&req.ValidateOnly, "dry-run", false, "change nothing, and show what would be deleted")
	return s.changing(cmd)
}
