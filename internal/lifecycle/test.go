package lifecycle

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// maxTestLogs keeps the results well within an operation's record.
const maxTestLogs = 1 << 20

// Test runs the tests of an instance's chart.
func (s *Service) Test(ctx context.Context, req *kdumgrv1.TestRequest) (*kdumgrv1.TestResponse, error) {
	op, instance, err := s.submitTo(ctx, kdumgrv1.OperationKind_OPERATION_KIND_TEST, req, checkNames("tests", req.GetTests()))
	return &kdumgrv1.TestResponse{Operation: op, Instance: instance, Results: op.GetTestResults()}, err
}

func (s *Service) test(ctx context.Context, run *operation.Run) error {
	req := &kdumgrv1.TestRequest{}
	return s.change(ctx, run, req, func(ctx context.Context, c *change) error {
		pass, op := c.journal.GetChange(), run.Record.GetOperation()
		if pass.GetSecretUid() == "" {
			base, err := c.base(req)
			if err != nil {
				return err
			}
			// The pass never begins, so a foreign release does not become an instance by being tested.
			pass.Revision, pass.SecretUid = base.Number, base.UID
		}
		if revisions := c.release.Revisions(); len(revisions) > 0 {
			newest := revisions[len(revisions)-1]
			c.setResult(decorate(c.release.Describe(newest, false), c.record, newest))
		}
		err := c.release.Test(ctx, connector.RevisionID{Number: pass.GetRevision(), UID: pass.GetSecretUid()}, req.GetTests(), func(result *kdumgrv1.TestResult) {
			if proto.Size(op) > maxTestLogs {
				result.Log = ""
				run.Warn("the logs of the later tests are left out, as there is no room for them")
			}
			op.TestResults = append(op.TestResults, result)
		})
		return cmp.Or(kdu.FromContextError(ctx, err, "running the tests"), testFailure(op.GetTestResults()))
	})
}

func testFailure(results []*kdumgrv1.TestResult) error {
	const mostLog = 300
	var failures []string
	for _, result := range results {
		if log := strings.TrimSpace(result.GetLog()); !result.GetPassed() && log != "" {
			failures = append(failures, fmt.Sprintf("%s; its log ends: %q", result.GetMessage(), log[max(0, len(log)-mostLog):]))
		} else if !result.GetPassed() {
			failures = append(failures, result.GetMessage())
		}
	}
	if len(failures) == 0 {
		return nil
	}
	return kdu.Errorf(kdu.TestFailed, "%d of %d tests failed: %s. GetOperation has each result with its log", len(failures), len(results), kdu.Enumerate(failures, "; "))
}
