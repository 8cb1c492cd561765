package helmcli

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"google.golang.org/grpc/status"

	"github.com/kdumgr/kdumgr/internal/client"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The functions in this file begin an error with Helm's own words, which callers match, and add kdumgr's cause after them.

const (
	clusterUnreachable = "Kubernetes cluster unreachable"
	nameInUse          = "cannot re-use a name that is still in use"
	badRepository      = "looks like %q is not a valid chart repository or cannot be reached"
	inProgress         = "another operation (install/upgrade/rollback) is in progress"
)

// errReleaseNotFound has no cause after it, because it is an answer. Tacker and Ansible look for it.
var errReleaseNotFound = errors.New("release: not found")

// reason is one of the error reasons that docs/errors.md lists.
type reason string

// reasonOf returns the reason of the server's error, or "" for any other error.
func reasonOf(err error) reason { return reason(client.ErrorInfo(err).GetReason()) }

func blamedField(err error) string { return client.BlamedField(status.Convert(err)) }

func operationOf(err error) string { return client.ErrorInfo(err).GetMetadata()["operation_id"] }

// inHelmsTerms replaces the API's names in the server's messages with what a user of Helm would type.
var inHelmsTerms = strings.NewReplacer(
	"the chart does not render: ", "",
	"The failed revision stays, as keep_on_failure asks", "The failed revision stays",
	"set options.skip_wait", "leave out --wait and --atomic",
	"set options.force_unlock", "roll the release back or uninstall it",
	"set options.take_ownership", "use --take-ownership",
	"set options.recreate_immutable to delete the object and create it again", "delete the object, so that it can be created again",
	", or set options.apply_method to client-side", "",
	"set options.helm_version to", "deploy it with the kdumgr command and --helm-version",
	"set helm_version to", "use `kdumgr template` with --helm-version",
	"set dependency_update", "use --dependency-update",
	"credentials.username", "--username",
	"options.release_labels", "--labels",
	"options.description", "--description",
	"options.max_history", "--history-max",
	"call History", "see `helm history`",
	"call Uninstall again", "run `helm uninstall` again",
	"call Upgrade", "run `helm upgrade`",
	"For each result with its log, call GetOperation", "For the logs, use --logs",
	"set_json (--set-json)", "--set-json",
	"set_literal (--set-literal)", "--set-literal",
)

// subjectFields matches the request fields without which a message would not say what it is about.
var subjectFields = regexp.MustCompile(`^(options\.|values|revision$|(chart\.)?credentials\.username$)`)

// causeOf returns the server's message, with the reason and the operation under which an operator finds the failure.
func causeOf(err error) string {
	message := strings.TrimPrefix(status.Convert(err).Message(), blamedField(err)+": ")
	if field := blamedField(err); subjectFields.MatchString(field) {
		message = strings.TrimPrefix(field, "chart.") + ": " + message
	}
	reference := string(reasonOf(err))
	if id := operationOf(err); id != "" {
		reference += ", operation " + id
	}
	return fmt.Sprintf("%s (kdumgr: %s)", inHelmsTerms.Replace(message), reference)
}

// inHelmsWords returns the server's error after Helm's words, which may be empty.
func inHelmsWords(words string, err error) error {
	if words == "" {
		return errors.New(causeOf(err))
	}
	return fmt.Errorf("%s: %s", words, causeOf(err))
}

// wordsByReason has Helm's words for the failures that are the same for all commands.
var wordsByReason = map[reason]string{
	"CLUSTER_UNREACHABLE":  clusterUnreachable,
	"CREDENTIALS_REJECTED": clusterUnreachable,
	"BUSY":                 inProgress,
	"RELEASE_PENDING":      inProgress,
	"REVISION_MISMATCH":    inProgress,
	"TIMEOUT":              "context deadline exceeded",
	"CANCELLED":            "context canceled",
	"SCHEMA_VIOLATION":     "values don't meet the specifications of the schema(s) in the following chart(s)",
	"INCOMPATIBLE_CLUSTER": "chart requires kubeVersion",
	"KIND_NOT_SERVED":      "unable to build kubernetes objects from release manifest",
	"UNAUTHENTICATED":      "the kdumgr server does not know this caller: set KDUMGR_TOKEN, KDUMGR_TOKEN_FILE or KDUMGR_CLIENT_CERT",
	"FORBIDDEN":            "the kdumgr server's policy refuses this command",
}

