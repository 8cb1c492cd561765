package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) printOperations(operations ...*kdumgrv1.Operation) {
	table(s, "ID KIND CLUSTER TARGET STATE CREATED REASON", operations, func(op *kdumgrv1.Operation) []string {
		target := strings.TrimPrefix(op.GetNamespace()+"/"+op.GetName(), "/")
		return []string{op.GetId(), word(op.GetKind()), op.GetClusterId(), target, word(op.GetState()), when(op.GetCreateTime()), op.GetError().GetReason()}
	})
}

// printOutcomes prints the results of a stack's apps, or of tests.
func (s *session) printOutcomes(op *kdumgrv1.Operation) {
	if s.printTests(op.GetTestResults(), false); len(op.GetApps()) > 0 {
		s.printApps(op.GetApps())
	}
}

// await follows an operation to its end, and fails unless that is one of the states.
func (s *session) await(op *kdumgrv1.Operation, good ...kdumgrv1.OperationState) error {
	op, err := s.follow(op)
	if err == nil {
		err = s.print(&kdumgrv1.GetOperationResponse{Operation: op}, func() { s.printOperations(op) })
	}
	if err == nil && !slices.Contains(good, op.GetState()) {
		err = fmt.Errorf("%s (%s)", plain(op.GetError().GetMessage()), op.GetError().GetReason())
	}
	return err
}

func (s *session) operationCommands() *cobra.Command {
	const succeeded = kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED
	filter, stop := &kdumgrv1.ListOperationsRequest{}, &kdumgrv1.CancelOperationRequest{}
	list := s.command("list [NAME]", "List the last operations", cobra.MaximumNArgs(1), func(args []string) error {
		filter.ClusterId, filter.Namespace, filter.Name = s.cluster, s.namespace, cmp.Or(args...)
		return ask(s, filter, s.ListOperations, func(resp *kdumgrv1.ListOperationsResponse) { s.printOperations(resp.GetOperations()...) })
	})
	list.Flags().Int32VarP(&filter.PageSize, "max", "m", 20, "how many")
	list.Flags().Var(enumFlag[kdumgrv1.OperationState]{&filter.State}, "state", "only those in this state")
	list.Flags().Var(enumFlag[kdumgrv1.OperationKind]{&filter.Kind}, "kind", "only those of this kind")
	cancel := s.command("cancel ID", "Stop an operation, and wait for its undo", cobra.ExactArgs(1), func(args []string) error {
		stop.OperationId = args[0]
		resp, err := s.CancelOperation(s.ctx, stop)
		if err != nil {
			return err
		}
		return s.await(resp.GetOperation(), succeeded, kdumgrv1.OperationState_OPERATION_STATE_CANCELLED)
	})
	cancel.Flags().BoolVar(&stop.SkipUndo, "skip-undo", false, "leave what it has done")
	return group("operation", "Follow and cancel operations", s.withPlace(list), cancel,
		s.command("get ID", "Show an operation", cobra.ExactArgs(1), func(args []string) error {
			return ask(s, &kdumgrv1.GetOperationRequest{OperationId: args[0]}, s.GetOperation, func(resp *kdumgrv1.GetOperationResponse) {
				op := resp.GetOperation()
				s.printOperations(op)
				s.printOutcomes(op)
				if s.warn(op.GetWarnings()); op.GetError() != nil {
					s.printf("%s\n", plain(op.GetError().GetMessage()))
				}
			})
		}),
		s.command("watch ID", "Follow an operation to its end, and fail if it does", cobra.ExactArgs(1), func(args []string) error {
			resp, err := s.GetOperation(s.ctx, &kdumgrv1.GetOperationRequest{OperationId: args[0]})
			if err != nil {
				return err
			}
			return s.await(resp.GetOperation(), succeeded)
		}))
}
