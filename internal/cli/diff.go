package cli

import (
	"strings"

	"github.com/fatih/color"
	"google.golang.org/protobuf/proto"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// dryRunResponse is the response to a request with validate_only.
type dryRunResponse interface {
	proto.Message
	GetChanges() []*kdumgrv1.Change
	GetWarnings() []string
}

// dryRun sends a request that has validate_only, and prints what would change. The warnings are printed in every output format.
func dryRun[Req proto.Message, Resp dryRunResponse](s *session, req Req, send rpc[Req, Resp]) error {
	s.translator.target = targetOf(req)
	resp, err := send(s.ctx, req)
	if err != nil {
		return err
	}
	s.printWarnings(s.translator, resp.GetWarnings())
	if upgrade, ok := proto.Message(resp).(*kdumgrv1.UpgradeResponse); ok {
		s.warnOfKeptValues(upgrade.GetKeptValues())
	}
	if err := s.print(resp, func() { s.printChanges(resp.GetChanges()) }); err != nil {
		return err
	}
	return s.exitIfChanged(len(resp.GetChanges()) > 0)
}

func (s *session) printChanges(changes []*kdumgrv1.Change) {
	counts := map[string]int{}
	for _, change := range changes {
		action := enumWord(change.GetAction())
		counts[action]++
		if change.GetRecreate() {
			action = "recreate"
		}
		s.printf("%s\n", bold(action+" "+change.GetKind()+" "+namespacedName(change.GetNamespace(), change.GetName())))
		s.printDiff(change.GetDiff())
		s.printf("\n")
	}
	s.printf("%d to create, %d to update, %d to delete\n", counts["create"], counts["update"], counts["delete"])
}

// printDiff prints a unified diff without its "---" and "+++" lines, since printChanges has already named the object.
func (s *session) printDiff(diff string) {
	const headerLines = 2
	lines := strings.Split(strings.TrimSuffix(sanitize(diff), "\n"), "\n")
	for _, line := range lines[min(headerLines, len(lines)):] {
		switch {
		case strings.HasPrefix(line, "+"):
			line = color.GreenString("%s", line)
		case strings.HasPrefix(line, "-"):
			line = color.RedString("%s", line)
		case strings.HasPrefix(line, "@"):
			line = color.CyanString("%s", line)
		}
		s.printf("%s\n", line)
	}
}