// explain returns a call's error as the user should read it. It returns other errors, and nil, as they are.
func explain(err error) error {
	if _, ok := errors.AsType[*client.NoAnswerError](err); ok {
		return fmt.Errorf("kdumgr-helm needs a kdumgr server, but %w; check that it runs, or set KDUMGR_SERVER", err)
	}
	switch reasonOf(err) {
	case "":
		if failed, isStatus := status.FromError(err); isStatus && err != nil {
			return fmt.Errorf("the call to the kdumgr server failed: %s (%s)", failed.Message(), failed.Code())
		}
		return err
	case "INSTANCE_NOT_FOUND", "REVISION_NOT_FOUND":
		return errReleaseNotFound
	case "INVALID_ARGUMENT":
		if blamedField(err) == "name" {
			return inHelmsWords("release name is invalid", err)
		}
	}
	return inHelmsWords(wordsByReason[reasonOf(err)], err)
}

// explainChart is explain for the error of a call that has a chart.
func explainChart(err error, chart *kdumgrv1.Chart) error {
	name, repository := chart.GetRef(), chart.GetRepositoryUrl()
	switch why := reasonOf(err); {
	case why == "INVALID_CHART" && strings.Contains(err.Error(), "missing from charts/"):
		return inHelmsWords(dependenciesMissing, err)
	case repository == "" || !strings.HasPrefix(blamedField(err), "chart"):
		return explain(err)
	case why == "VERSION_NOT_FOUND" && chart.GetVersion() != "":
		return inHelmsWords(fmt.Sprintf("chart %q version %q not found in %s repository", name, chart.GetVersion(), repository), err)
	case why == "VERSION_NOT_FOUND" || why == "CHART_NOT_FOUND":
		return inHelmsWords(fmt.Sprintf("chart %q not found in %s repository", name, repository), err)
	case why == "INVALID_REPOSITORY" || why == "SOURCE_DENIED" || why == "SOURCE_UNREACHABLE":
		return inHelmsWords(fmt.Sprintf(badRepository, repository), err)
	}
	return explain(err)
}

var failedHook = regexp.MustCompile(`^(pre|post)-(install|upgrade) hook `)

// explain returns the error of an install or an upgrade as the user should read it.
func (d *deployment) explain(err error) error {
	hook := failedHook.FindStringSubmatch(status.Convert(err).Message())
	switch why := reasonOf(err); {
	case why == "":
		return explain(err)
	case hook != nil && d.installs:
		return fmt.Errorf("failed %s-install: %w", hook[1], explain(err))
	case hook != nil:
		return fmt.Errorf("%s-upgrade hooks failed: %w", hook[1], explain(err))
	case d.installs && (why == "NAME_IN_USE" || why == "RELEASE_PENDING" || why == "BUSY"):
		return inHelmsWords(nameInUse, err)
	case why == "INSTANCE_NOT_FOUND" || why == "RELEASE_UNINSTALLED":
		return inHelmsWords(fmt.Sprintf("%q has no deployed releases", d.name), err)
	case why == "NAMESPACE_NOT_FOUND" && blamedField(err) == "namespace":
		return fmt.Errorf("create: failed to create: namespaces %q not found: create the namespace, or use --create-namespace", d.cluster.namespace)
	case why == "OBJECT_NOT_OWNED" && d.installs:
		return inHelmsWords("Unable to continue with install", err)
	case why == "OBJECT_NOT_OWNED":
		return inHelmsWords("Unable to continue with update", err)
	}
	return explainChart(err, d.source)
}

// withUndo puts before an error what --atomic has done about it.
func (d *deployment) withUndo(err error, undo kdumgrv1.UndoState) error {
	verb, doing, done := "upgrade", "rolling back", "rolled back"
	if d.installs {
		verb, doing, done = "install", "uninstalling", "uninstalled"
	}
	switch undo {
	case kdumgrv1.UndoState_UNDO_STATE_SUCCEEDED:
		return fmt.Errorf("release %s failed, and has been %s due to atomic being set: %w", d.name, done, err)
	case kdumgrv1.UndoState_UNDO_STATE_FAILED:
		return fmt.Errorf("an error occurred while %s the release. original %s error: %w", doing, verb, err)
	default:
		if strings.Contains(err.Error(), "because no revision was ever deployed") {
			return fmt.Errorf("unable to find a previously successful release when attempting to rollback. original upgrade error: %w", err)
		}
		return err
	}
}
