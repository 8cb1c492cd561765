package cli

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// translator puts the server's errors and warnings into the command line's words.
//
// The server advises in the API's words: "call Heal", "set options.force_unlock". The translator replaces an RPC with a command
// that the user can paste, and a request field with the flag or the file that sets it. It leaves alone what the server quotes.
type translator struct {
	// cmd is the command whose flags the advice may name.
	cmd    *cobra.Command
	target target
	// connectionFlags ends each suggested command. See typedConnectionFlags.
	connectionFlags string
	// origins has the file or the flag that each values layer came from, by its field, such as "values[1].yaml".
	origins map[string]string
	// stack is the request of "stack apply", in which errors refer to apps by their index.
	stack *kdumgrv1.ApplyStackRequest
	// apps are those of a stack's operation, whose error repeats their errors.
	apps []*kdumgrv1.StackApp
	// fleetFile is the file of "fleet plan" or "fleet apply", in which errors name their line.
	fleetFile *document
}

func newTranslator(cmd *cobra.Command) translator {
	return translator{cmd: cmd, connectionFlags: typedConnectionFlags(cmd.Flags()), origins: map[string]string{}}
}

// forOperation returns a translator for an operation's messages. They name the flags of the command that starts such an operation.
func (t translator) forOperation(op *kdumgrv1.Operation) translator {
	t.target, t.apps = targetOf(op), op.GetApps()
	t.target.operation = op.GetId()
	kind := strings.ReplaceAll(enumWord(op.GetKind()), "-", "")
	if strings.HasSuffix(kind, "stack") {
		t.target = target{cluster: op.GetClusterId(), stack: op.GetName(), operation: op.GetId()}
	}
	for rpcName, command := range commandForRPC {
		if !strings.EqualFold(rpcName, kind) {
			continue
		}
		if cmd, _, err := t.cmd.Root().Find(strings.Fields(command)); err == nil {
			t.cmd = cmd
		}
	}
	return t
}

// forApp returns a translator for the messages of one app of a stack.
func (t translator) forApp(app *kdumgrv1.StackApp) translator {
	t.target, t.apps, t.stack = targetOf(app), nil, nil
	t.target.operation = app.GetOperationId()
	return t
}

// forFleet returns a translator whose commands act on a fleet's newest revision, and on its present wave.
func (t translator) forFleet(fleet *kdumgrv1.Fleet) translator {
	t.target = target{fleet: fleet.GetName(), wave: fleet.GetWave(), revision: fmt.Sprint(fleet.GetRevision())}
	return t
}

// forSite returns a translator for the messages of one site. Their fields are those of the site's own operation, not the file's.
func (t translator) forSite(releaseName string, site *kdumgrv1.Site) translator {
	t.target.cluster, t.target.namespace, t.target.instance = site.GetClusterId(), site.GetNamespace(), releaseName
	t.target.operation, t.origins, t.fleetFile = site.GetOperationId(), nil, nil
	return t
}

// command returns the command that makes an RPC for the translator's target.
func (t translator) command(rpcName string) string {
	return "kdumgr " + t.target.fill(commandForRPC[rpcName]) + t.connectionFlags
}

// startsWithVerb matches a message whose subject is the blamed field, as in "name: is required".
var startsWithVerb = regexp.MustCompile(`^(is|has|must|needs|may|would) `)

// errorText returns an error's message for a terminal.
func (t translator) errorText(failure *kdumgrv1.OperationError) string {
	field := failure.GetField()
	var prefix string
	message, hasField := strings.CutPrefix(failure.GetMessage(), field+": ")
	switch {
	case hasField && startsWithVerb.MatchString(message):
		prefix = t.describeField(field) + " "
	case hasField:
		prefix = t.describeField(field) + ": "
	}
	if app := t.appOf(field); app != nil {
		if name := fmt.Sprintf("app %q", app.GetName()); strings.HasPrefix(prefix, name) {
			// The server names the app at the end of the message. Once is enough.
			message = strings.TrimSuffix(message, " (in "+name+")")
		}
		t.target = target{cluster: cmp.Or(app.GetClusterId(), t.target.cluster), namespace: app.GetNamespace(), instance: app.GetName()}
	}
	allowed, relaysText := wordsInRelayedText[failure.GetReason()]
	message = t.translateWords(message, func(word string) bool { return !relaysText || slices.Contains(allowed, ownFieldName(word)) })
	for _, app := range t.apps {
		if cause := app.GetError(); cause != nil {
			message = strings.Replace(message, cause.GetMessage(), t.forApp(app).errorText(cause), 1)
		}
	}
	return sanitize(prefix + message)
}

