package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) stackCommands() *cobra.Command {
	return newGroup("stack", "Apply and delete stacks: several apps and their shared environment",
		s.stackApplyCommand(), s.stackDeleteCommand(), s.stackGetCommand(), s.stackListCommand())
}

func (s *session) stackApplyCommand() *cobra.Command {
	var file string
	fromFlags := &kdumgrv1.ApplyStackRequest{}
	const short = "Install or upgrade a stack's apps to match a stack file"
	cmd := s.newCommand("apply [NAME] -f FILE", short, cobra.MaximumNArgs(1), func(args []string) error {
		req, err := s.readStackFile(file)
		if err != nil {
			return err
		}
		fromFlags.Name, fromFlags.Namespace = optionalArg(args, 0), s.namespace
		s.overrideStackFile(req, fromFlags)
		s.translator.stack = req
		if req.GetValidateOnly() {
			printPlan := func(resp *kdumgrv1.ApplyStackResponse) { s.printStackPlan(resp.GetStack(), resp.GetWarnings()) }
			return callAndCompare(s, req, s.ApplyStack, printPlan, func(resp *kdumgrv1.ApplyStackResponse) error {
				return s.exitIfChanged(stackWouldChange(resp.GetStack()))
			})
		}
		return runOperation(s, req, s.ApplyStack, func(resp *kdumgrv1.ApplyStackResponse) { s.printStack(resp.GetStack()) })
	})
	flags := cmd.Flags()
	flags.StringVarP(&file, "filename", "f", "", "the stack `file`, or - for the standard input")
	_ = cmd.MarkFlagRequired("filename")
	flags.BoolVar(&fromFlags.Prune, "prune", false, "uninstall the stack's apps that are no longer in the file")
	flags.BoolVar(&fromFlags.ValidateOnly, "dry-run", false, "change nothing, and show what would change in each app")
	flags.BoolVar(&fromFlags.RevealSecrets, "reveal-secrets", false, revealDiffsUsage)
	flags.Int32Var(&fromFlags.MaxParallel, "max-parallel", 0, "how many `apps` to change at a time (default the file's max_parallel, or 8)")
	flags.Int32Var(&fromFlags.MaxFailures, "max-failures", 0, "start no more apps once this many `apps` have failed")
	return s.withOperationFlags(s.withClusterAndNamespace(s.withDetailedExitCode(cmd, "dry-run")))
}

func (s *session) stackDeleteCommand() *cobra.Command {
	var timeout time.Duration
	req := &kdumgrv1.DeleteStackRequest{}
	const short = "Remove a stack's apps, its environment and its namespaces"
	cmd := s.newCommand("delete NAME", short, cobra.ExactArgs(1), func(args []string) error {
		req.ClusterId, req.Name, req.Options = s.cluster, args[0], &kdumgrv1.Options{Timeout: durationpb.New(timeout)}
		if req.GetValidateOnly() {
			return callAndCompare(s, req, guarded(s, s.DeleteStack), s.printStackDeletePlan, func(resp *kdumgrv1.DeleteStackResponse) error {
				return s.exitIfChanged(resp.GetStack().GetState() != kdumgrv1.StackState_STACK_STATE_DELETED)
			})
		}
		return runOperation(s, req, s.DeleteStack, func(resp *kdumgrv1.DeleteStackResponse) { s.printStack(resp.GetStack()) })
	})
	cmd.Flags().DurationVar(&timeout, "timeout", defaultTimeout, "the time limit for each app")
	return s.withOperationFlags(s.withCluster(s.withDryRun(cmd, &req.ValidateOnly, &req.RevealSecrets)))
}

func (s *session) stackGetCommand() *cobra.Command {
	const short = "Show a stack, and the outcome of each app"
	return s.withCluster(s.newCommand("get NAME", short, cobra.ExactArgs(1), func(args []string) error {
		req := &kdumgrv1.GetStackRequest{ClusterId: s.cluster, Name: args[0]}
		return call(s, req, s.GetStack, func(resp *kdumgrv1.GetStackResponse) { s.printStack(resp.GetStack()) })
	}))
}

func (s *session) stackListCommand() *cobra.Command {
	return s.withCluster(s.newCommand("list", "List the stacks", cobra.NoArgs, func([]string) error {
		return call(s, &kdumgrv1.ListStacksRequest{ClusterId: s.cluster}, allPages(s.ListStacks), s.printStacks)
	}))
}

func (s *session) printStacks(resp *kdumgrv1.ListStacksResponse) {
	printTable(s, "CLUSTER NAME NAMESPACE STATE APPS UPDATED", resp.GetStacks(), func(stack *kdumgrv1.Stack) []string {
		return []string{
			stack.GetClusterId(), stack.GetName(), stack.GetNamespace(), enumWord(stack.GetState()),
			fmt.Sprint(len(stack.GetApps())), localTime(stack.GetUpdateTime()),
		}
	})
}

func (s *session) printStack(stack *kdumgrv1.Stack) {
	s.printf("stack %s on %s: %s\n", bold(stack.GetName()), stack.GetClusterId(), enumWord(stack.GetState()))
	if apps := initAndApps(stack); len(apps) > 0 {
		s.printApps(apps)
	}
}

func (s *session) printApps(apps []*kdumgrv1.StackApp) {
	printTable(s, "APP CLUSTER NAMESPACE OUTCOME REVISION CAUSE", apps, func(app *kdumgrv1.StackApp) []string {
		var revision string
		if app.GetRevision() != 0 {
			revision = fmt.Sprint(app.GetRevision())
		}
		cause := s.translator.forApp(app).errorText(app.GetError())
		return []string{app.GetName(), app.GetClusterId(), app.GetNamespace(), enumWord(app.GetOutcome()), revision, cause}
	})
}

func (s *session) printStackDeletePlan(resp *kdumgrv1.DeleteStackResponse) {
	s.printStackPlan(resp.GetStack(), resp.GetWarnings())
	if len(resp.GetChanges()) > 0 {
		s.printf("%s\n", bold("== the stack's namespaces"))
		s.printChanges(resp.GetChanges())
	}
}

func (s *session) printStackPlan(stack *kdumgrv1.Stack, warnings []string) {
	s.printWarnings(s.translator, warnings)
	for _, app := range initAndApps(stack) {
		outcome := "would be " + enumWord(app.GetOutcome())
		if app.GetOutcome() == kdumgrv1.AppOutcome_APP_OUTCOME_PENDING {
			outcome = "has no plan yet"
		}
		s.printf("%s\n", bold(fmt.Sprintf("== %s in %s on %s %s", app.GetName(), app.GetNamespace(), app.GetClusterId(), outcome)))
		s.printWarnings(s.translator.forApp(app), app.GetWarnings())
		s.printLostValues(app.GetLostValues())
		if len(app.GetChanges()) > 0 {
			s.printChanges(app.GetChanges())
		} else if app.GetOutcome() == kdumgrv1.AppOutcome_APP_OUTCOME_UPGRADED {
			s.printf("no object would change\n")
		}
	}
}

func initAndApps(stack *kdumgrv1.Stack) []*kdumgrv1.StackApp {
	if stack.GetInit() == nil {
		return stack.GetApps()
	}
	return append([]*kdumgrv1.StackApp{stack.GetInit()}, stack.GetApps()...)
}
