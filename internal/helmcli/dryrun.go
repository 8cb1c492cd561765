package helmcli

import (
	"errors"
	"regexp"
	"strings"

	"sigs.k8s.io/yaml"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// dryRunMode is the value of --dry-run.
type dryRunMode string

const (
	noDryRun     dryRunMode = ""
	clientDryRun dryRunMode = "client"
	serverDryRun dryRunMode = "server"
)

func (m *dryRunMode) String() string { return string(*m) }

func (*dryRunMode) Type() string { return "mode" }

func (m *dryRunMode) Set(text string) error {
	mode, known := map[string]dryRunMode{
		"": noDryRun, "none": noDryRun, "false": noDryRun, "true": clientDryRun, "client": clientDryRun, "server": serverDryRun,
	}[text]
	if !known {
		return errors.New("use none, client or server")
	}
	*m = mode
	return nil
}

// finishDryRun checks a rendered revision against the cluster, and returns it as Helm's dry run does.
func (d *deployment) finishDryRun(planned *kdumgrv1.Release) (*release, error) {
	_, err := d.send(d.ctx, call{validateOnly: true})
	if err != nil && d.failsDryRun(reasonOf(err)) {
		return nil, d.explain(err)
	}
	r, err := newRelease(planned)
	if err != nil {
		return nil, err
	}
	r.Info.Description = "Dry run complete"
	if d.installs {
		r.Version = 1
	} else if d.change.description != "" {
		r.Info.Description = d.change.description
	}
	if d.hideSecret {
		r.Manifest = withoutSecrets(r.Manifest)
	}
	return r, nil
}

// failsDryRun reports whether a dry run fails for a reason. Helm's dry run takes any name, and sends the cluster no objects.
func (d *deployment) failsDryRun(why reason) bool {
	switch why {
	case "NAME_IN_USE", "RELEASE_PENDING":
		return false
	case "INVALID_OBJECT", "OBJECT_REFUSED", "IMMUTABLE_FIELD", "CLUSTER_FORBIDDEN", "NAMESPACE_NOT_FOUND":
		return d.dryRun == serverDryRun
	default:
		return true
	}
}

var documentStart = regexp.MustCompile(`(?m)^---\n(# Source: .*\n)?`)

// withoutSecrets replaces each Secret in a manifest with Helm's comment.
func withoutSecrets(manifest string) string {
	var out strings.Builder
	separators := documentStart.FindAllString(manifest, -1)
	for i, document := range documentStart.Split(manifest, -1) {
		if i > 0 {
			out.WriteString(separators[i-1])
		}
		var object struct{ APIVersion, Kind string }
		if yaml.Unmarshal([]byte(document), &object) == nil && object.APIVersion == "v1" && object.Kind == "Secret" {
			document = "# HIDDEN: The Secret output has been suppressed\n"
		}
		out.WriteString(document)
	}
	return out.String()
}
