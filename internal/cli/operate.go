package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/fatih/color"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) rollback() *cobra.Command {
	var options *optionFlags
	cmd := s.command("rollback NAME [REVISION]", "Go back to a revision, or to the last good one", cobra.RangeArgs(1, 2), func(args []string) error {
		revision, err := strconv.ParseInt(cmp.Or(append(args[1:], "0")...), 10, 32)
		if err != nil {
			return fmt.Errorf("%q is no revision's number", args[1])
		}
		return change(s, &kdumgrv1.RollbackRequest{
			ClusterId: s.cluster, Namespace: s.namespace, Name: args[0], Revision: int32(revision), Options: options.read(), ExpectedRevision: options.expected,
		}, s.Rollback, func(resp *kdumgrv1.RollbackResponse) {
			s.printInstance(resp.GetInstance())
			s.printf("%s\n", plain(resp.GetInstance().GetDescription()))
		})
	})
	options = newOptionFlags(cmd)
	return s.changing(s.forInstance(cmd))
}

func (s *session) scale() *cobra.Command {
	var cmd *cobra.Command
	var options *optionFlags
	var replicas int32
	cmd = s.command("scale NAME [RESOURCE]", "Set the replica count under a path in the values or, without --replicas, print it", cobra.RangeArgs(1, 2), func(args []string) error {
		resource := cmp.Or(args[1:]...)
		if !cmd.Flags().Changed("replicas") {
			return ask(s, &kdumgrv1.GetScaleRequest{ClusterId: s.cluster, Namespace: s.namespace, Name: args[0], Resource: resource}, s.GetScale,
				func(resp *kdumgrv1.GetScaleResponse) { s.printf("%d\n", resp.GetReplicas()) })
		}
		return change(s, &kdumgrv1.ScaleRequest{
			ClusterId: s.cluster, Namespace: s.namespace, Name: args[0], Resource: resource, Replicas: &replicas, Options: options.read(), ExpectedRevision: options.expected,
		}, s.Scale, func(resp *kdumgrv1.ScaleResponse) { s.printInstance(resp.GetInstance()) })
	})
	options = newOptionFlags(cmd)
	cmd.Flags().Int32Var(&replicas, "replicas", 0, "the new `count`")
	return s.changing(s.forInstance(cmd))
}

func (s *session) heal() *cobra.Command {
	var options *optionFlags
	req := &kdumgrv1.HealRequest{}
	cmd := s.command("heal NAME", "Put back what was deleted or edited", cobra.ExactArgs(1), func(args []string) error {
		req.ClusterId, req.Namespace, req.Name, req.Options, req.ExpectedRevision = s.cluster, s.namespace, args[0], options.read(), options.expected
		return change(s, req, s.Heal, func(resp *kdumgrv1.HealResponse) {
			if s.printInstance(resp.GetInstance()); resp.GetOperation().GetUnchanged() {
				s.printf("Nothing was missing or changed.\n")
			}
		})
	})
	options = newOptionFlags(cmd).without("atomic", "no-hooks")
	cmd.Flags().StringSliceVar(&req.Restart, "restart", nil, "also restart these workloads, each as `Kind/name`")
	return s.changing(s.forInstance(cmd))
}

func (s *session) test() *cobra.Command {
	var timeout time.Duration
	var logs bool
	cmd := s.command("test NAME [TEST...]", "Run the chart's tests", cobra.MinimumNArgs(1), func(args []string) error {
		return change(s, &kdumgrv1.TestRequest{
			ClusterId: s.cluster, Namespace: s.namespace, Name: args[0], Tests: args[1:], Options: &kdumgrv1.Options{Timeout: durationpb.New(timeout)},
		}, s.Test, func(resp *kdumgrv1.TestResponse) { s.printTests(resp.GetResults(), logs) })
	})
	cmd.Flags().DurationVar(&timeout, "timeout", 5*time.Minute, "the time for all the tests")
	cmd.Flags().BoolVar(&logs, "logs", false, "print the logs of those that pass too")
	return s.changing(s.forInstance(cmd))
}

func (s *session) printTests(results []*kdumgrv1.TestResult, logs bool) {
	for _, result := range results {
		verdict := color.GreenString("passed")
		if !result.GetPassed() {
			verdict = color.RedString("failed")
		}
		s.printf("%s %s/%s\n", verdict, result.GetKind(), result.GetName())
		if logs || !result.GetPassed() {
			for line := range strings.Lines(plain(result.GetLog())) {
				s.printf("    %s", line)
			}
		}
	}
}

func (s *session) adopt() *cobra.Command {
	var chart *chartFlags
	var postRender *fileFlag
	req := &kdumgrv1.AdoptRequest{}
	cmd := s.command("adopt NAME [CHART]", "Record a release that Helm installed", cobra.RangeArgs(1, 2), func(args []string) (err error) {
		req.ClusterId, req.Namespace, req.Name = s.cluster, s.namespace, args[0]
		req.Chart, err = chart.read(s, args[1:])
		if err := cmp.Or(err, postRender.read(s, req)); err != nil {
			return err
		}
		return change(s, req, s.Adopt, func(resp *kdumgrv1.AdoptResponse) { s.printInstance(resp.GetInstance()) })
	})
	chart, postRender = newChartFlags(cmd), newPostRenderFlag(cmd)
	cmd.Flags().StringToStringVarP(&req.Labels, "labels", "l", nil, "labels for finding the instance")
	return s.changing(s.withPlace(cmd))
}
