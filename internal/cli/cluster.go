package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) clusterCommands() *cobra.Command {
	return newGroup("cluster", "Register, label, show and unregister clusters",
		s.clusterAddCommand(), s.clusterConnectCommand(), s.clusterListCommand(),
		s.clusterGetCommand(), s.clusterLabelCommand(), s.clusterReleasesCommand(), s.clusterResetCommand())
}

func (s *session) clusterAddCommand() *cobra.Command {
	var kubeconfigFile string
	req := &kdumgrv1.InitClusterRequest{}
	cmd := s.newCommand("add [ID]", "Register a cluster, or rotate its credentials", cobra.MaximumNArgs(1), func(args []string) error {
		req.ClusterId = optionalArg(args, 0)
		if kubeconfigFile != "" {
			kubeconfig, err := s.readText(kubeconfigFile)
			if err != nil {
				return err
			}
			if kubeconfig == "" {
				return fmt.Errorf("--kubeconfig: %s is empty", describeFile(kubeconfigFile))
			}
			req.Kubeconfig = kubeconfig
		}
		req.Context = s.optionalFlag("kube-context")
		req.Server = s.optionalFlag("kube-apiserver")
		req.TlsServerName = s.optionalFlag("kube-tls-server-name")
		return runOperation(s, req, s.InitCluster, func(resp *kdumgrv1.InitClusterResponse) { s.printCluster(resp.GetCluster()) })
	})
	flags := cmd.Flags()
	flags.StringVar(&kubeconfigFile, "kubeconfig", "",
		"the cluster's kubeconfig `file`, or - for the standard input (default ID/.kube/config in the server's file store)")
	flags.String("kube-context", "", "the kubeconfig's `context` to use")
	flags.String("kube-apiserver", "", "the API server's `URL`, instead of the URL in the kubeconfig")
	flags.String("kube-tls-server-name", "", "the `name` to expect in the API server's certificate")
	flags.StringVarP(&req.Namespace, "namespace", "n", "", "a `namespace` to create in the cluster")
	flags.StringToStringVarP(&req.Labels, "labels", "l", nil, "labels by which 'cluster list --selector' finds the cluster")
	return s.withOperationFlags(cmd)
}

// optionalFlag returns a flag's value, which may be empty, or nil if the user did not give the flag.
func (s *session) optionalFlag(name string) *string {
	flag := s.cmd.Flag(name)
	if !flag.Changed {
		return nil
	}
	return new(flag.Value.String())
}

func (s *session) clusterConnectCommand() *cobra.Command {
	const short = "Show which cluster a kubeconfig leads to, and record the cluster if it is new, as kdumgr-helm does"
	req := &kdumgrv1.ConnectClusterRequest{}
	cmd := s.newCommand("connect FILE", short, cobra.ExactArgs(1), func(args []string) error {
		kubeconfig, err := s.readText(args[0])
		if err != nil {
			return err
		}
		req.Kubeconfig = kubeconfig
		return call(s, req, s.ConnectCluster, func(resp *kdumgrv1.ConnectClusterResponse) { s.printCluster(resp.GetCluster()) })
	})
	cmd.Flags().BoolVar(&req.Monitor, "monitor", false,
		"if the cluster is not registered, have the server keep the kubeconfig and check the cluster with it")
	return cmd
}

func (s *session) clusterListCommand() *cobra.Command {
	req := &kdumgrv1.ListClustersRequest{}
	cmd := s.newCommand("list", "List the registered clusters, and which are offline", cobra.NoArgs, func([]string) error {
		return call(s, req, allPages(s.ListClusters), func(resp *kdumgrv1.ListClustersResponse) {
			s.printClustersWithConnection(resp.GetClusters()...)
		})
	})
	cmd.Flags().VarP(newSelectorFlag(&req.Selector, &req.Labels), "selector", "l",
		"list only the clusters whose labels match, as in 'tier=edge,region in (north,south)'")
	return cmd
}

