package cli

import (
	"slices"

	"github.com/spf13/cobra"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	operationSucceeded = kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED
	operationCancelled = kdumgrv1.OperationState_OPERATION_STATE_CANCELLED
)

func (s *session) operationCommands() *cobra.Command {
	return newGroup("operation", "List, follow and cancel operations",
		s.operationListCommand(), s.operationGetCommand(), s.operationWatchCommand(), s.operationCancelCommand())
}

func (s *session) operationListCommand() *cobra.Command {
	req := &kdumgrv1.ListOperationsRequest{}
	const short = "List the latest operations, or those of one instance or stack"
	cmd := s.newCommand("list [NAME]", short, cobra.MaximumNArgs(1), func(args []string) error {
		req.ClusterId, req.Namespace, req.Name = s.cluster, s.namespace, optionalArg(args, 0)
		return call(s, req, s.ListOperations, func(resp *kdumgrv1.ListOperationsResponse) {
			s.printOperations(resp.GetOperations()...)
			// A list for a period would otherwise look complete.
			if req.GetSinceTime() != nil && resp.GetNextPageToken() != "" {
				s.warn("this period has older operations too: raise --max, or use --until")
			}
		})
	})
	cmd.Flags().Int32VarP(&req.PageSize, "max", "m", 20, "how many operations to list")
	cmd.Flags().Var(enumFlag[kdumgrv1.OperationState]{&req.State}, "state", "list only the operations in this state, such as failed")
	cmd.Flags().Var(enumFlag[kdumgrv1.OperationKind]{&req.Kind}, "kind", "list only the operations of this kind, such as upgrade")
	cmd.Flags().StringVar(&req.Caller, "caller", "", "list only the operations that the caller with this `name` has requested")
	cmd.Flags().Var(timeFlag{&req.SinceTime}, "since", "list only the operations from this time on, such as 2h or '2026-03-01 14:30'")
	cmd.Flags().Var(timeFlag{&req.UntilTime}, "until", "list only the operations before this time")
	return s.withClusterAndNamespace(cmd)
}

func (s *session) operationGetCommand() *cobra.Command {
	return s.newCommand("get ID", "Show an operation, with its warnings and its error", cobra.ExactArgs(1), func(args []string) error {
		return call(s, &kdumgrv1.GetOperationRequest{OperationId: args[0]}, s.GetOperation, func(resp *kdumgrv1.GetOperationResponse) {
			op := resp.GetOperation()
			s.translator = s.translator.forOperation(op)
			s.printOperations(op)
			s.printOperationResults(op)
			s.printWarnings(s.translator, op.GetWarnings())
			if op.GetError() != nil {
				s.printf("%s\n", s.translator.errorText(op.GetError()))
			}
		})
	})
}

func (s *session) operationWatchCommand() *cobra.Command {
	const short = "Follow an operation to its end, and fail unless it succeeds"
	return s.newCommand("watch ID", short, cobra.ExactArgs(1), func(args []string) error {
		resp, err := s.GetOperation(s.ctx, &kdumgrv1.GetOperationRequest{OperationId: args[0]})
		if err != nil {
			return err
		}
		return s.waitForState(resp.GetOperation(), operationSucceeded)
	})
}

func (s *session) operationCancelCommand() *cobra.Command {
	req := &kdumgrv1.CancelOperationRequest{}
	const short = "Stop an operation, and wait until its changes are undone"
	cmd := s.newCommand("cancel ID", short, cobra.ExactArgs(1), func(args []string) error {
		req.OperationId = args[0]
		resp, err := s.CancelOperation(s.ctx, req)
		if err != nil {
			return err
		}
		return s.waitForState(resp.GetOperation(), operationSucceeded, operationCancelled)
	})
	cmd.Flags().BoolVar(&req.SkipUndo, "skip-undo", false, "do not undo what the operation has changed so far")
	return cmd
}

// waitForState follows an operation to its end and prints it. It returns the operation's error unless it ends in a wanted state.
func (s *session) waitForState(op *kdumgrv1.Operation, wanted ...kdumgrv1.OperationState) error {
	ended, err := s.follow(op)
	if err != nil {
		return err
	}
	if err := s.print(&kdumgrv1.GetOperationResponse{Operation: ended}, func() { s.printOperations(ended) }); err != nil {
		return err
	}
	if slices.Contains(wanted, ended.GetState()) {
		return nil
	}
	return s.explainFailure(ended.GetError())
}

func (s *session) printOperations(operations ...*kdumgrv1.Operation) {
	printTable(s, "ID KIND CLUSTER TARGET STATE CREATED REASON CALLER", operations, func(op *kdumgrv1.Operation) []string {
		return []string{
			op.GetId(), enumWord(op.GetKind()), op.GetClusterId(), namespacedName(op.GetNamespace(), op.GetName()),
			enumWord(op.GetState()), localTime(op.GetCreateTime()), op.GetError().GetReason(), callerAndFleet(op),
		}
	})
}

// callerAndFleet returns an operation's caller, and the fleet if one has started the operation in that caller's name.
func callerAndFleet(op *kdumgrv1.Operation) string {
	if op.GetFleet() == "" {
		return op.GetCaller()
	}
	return op.GetCaller() + " (fleet " + op.GetFleet() + ")"
}

// printOperationResults prints the result of each test or of each app of a stack, if the operation has any.
func (s *session) printOperationResults(op *kdumgrv1.Operation) {
	s.printTestResults(op.GetTestResults(), false)
	if len(op.GetApps()) > 0 {
		s.printApps(op.GetApps())
	}
}
