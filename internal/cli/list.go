package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) listCommand() *cobra.Command {
	req := &kdumgrv1.ListInstancesRequest{}
	var allNamespaces, drifted bool
	const short = "List the instances that kdumgr manages, each with the result of its last check"
	cmd := s.newCommand("list", short, cobra.NoArgs, func([]string) error {
		// A selector asks for many clusters, so KDUMGR_CLUSTER must not narrow it to one.
		if req.GetClusterSelector() == "" || s.cmd.Flags().Changed("cluster") {
			req.ClusterId = s.cluster
		}
		if !allNamespaces {
			req.Namespace = s.namespace
		}
		if s.cmd.Flags().Changed("drifted") {
			req.Drifted = &drifted
		}
		return call(s, req, allPages(s.ListInstances), func(resp *kdumgrv1.ListInstancesResponse) { s.printInstances(resp.GetInstances()) })
	})
	flags := cmd.Flags()
	flags.StringToStringVarP(&req.Labels, "selector", "l", nil, "list only the instances with these labels")
	flags.StringVar(&req.ChartName, "chart", "", "list only the instances of the chart with this `name`")
	flags.Var(enumFlag[kdumgrv1.InstanceState]{&req.State}, "state", "list only the instances in this state, such as deployed or failed")
	flags.Var(enumListFlag[kdumgrv1.Condition]{&req.Conditions}, "condition",
		"list only the instances in one of these conditions: "+listEnumWords(kdumgrv1.Condition(0).Descriptor()))
	flags.BoolVar(&drifted, "drifted", false, "list only the instances that have drifted; with --drifted=false, only the others")
	flags.StringVar(&req.ClusterSelector, "cluster-selector", "",
		"list only the instances on the clusters whose labels match this `selector`, as in 'tier=edge,region in (north,south)'")
	flags.BoolVarP(&allNamespaces, "all-namespaces", "A", false, "list all namespaces; this is the default without --namespace")
	return s.withClusterAndNamespace(cmd)
}

const releaseHeadings = "CLUSTER NAMESPACE NAME REVISION STATE CHART UPDATED MANAGED-BY"

// releaseCells shows the revision and the chart version that were last seen in the cluster, which another tool may have written.
func releaseCells(instance *kdumgrv1.Instance) []string {
	revision := cmp.Or(instance.GetObserved().GetRevision(), instance.GetRevision())
	version := cmp.Or(instance.GetObserved().GetChartVersion(), instance.GetChartVersion())
	return []string{
		instance.GetClusterId(), instance.GetNamespace(), instance.GetName(), fmt.Sprint(revision), enumWord(instance.GetState()),
		joinChartAndVersion(instance.GetChartName(), version), localTime(instance.GetUpdateTime()), managedBy(instance),
	}
}

func (s *session) printInstances(instances []*kdumgrv1.Instance) {
	printTable(s, releaseHeadings+" CONDITION DRIFTED CHECKED CAUSE", instances, func(instance *kdumgrv1.Instance) []string {
		observed := instance.GetObserved()
		var drifted string
		if observed.GetCheckTime() != nil {
			drifted = yesOrNo(observed.GetDrifted())
		}
		return append(releaseCells(instance),
			enumWord(observed.GetCondition()), drifted, age(observed.GetCheckTime()), shortCause(observed.GetMessage()))
	})
}

func managedBy(instance *kdumgrv1.Instance) string {
	switch {
	case instance.GetForeign():
		return "helm"
	case instance.GetStack() != "":
		return "stack " + instance.GetStack()
	case instance.GetFleet() != "":
		return "fleet " + instance.GetFleet()
	default:
		return "kdumgr"
	}
}
