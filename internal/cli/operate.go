package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/fatih/color"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) rollbackCommand() *cobra.Command {
	var options optionFlags
	req := &kdumgrv1.RollbackRequest{}
	const short = "Deploy an earlier revision again; by default, the previous one that did not fail"
	cmd := s.newCommand("rollback NAME [REVISION]", short, cobra.RangeArgs(1, 2), func(args []string) error {
		req.ClusterId, req.Namespace, req.Name = s.cluster, s.namespace, args[0]
		req.Options, req.ExpectedRevision = options.read(), options.expectedRevision
		if text := optionalArg(args, 1); text != "" {
			revision, err := strconv.ParseInt(text, 10, 32)
			if err != nil {
				s.translator.target = targetOf(req)
				return fmt.Errorf("invalid revision %q: use a number from `%s`", text, s.translator.command("History"))
			}
			req.Revision = int32(revision)
		}
		if req.GetValidateOnly() {
			return dryRun(s, req, guarded(s, s.Rollback))
		}
		return runOperation(s, req, s.Rollback, func(resp *kdumgrv1.RollbackResponse) {
			s.printInstance(resp.GetInstance())
			s.printf("%s\n", sanitize(resp.GetInstance().GetDescription()))
		})
	})
	options.register(cmd.Flags())
	return s.withOperationFlags(s.withInstance(s.withDryRun(cmd, &req.ValidateOnly, &req.RevealSecrets)))
}

func (s *session) scaleCommand() *cobra.Command {
	var options optionFlags
	var replicas int32
	req := &kdumgrv1.ScaleRequest{Replicas: &replicas}
	const short = "Set or print a replica count; RESOURCE is the path in the values that has the count"
	cmd := s.newCommand("scale NAME [RESOURCE]", short, cobra.RangeArgs(1, 2), func(args []string) error {
		resource := optionalArg(args, 1)
		if !s.cmd.Flags().Changed("replicas") {
			if req.GetValidateOnly() {
				return errors.New("--dry-run needs --replicas")
			}
			get := &kdumgrv1.GetScaleRequest{ClusterId: s.cluster, Namespace: s.namespace, Name: args[0], Resource: resource}
			return call(s, get, s.GetScale, func(resp *kdumgrv1.GetScaleResponse) { s.printf("%d\n", resp.GetReplicas()) })
		}
		req.ClusterId, req.Namespace, req.Name, req.Resource = s.cluster, s.namespace, args[0], resource
		req.Options, req.ExpectedRevision = options.read(), options.expectedRevision
		if req.GetValidateOnly() {
			return dryRun(s, req, guarded(s, s.Scale))
		}
		return runOperation(s, req, s.Scale, func(resp *kdumgrv1.ScaleResponse) { s.printInstance(resp.GetInstance()) })
	})
	options.register(cmd.Flags())
	cmd.Flags().Int32Var(&replicas, "replicas", 0, "the new `count`; without this flag, the command prints the current count")
	return s.withOperationFlags(s.withInstance(s.withDryRun(cmd, &req.ValidateOnly, &req.RevealSecrets)))
}

func (s *session) healCommand() *cobra.Command {
	var options optionFlags
	req := &kdumgrv1.HealRequest{}
	const short = "Restore an instance's objects that were deleted or edited"
	cmd := s.newCommand("heal NAME", short, cobra.ExactArgs(1), func(args []string) error {
		req.ClusterId, req.Namespace, req.Name = s.cluster, s.namespace, args[0]
		req.Options, req.ExpectedRevision = options.read(), options.expectedRevision
		if req.GetValidateOnly() {
			return dryRun(s, req, guarded(s, s.Heal))
		}
		return runOperation(s, req, s.Heal, func(resp *kdumgrv1.HealResponse) {
			s.printInstance(resp.GetInstance())
			if resp.GetOperation().GetUnchanged() {
				s.printf("Nothing was missing or changed.\n")
			}
		})
	})
	options.register(cmd.Flags())
	hideFlags(cmd, "atomic", "no-hooks")
	cmd.Flags().StringSliceVar(&req.Restart, "restart", nil, "also restart these workloads, each given as `Kind/name`")
	return s.withOperationFlags(s.withInstance(s.withDryRun(cmd, &req.ValidateOnly, &req.RevealSecrets)))
}

func (s *session) testCommand() *cobra.Command {
	var timeout time.Duration
	var allLogs bool
	const short = "Run the chart's tests, or only the named tests"
	cmd := s.newCommand("test NAME [TEST...]", short, cobra.MinimumNArgs(1), func(args []string) error {
		req := &kdumgrv1.TestRequest{
			ClusterId: s.cluster, Namespace: s.namespace, Name: args[0], Tests: args[1:],
			Options: &kdumgrv1.Options{Timeout: durationpb.New(timeout)},
		}
		return runOperation(s, req, s.Test, func(resp *kdumgrv1.TestResponse) { s.printTestResults(resp.GetResults(), allLogs) })
	})
	cmd.Flags().DurationVar(&timeout, "timeout", defaultTimeout, "the time limit for all the tests together")
	cmd.Flags().BoolVar(&allLogs, "logs", false, "also print the logs of the tests that pass")
	return s.withOperationFlags(s.withInstance(cmd))
}

// printTestResults prints a line for each test, and the log of each failed test. With allLogs it prints every test's log.
func (s *session) printTestResults(results []*kdumgrv1.TestResult, allLogs bool) {
	for _, result := range results {
		outcome := color.GreenString("passed")
		if !result.GetPassed() {
			outcome = color.RedString("failed")
		}
		s.printf("%s %s/%s\n", outcome, result.GetKind(), result.GetName())
		if allLogs || !result.GetPassed() {
			for line := range strings.Lines(sanitize(result.GetLog())) {
				s.printf("    %s", line)
			}
		}
	}
}
