package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fatih/color"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) printApps(apps []*kdumgrv1.StackApp) {
	table(s, "APP CLUSTER NAMESPACE OUTCOME REVISION CAUSE", apps, func(app *kdumgrv1.StackApp) []string {
		revision := strings.TrimPrefix(fmt.Sprint(app.GetRevision()), "0")
		return []string{app.GetName(), app.GetClusterId(), app.GetNamespace(), word(app.GetOutcome()), revision, app.GetError().GetMessage()}
	})
}

func appsOf(stack *kdumgrv1.Stack) []*kdumgrv1.StackApp {
	return slices.DeleteFunc(append([]*kdumgrv1.StackApp{stack.GetInit()}, stack.GetApps()...), func(app *kdumgrv1.StackApp) bool { return app == nil })
}

func (s *session) printStack(stack *kdumgrv1.Stack) {
	s.printf("stack %s on %s: %s\n", color.New(color.Bold).Sprint(stack.GetName()), stack.GetClusterId(), word(stack.GetState()))
	if apps := appsOf(stack); len(apps) > 0 {
		s.printApps(apps)
	}
}

func (s *session) printStackPlan(resp *kdumgrv1.ApplyStackResponse) {
	s.warn(resp.GetWarnings())
	for _, app := range appsOf(resp.GetStack()) {
		outcome := strings.Replace("would be "+word(app.GetOutcome()), "would be pending", "has no plan yet", 1)
		s.printf("%s\n", color.New(color.Bold).Sprintf("== %s in %s on %s %s", app.GetName(), app.GetNamespace(), app.GetClusterId(), outcome))
		if s.warn(app.GetWarnings()); len(app.GetChanges()) > 0 {
			s.printChanges(app.GetChanges())
		}
	}
}

func (s *session) stackCommands() *cobra.Command {
	var timeout time.Duration
	remove := s.command("delete NAME", "Remove a stack's apps, its environment and its namespaces", cobra.ExactArgs(1), func(args []string) error {
		return change(s, &kdumgrv1.DeleteStackRequest{ClusterId: s.cluster, Name: args[0], Options: &kdumgrv1.Options{Timeout: durationpb.New(timeout)}}, s.DeleteStack,
			func(resp *kdumgrv1.DeleteStackResponse) { s.printStack(resp.GetStack()) })
	})
	remove.Flags().DurationVar(&timeout, "timeout", 5*time.Minute, "the time for each app")
	return group("stack", "Bring up and tear down an environment with its apps", s.applyStack(), s.changing(s.withCluster(remove)),
		s.withCluster(s.command("get NAME", "Show a stack's apps", cobra.ExactArgs(1), func(args []string) error {
			return ask(s, &kdumgrv1.GetStackRequest{ClusterId: s.cluster, Name: args[0]}, s.GetStack, func(resp *kdumgrv1.GetStackResponse) { s.printStack(resp.GetStack()) })
		})),
		s.withCluster(s.command("list", "List the stacks", cobra.NoArgs, func([]string) error {
			return askAll(s, &kdumgrv1.ListStacksRequest{ClusterId: s.cluster}, s.ListStacks, func(resp *kdumgrv1.ListStacksResponse) {
				table(s, "CLUSTER NAME NAMESPACE STATE APPS UPDATED", resp.GetStacks(), func(stack *kdumgrv1.Stack) []string {
					return []string{stack.GetClusterId(), stack.GetName(), stack.GetNamespace(), word(stack.GetState()), fmt.Sprint(len(stack.GetApps())), when(stack.GetUpdateTime())}
				})
			})
		})))
}

func (s *session) applyStack() *cobra.Command {
	var cmd *cobra.Command
	var file string
	flagged := &kdumgrv1.ApplyStackRequest{}
	cmd = s.command("apply [NAME] -f FILE", "Make a stack what a file says", cobra.MaximumNArgs(1), func(args []string) error {
		req := &kdumgrv1.ApplyStackRequest{}
		if err := s.readDocument(file, req, ""); err != nil {
			return err
		}
		// Flags win over the file, and that over the variable.
		if flagged.Name, flagged.Namespace = cmp.Or(args...), s.namespace; cmd.Flags().Changed("cluster") || req.GetClusterId() == "" {
			flagged.ClusterId = s.cluster
		}
		for flag, name := range map[string]protoreflect.Name{
			"prune": "prune", "dry-run": "validate_only", "reveal-secrets": "reveal_secrets", "max-parallel": "max_parallel", "max-failures": "max_failures",
		} {
			if cmd.Flags().Changed(flag) {
				req.ProtoReflect().Clear(req.ProtoReflect().Descriptor().Fields().ByName(name))
			}
		}
		if proto.Merge(req, flagged); req.GetValidateOnly() {
			return ask(s, req, s.ApplyStack, s.printStackPlan)
		}
		return change(s, req, s.ApplyStack, func(resp *kdumgrv1.ApplyStackResponse) { s.printStack(resp.GetStack()) })
	})
	flags := cmd.Flags()
	flags.StringVarP(&file, "filename", "f", "", "the stack's `file`; - is the standard input")
	_ = cmd.MarkFlagRequired("filename")
	flags.BoolVar(&flagged.Prune, "prune", false, "remove the apps that have left the file")
	flags.BoolVar(&flagged.ValidateOnly, "dry-run", false, "change nothing, and show each app's plan")
	flags.BoolVar(&flagged.RevealSecrets, "reveal-secrets", false, "do not mask the diffs")
	flags.Int32Var(&flagged.MaxParallel, "max-parallel", 0, "how many `apps` are changed at a time (default the file's, or 8)")
	flags.Int32Var(&flagged.MaxFailures, "max-failures", 0, "start no more once so many `apps` have failed")
	return s.changing(s.withPlace(cmd))
}

// review refuses what the request cannot say, and notes the files that the server's errors should name.
func (d document) review(stack *kdumgrv1.ApplyStackRequest) error {
	for field, at := range d.turnedOff {
		if stack.GetOptions().ProtoReflect().Has(field) {
			return d.errorf(at, "an app cannot turn off the stack's %s: set it in the apps that want it", field.Name())
		}
	}
	parts := map[string][]*kdumgrv1.ValuesLayer{"init": stack.GetInit().GetValues()}
	for i, app := range stack.GetApps() {
		parts[fmt.Sprintf("apps[%d]", i)] = app.GetValues()
	}
	for part, layers := range parts {
		for i, layer := range layers {
			if file, ok := d.files[layer]; ok {
				d.origins[fmt.Sprintf("%s.values[%d].yaml", part, i)] = file
			}
		}
	}
	return nil
}