// warningText returns a warning in the command line's words. A warning has no reason that would tell whether it repeats a
// cluster's text, so only RPCs and fields of options are translated, which nobody but kdumgr writes.
func (t translator) warningText(warning string) string {
	field, rest, _ := strings.Cut(warning, ": ")
	if origin, ok := t.origins[field]; ok {
		// The rest is about the user's own values.
		return origin + ": " + rest
	}
	if t.fleetFile != nil {
		firstWord, _, _ := strings.Cut(field, " ")
		if t.fleetFile.lineOf(firstWord) > 0 {
			return t.fleetFile.placeOf(firstWord) + ": " + warning
		}
	}
	return t.translateWords(warning, func(word string) bool {
		return commandForRPC[word] != "" || strings.HasPrefix(word, "options.") || word == "max_history"
	})
}

// The words that the server uses when a change fails in the cluster, and when it cannot download from a repository.
var (
	deployAdvice = []string{
		"keep_on_failure", "stuck_after", "timeout", "skip_hooks", "skip_wait", "recreate_immutable", "skip_create_namespace", "force",
		"Heal", "Status", "GetLogs", "GetOperation", "InitCluster",
	}
	downloadAdvice = []string{"pass_credentials", "plain_http", "ca", "store_path", "AddRepository"}
)

// wordsInRelayedText has the reasons whose messages repeat text from a chart, from values, from a cluster or from a repository,
// without quotation marks. Such text could contain any word, so only the listed words are translated.
var wordsInRelayedText = map[string][]string{
	"TEMPLATE_ERROR":      {"helm_version"},
	"SCHEMA_VIOLATION":    {"helm_version"},
	"INVALID_VALUES":      nil,
	"POST_RENDER_FAILED":  nil,
	"NOT_SCALABLE":        nil,
	"INVALID_CHART":       {"dependency_update"},
	"INVALID_OBJECT":      {"strict", "keep_on_failure", "apply_method"},
	"APP_FAILED":          {"GetStack", "ApplyStack", "DeleteStack"},
	"HOOK_FAILED":         deployAdvice,
	"OBJECT_FAILED":       deployAdvice,
	"OBJECT_REFUSED":      deployAdvice,
	"IMMUTABLE_FIELD":     deployAdvice,
	"TEST_FAILED":         deployAdvice,
	"STUCK":               deployAdvice,
	"TIMEOUT":             deployAdvice,
	"CANCELLED":           deployAdvice,
	"CLUSTER_FORBIDDEN":   deployAdvice,
	"CLUSTER_ERROR":       deployAdvice,
	"CLUSTER_UNREACHABLE": deployAdvice,
	"SOURCE_DENIED":       downloadAdvice,
	"SOURCE_UNREACHABLE":  downloadAdvice,
}

// tokenPattern splits a message into quotations, words and single characters, so that the tokens joined are the message again.
var tokenPattern = regexp.MustCompile(`(?s)"(?:[^"\\]|\\.)*"|` + "`[^`]*`" + `|options\.` + upgradeCRDsPhrase + `|[^\s"]+|.`)

// rpcLeadIns are the words after which a name such as Test or Status is an RPC, and not a Kubernetes kind or plain English.
var rpcLeadIns = []string{"call", "with", "see", "use"}

// oneWordFields are fields that are also English words. They count as fields only after "set" or "with".
var oneWordFields = []string{"devel", "force", "prune", "strict", "validate", "verify"}

// leadInReplacements change the word before a translated name to suit a command or a flag.
var leadInReplacements = map[string]string{"call": "run", "Call": "Run", "set": "use", "Set": "Use"}

// setsValue matches the words after a field that give it a value. In "set strict to refuse them", no value follows "to".
var setsValue = regexp.MustCompile(`^ to (\d|client-side)`)

