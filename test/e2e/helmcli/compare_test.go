package helmcli

import (
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// pair runs each command line through Helm 3 and through kdumgr-helm, each in a namespace and a directory of its own.
type pair struct {
	*Fixture
	helm, ours *shell
}

func newPair(f *Fixture, variables ...string) pair {
	f.Helper()
	return pair{
		Fixture: f,
		helm:    newShell(f.InNamespace(f.Namespace+"-h"), f.Tool(sandbox.Helm3).Path).with(variables...),
		ours:    kdumgrShell(f.InNamespace(f.Namespace + "-k")).with(variables...),
	}
}

func (p pair) both() []*shell { return []*shell{p.helm, p.ours} }

func (p pair) createNamespaces() pair {
	for _, s := range p.both() {
		s.CreateNamespaceForPods()
	}
	return p
}

var changesRelease = regexp.MustCompile(`helm (install|upgrade|rollback|uninstall|delete|del|un|test) `)

// compare runs each line of a script, and compares the exit codes, the outputs and, after a change, the releases and their
// live objects. A line that must fail ends with " !! " and the words with which both errors begin.
func (p pair) compare(script string) {
	p.Helper()
	for line := range strings.Lines(strings.TrimSpace(script)) {
		line, firstWords, mustFail := strings.Cut(strings.TrimSpace(line), " !! ")
		outcomes, _ := Concurrently(2, func(i int) (outcome, error) { return p.both()[i].try(line), nil })
		helm, ours := outcomes[0], outcomes[1]
		require.Equal(p, mustFail, helm.exitCode != 0, "with Helm: %s\n%+v", line, helm)
		require.Equal(p, helm.exitCode, ours.exitCode, "%s\n%+v", line, ours)
		assert.Equal(p, p.helm.normalize(helm.stdout), p.ours.normalize(ours.stdout), line)
		if mustFail {
			assert.Contains(p, "\n"+p.helm.normalize(helm.stderr), "\nError: "+firstWords, "with Helm: %s", line)
			assert.Regexp(p, "^"+regexp.QuoteMeta("Error: "+firstWords), p.ours.normalize(ours.stderr), line)
		} else {
			assert.Empty(p, ours.stderr, line)
		}
		if changesRelease.MatchString(line) {
			assert.Equal(p, p.helm.state(), p.ours.state(), line)
		}
	}
}

var (
	times = regexp.MustCompile(`\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z| \+0000 UTC)|\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}`)
	// A table's padding depends on how many digits its times have, and on the causes.
	padding = regexp.MustCompile(`(?m) +(\t|$)`)
	// cause matches what follows Helm's words in the description of a failed revision.
	cause = regexp.MustCompile(`(?m)((Release|Upgrade|Rollback) \\?"[\w-]+\\?" failed: ).*$`)
)

// normalize removes what may differ: the namespace, the directory, times, and the causes of failures.
func (s *shell) normalize(text string) string {
	text = strings.NewReplacer(s.Namespace, "$NS", s.home, "$HOME").Replace(text)
	if times.MatchString(text) {
		text = padding.ReplaceAllString(times.ReplaceAllString(text, "TIME"), "$1")
	}
	return cause.ReplaceAllString(text, "${1}CAUSE")
}

// state returns the revisions and the live objects in the namespace, as YAML.
func (s *shell) state() string {
	s.Helper()
	var all []map[string]any
	for _, kind := range []string{"Secret", "ConfigMap", "Service", "Deployment.apps", "Job.batch"} {
		list, err := s.Resource(kind).List(s.Ctx, metav1.ListOptions{})
		require.NoError(s, err)
		for _, object := range list.Items {
			if strings.HasPrefix(object.GetName(), RecordPrefix) {
				all = append(all, s.revisionIn(object))
			} else if object.GetName() != "kube-root-ca.crt" && object.GetName() != "migrate" {
				all = append(all, withoutGeneratedFields(object))
			}
		}
	}
	encoded, err := json.Marshal(all)
	require.NoError(s, err)
	// The namespace goes before the encoding as YAML, which breaks long lines.
	generalized := strings.NewReplacer(s.Namespace, "$NS", base64.StdEncoding.EncodeToString([]byte(s.Namespace)), "$NS").Replace(string(encoded))
	text, err := yaml.JSONToYAML([]byte(generalized))
	require.NoError(s, err)
	return s.normalize(string(text))
}

// revisionIn decodes a release Secret, and adds the Secret's labels other than kdumgr's own and the times.
func (s *shell) revisionIn(secret unstructured.Unstructured) (revision map[string]any) {
	s.Helper()
	data, _, _ := unstructured.NestedString(secret.Object, "data", "release")
	unzipped, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, base64.NewDecoder(base64.StdEncoding, strings.NewReader(data))))
	require.NoError(s, err)
	require.NoError(s, json.NewDecoder(unzipped).Decode(&revision))
	description, _, _ := unstructured.NestedString(revision, "info", "description")
	description, _, failed := strings.Cut(description, " failed: ")
	require.NoError(s, unstructured.SetNestedField(revision, description, "info", "description"))
	labels := secret.GetLabels()
	maps.DeleteFunc(labels, func(key, _ string) bool { return strings.HasPrefix(key, "kdumgr/") || strings.HasSuffix(key, "At") })
	if failed && labels["status"] == "superseded" {
		// The manual lists this difference: Helm marks a failed install as superseded once an upgrade has followed it.
		labels["status"] = "failed"
		require.NoError(s, unstructured.SetNestedField(revision, "failed", "info", "status"))
	}
	revision["labels"] = labels
	return revision
}

func withoutGeneratedFields(object unstructured.Unstructured) map[string]any {
	for _, path := range []string{
		"status", "metadata/uid", "metadata/resourceVersion", "metadata/creationTimestamp", "metadata/managedFields", "metadata/generation",
		"spec/clusterIP", "spec/clusterIPs",
	} {
		unstructured.RemoveNestedField(object.Object, strings.Split(path, "/")...)
	}
	// A controller writes this annotation a moment after each change.
	unstructured.RemoveNestedField(object.Object, "metadata", "annotations", "deployment.kubernetes.io/revision")
	if object.GetKind() == "Job" {
		// A Job's selector and labels have its UID.
		return map[string]any{"job": object.GetName()}
	}
	return object.Object
}

// newRepository serves testdata/nf at 1.0.0, and at 1.1.0 and 2.0.0-rc.1 with another default tag. The versions are signed.
// It returns the repository, a directory with its files, and the public key's file.
func newRepository(f *Fixture) (_ *WebServer, directory, keyring string) {
	f.Helper()
	public, secret := NewPGPKey(f)
	s := newShell(f, f.Tool(sandbox.Helm3).Path).with("SECRET=" + f.WriteFile("secring.gpg", secret))
	s.run(`set -e; pack() { helm package nf -d repo --version $1 --sign --key vendor --keyring $SECRET; }
		pack 1.0.0; sed -i.old 's/tag: "1"/tag: "2"/' nf/values.yaml; rm nf/*.old; pack 1.1.0; pack 2.0.0-rc.1; helm repo index repo`)
	directory = filepath.Join(s.home, "repo")
	entries, err := os.ReadDir(directory)
	require.NoError(f, err)
	web := f.NewWebServer(nil)
	for _, entry := range entries {
		web.Put("/"+entry.Name(), []byte(f.ReadAll(filepath.Join(directory, entry.Name()))))
	}
	return web, directory, f.WriteFile("pubring.gpg", public)
}