func (s *session) clusterGetCommand() *cobra.Command {
	cmd := s.newCommand("get ID", "Show a registered cluster", cobra.ExactArgs(1), func(args []string) error {
		req := &kdumgrv1.GetClusterRequest{ClusterId: args[0]}
		return call(s, req, s.GetCluster, func(resp *kdumgrv1.GetClusterResponse) { s.printClustersWithConnection(resp.GetCluster()) })
	})
	cmd.ValidArgsFunction = s.completeFrom(s.clusterIDs)
	return cmd
}

func (s *session) clusterReleasesCommand() *cobra.Command {
	const short = "List the Helm releases in a cluster, whoever installed them"
	cmd := s.newCommand("releases ID", short, cobra.ExactArgs(1), func(args []string) error {
		req := &kdumgrv1.ListReleasesRequest{ClusterId: args[0], Namespace: s.namespace}
		return call(s, req, allPages(s.ListReleases), func(resp *kdumgrv1.ListReleasesResponse) {
			printTable(s, releaseHeadings, resp.GetReleases(), releaseCells)
		})
	})
	cmd.ValidArgsFunction = s.completeFrom(s.clusterIDs)
	cmd.Flags().StringVarP(&s.namespace, "namespace", "n", "", "list only the releases in this `namespace`")
	return cmd
}

func (s *session) clusterResetCommand() *cobra.Command {
	req := &kdumgrv1.ResetClusterRequest{}
	const short = "Unregister a cluster; by default its releases keep running"
	cmd := s.newCommand("reset ID", short, cobra.ExactArgs(1), func(args []string) error {
		req.ClusterId = args[0]
		if req.GetValidateOnly() {
			return dryRun(s, req, s.ResetCluster)
		}
		return runOperation(s, req, s.ResetCluster, func(resp *kdumgrv1.ResetClusterResponse) {
			s.printf("unregistered the cluster %s\n", resp.GetCluster().GetId())
		})
	})
	cmd.Aliases = []string{"remove"}
	cmd.ValidArgsFunction = s.completeFrom(s.clusterIDs)
	cmd.Flags().BoolVar(&req.UninstallInstances, "uninstall-instances", false, "first uninstall the instances that kdumgr manages there")
	cmd.Flags().BoolVar(&req.Force, "force", false, "unregister the cluster even if it is unreachable or an uninstall fails")
	cmd.Flags().BoolVar(&req.ValidateOnly, "dry-run", false, "change nothing, and show what would be deleted")
	return s.withOperationFlags(cmd)
}

const clusterHeadings = "ID KUBERNETES CREDENTIALS-EXPIRE LABELS"

func clusterCells(cluster *kdumgrv1.Cluster) []string {
	var labels []string
	for _, key := range slices.Sorted(maps.Keys(cluster.GetLabels())) {
		labels = append(labels, key+"="+cluster.GetLabels()[key])
	}
	expires := localTime(cluster.GetCredentialsExpireTime())
	if cluster.GetNeedsCredentials() {
		expires = "(callers bring their own)"
	}
	return []string{cluster.GetId(), cluster.GetKubernetesVersion(), expires, strings.Join(labels, ",")}
}

// printCluster prints the result of a change to a cluster's record, which is not about the connection.
func (s *session) printCluster(cluster *kdumgrv1.Cluster) {
	printTable(s, clusterHeadings, []*kdumgrv1.Cluster{cluster}, clusterCells)
}

func (s *session) printClustersWithConnection(clusters ...*kdumgrv1.Cluster) {
	printTable(s, clusterHeadings+" CONNECTION LAST-SEEN CAUSE", clusters, func(cluster *kdumgrv1.Cluster) []string {
		connection := cluster.GetConnection()
		return append(clusterCells(cluster),
			enumWord(connection.GetState()), localTime(connection.GetLastSeenTime()), shortCause(connection.GetMessage()))
	})
}