// translateWords replaces the RPCs and the fields in a text, if isAllowed accepts them and they are outside quotation marks.
func (t translator) translateWords(text string, isAllowed func(word string) bool) string {
	tokens := tokenPattern.FindAllString(text, -1)
	// A space is a token too, so the previous word is two tokens back.
	const wordStep = 2
	for i, token := range tokens {
		word := strings.Trim(token, "().,;:")
		if !isAllowed(word) {
			continue
		}
		var leadIn string
		if i >= wordStep {
			leadIn = tokens[i-wordStep]
		}
		// In "with Adopt or Upgrade", the second RPC has the lead-in of the first.
		continuesList := (leadIn == "or" || leadIn == "and") && i >= 2*wordStep && strings.HasPrefix(tokens[i-2*wordStep], "`kdumgr ")
		if continuesList {
			leadIn = "with"
		}
		counterpart := t.counterpartOf(word, strings.ToLower(leadIn))
		if counterpart == "" {
			continue
		}
		tokens[i] = strings.Replace(token, word, counterpart, 1)
		// "set" also suits a flag that is given a value, as in "set --helm-version to 4".
		hasValue := strings.EqualFold(leadIn, "set") && setsValue.MatchString(strings.Join(tokens[i+1:min(i+5, len(tokens))], ""))
		if replacement, ok := leadInReplacements[leadIn]; ok && !hasValue {
			tokens[i-wordStep] = replacement
		}
	}
	return strings.Join(tokens, "")
}

// counterpartOf returns the command for an RPC, the flag or the argument for a field, and "" for any other word.
// leadIn is the previous word, which tells a name from plain English.
func (t translator) counterpartOf(word, leadIn string) string {
	if commandForRPC[word] != "" {
		isEnglishWord := word[1:] == strings.ToLower(word[1:])
		if isEnglishWord && !slices.Contains(rpcLeadIns, leadIn) {
			return ""
		}
		return "`" + t.command(word) + "`"
	}
	isOneWordField := slices.Contains(oneWordFields, word) && (leadIn == "set" || leadIn == "with")
	if isOneWordField || strings.ContainsAny(word, "_.") {
		return t.nameOfField(word)
	}
	return ""
}

// nameOfField returns the flag or the argument of the translator's command that sets a field, or "" if there is none.
func (t translator) nameOfField(field string) string {
	use := flagForField(field)
	flag := t.cmd.Flags().Lookup(use.name)
	if t.cmd.Parent().Name() == "stack" || t.cmd.Flags().Lookup("filename") != nil {
		// The keys of a stack file or a fleet file are the API's fields, so a field is the right name unless a flag has replaced it.
		if flag == nil || !flag.Changed {
			return ""
		}
	}
	if flag == nil || flag.Hidden {
		return argumentForField[ownFieldName(field)]
	}
	return use.String()
}

// describeField names the field that an error blames as the user knows it: by a file, a flag or an app's name.
func (t translator) describeField(field string) string {
	if origin, ok := t.origins[field]; ok {
		return origin
	}
	if name := t.nameOfField(field); name != "" {
		return name
	}
	if t.fleetFile != nil {
		return t.fleetFile.placeOf(field) + ": " + field
	}
	// The field may be a part of an app, of a flag's file or of a flag's list: apps[4].chart, post_render.labels, restart[0].
	outer, inner, _ := strings.Cut(field, ".")
	outerField, index, _ := strings.Cut(outer, "[")
	name := t.nameOfField(outerField)
	if app := t.appOf(field); app.GetName() != "" {
		name, index = fmt.Sprintf("app %q", app.GetName()), ""
	}
	switch {
	case name == "":
		return field
	case inner == "":
		return name
	case index != "":
		return name + ": [" + index + "." + inner
	default:
		return name + ": " + inner
	}
}

// appOf returns the app that a field such as apps[4].chart is in, or nil.
func (t translator) appOf(field string) *kdumgrv1.App {
	var index int
	if _, err := fmt.Sscanf(field, "apps[%d]", &index); err != nil {
		return nil
	}
	if index < 0 || index >= len(t.stack.GetApps()) {
		return nil
	}
	return t.stack.GetApps()[index]
}
