package helmcli

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

type testFlags struct {
	change          changeFlags
	filters         []string
	logs, hideNotes bool
}

func (s *session) testCommand() *cobra.Command {
	var f testFlags
	cmd := newCommand("test [RELEASE]", "Run a release's tests", 1, 1, func(args []string) error { return s.test(f, args[0]) })
	f.change.addTimeoutFlag(cmd.Flags())
	cmd.Flags().StringSliceVar(&f.filters, "filter", nil, "run only the test name=NAME, or leave out the test !name=NAME")
	cmd.Flags().BoolVar(&f.logs, "logs", false, "print the tests' logs")
	cmd.Flags().BoolVar(&f.hideNotes, "hide-notes", false, "do not print the notes")
	return cmd
}

// test prints the release with its tests' outcomes, even if a test has failed.
func (s *session) test(f testFlags, name string) error {
	r, err := s.readRelease(name, 0, releaseParts{})
	if err != nil {
		return err
	}
	tests, err := chooseTests(r.Hooks, f.filters)
	if err != nil {
		return err
	}
	var results []*kdumgrv1.TestResult
	var testErr error
	// Without a filter, a test hook runs even if it is no Pod or Job.
	if len(tests) > 0 || len(f.filters) == 0 && slices.ContainsFunc(r.Hooks, hook.isTest) {
		results, testErr = s.runTests(f, name, tests)
		if results == nil && testErr != nil {
			return testErr
		}
		r, err = s.readRelease(name, 0, releaseParts{})
		if err != nil {
			return err
		}
	}
	var text strings.Builder
	text.WriteString(r.text(releaseView{hideNotes: f.hideNotes}))
	if f.logs {
		text.WriteString("\n")
		for _, result := range results {
			fmt.Fprintf(&text, "POD LOGS: %s\n%s\n", result.GetName(), result.GetLog())
		}
	}
	return errors.Join(s.printf("%s", &text), testErr)
}

// chooseTests returns the names of the Pods and Jobs that the filters select.
func chooseTests(hooks []hook, filters []string) (tests []string, _ error) {
	var only, except []string
	for _, filter := range filters {
		if name, ok := strings.CutPrefix(filter, "name="); ok {
			only = append(only, name)
		} else if name, ok := strings.CutPrefix(filter, "!name="); ok {
			except = append(except, name)
		} else {
			return nil, fmt.Errorf("invalid --filter %q: use name=NAME or !name=NAME", filter)
		}
	}
	for _, h := range hooks {
		isChosen := (only == nil || slices.Contains(only, h.Name)) && !slices.Contains(except, h.Name)
		if h.isTest() && (h.Kind == "Pod" || h.Kind == "Job") && isChosen {
			tests = append(tests, h.Name)
		}
	}
	return tests, nil
}

// runTests returns the results of the tests that have run, and an error if not all have passed.
func (s *session) runTests(f testFlags, name string, tests []string) ([]*kdumgrv1.TestResult, error) {
	c, err := s.cluster()
	if err != nil {
		return nil, err
	}
	options := f.change.options()
	options.Timeout = durationpb.New(operationTimeout(f.change.timeout * time.Duration(max(len(tests), 1))))
	requestID := rand.Text()
	resp, err := runOperation(s.ctx, c, func(async bool) (*kdumgrv1.TestResponse, error) {
		return c.Test(s.ctx, &kdumgrv1.TestRequest{
			ClusterId: c.id, CredentialsId: c.credentialsID, Namespace: c.namespace, Name: name,
			Tests: tests, Options: options, RequestId: requestID, Async: async,
		})
	})
	if reasonOf(err) != "TEST_FAILED" {
		return resp.GetResults(), explain(err)
	}
	// If the results cannot be read, the error still names each test that has failed.
	failed, _ := c.GetOperation(s.ctx, &kdumgrv1.GetOperationRequest{OperationId: operationOf(err)})
	return failed.GetOperation().GetTestResults(), explain(err)
}
