package lifecycle

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// maxTestResultBytes keeps the results, with their logs, well within an operation's record.
	maxTestResultBytes = 1 << 20
	// maxQuotedLogBytes is how much of a failed test's log the operation's error quotes.
	maxQuotedLogBytes = 300
)

// Test runs the tests of an instance's chart. It finds the instance and has the request accepted as an
// operation, which then runs change.test.
func (s *Service) Test(ctx context.Context, req *kdumgrv1.TestRequest) (*kdumgrv1.TestResponse, error) {
	op, instance, err := submit(ctx, s, kdumgrv1.OperationKind_OPERATION_KIND_TEST, req, s.resolveTest)
	return &kdumgrv1.TestResponse{Operation: op, Instance: instance, Results: op.GetTestResults()}, err
}

func (s *Service) resolveTest(ctx context.Context, req *kdumgrv1.TestRequest, target kdu.Target) (resolved, error) {
	if err := checkNames("tests", req.GetTests()); err != nil {
		return resolved{}, err
	}
	return s.resolveInstance(ctx, req, target)
}

// test is the operation: choose the revision, and run its test hooks. There is nothing to undo.
func (c *change) test(ctx context.Context, req *kdumgrv1.TestRequest) error {
	c.run.NoteNothingChanged()
	p := c.forward()
	// A server that resumes the operation tests the same revision. The phase is never set, so testing a
	// release that another tool installed does not make it an instance.
	if p.revision().UID == "" {
		base, err := c.baseRevision(req)
		if err != nil {
			return err
		}
		p.setRevision(base)
	}
	if c.release.Exists() {
		newest := c.release.Newest()
		c.setResult(addRecordFields(c.release.Describe(newest, false), c.instanceRecord, newest))
	}
	if err := c.release.RunTests(ctx, p.revision(), req.GetTests(), c.addTestResult); err != nil {
		return kdu.FromContextError(ctx, err, "running the tests")
	}
	if c.instanceRecord.GetInstance() != nil {
		// A test saves no instance. Its result does not depend on this write, and the next check makes up for a failure.
		_ = c.saveObservation(ctx, c.check(ctx))
	}
	return testFailure(c.run.Record.GetOperation().GetTestResults())
}

func (c *change) addTestResult(result *kdumgrv1.TestResult) {
	op := c.run.Record.GetOperation()
	if proto.Size(op) > maxTestResultBytes {
		result.Log = ""
		c.run.Warn("the logs of the later tests are left out, as there is no room for them")
	}
	op.TestResults = append(op.TestResults, result)
}

// testFailure returns TestFailed if any test did not pass.
func testFailure(results []*kdumgrv1.TestResult) error {
	var failures []string
	for _, result := range results {
		if result.GetPassed() {
			continue
		}
		failure := result.GetMessage()
		if log := strings.TrimSpace(result.GetLog()); log != "" {
			failure += fmt.Sprintf("; its log ends: %q", log[max(0, len(log)-maxQuotedLogBytes):])
		}
		failures = append(failures, failure)
	}
	if len(failures) == 0 {
		return nil
	}
	return kdu.Errorf(kdu.TestFailed, "%d of %d tests failed: %s. For each result with its log, call GetOperation",
		len(failures), len(results), kdu.Enumerate(failures, "; "))
}
