package render

import (
	"bytes"
	"encoding/gob"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// smallCluster returns the APIs of a Kubernetes 1.33 that serves only Secrets and Namespaces, as a worker receives them.
func smallCluster(t *testing.T) *kube.APIs {
	t.Helper()
	var encoded bytes.Buffer
	require.NoError(t, gob.NewEncoder(&encoded).Encode(struct {
		Version version.Info
		Kinds   map[schema.GroupKind][]kube.Resource
		Names   map[string]bool
	}{
		Version: version.Info{GitVersion: "v1.33.1", Major: "1", Minor: "33"},
		Kinds: map[schema.GroupKind][]kube.Resource{
			kube.Secrets.GroupKind(): {kube.Secrets}, kube.Namespaces.GroupKind(): {kube.Namespaces},
		},
		Names: map[string]bool{"v1": true, "v1/Secret": true, "v1/Namespace": true},
	}))
	apis := &kube.APIs{}
	require.NoError(t, apis.GobDecode(encoded.Bytes()))
	return apis
}

func TestCapabilitiesAreTheClusters(t *testing.T) {
	const template = `{{ with .Capabilities }}{{ .KubeVersion }} ` +
		`{{ .APIVersions.Has "v1/Secret" }} {{ .APIVersions.Has "apps/v1" }}{{ end }}`
	job := newJob(t, chartFiles{notesFile: template}, "")
	job.APIs = smallCluster(t)
	require.Equal(t, "v1.33.1 true false", mustRender(t, job).Notes)
	job.Request.M.KubeVersion, job.Request.M.ApiVersions = "1.35.0", []string{"apps/v1"}
	require.Equal(t, "v1.35.0 true true", mustRender(t, job).Notes)
}

const sliceCRD = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: slices.example.org}
spec: {group: example.org, scope: Namespaced, names: {kind: Slice, plural: slices}, versions: [{name: v1, served: true}]}`

func TestTemplatesSeeTheChartsCRDsOnlyIfTheyWillBeCreated(t *testing.T) {
	job := newJob(t, chartFiles{"crds/slice.yaml": sliceCRD, notesFile: `{{ .Capabilities.APIVersions.Has "example.org/v1/Slice" }}`}, "")
	job.APIs = smallCluster(t)
	out := mustRender(t, job)
	require.Equal(t, "false", out.Notes)
	require.Empty(t, out.CRDs)

	job.ExpectCRDs = true
	out = mustRender(t, job)
	require.Equal(t, "true", out.Notes)
	require.Len(t, out.CRDs, 1)
	require.Empty(t, out.CRDFiles)
}

func TestIncludeCRDsLeavesOutDisabledSubcharts(t *testing.T) {
	files := chartFiles{
		"Chart.yaml":      amfChartYAML + "dependencies: [{name: db, version: 1.0.0, condition: db.enabled}]",
		"crds/slice.yaml": sliceCRD, "charts/db/Chart.yaml": dbChartYAML, "charts/db/crds/db.yaml": sliceCRD,
	}
	for values, want := range map[string][]string{
		"db: {enabled: true}":  {"amf/crds/slice.yaml", "amf/charts/db/crds/db.yaml"},
		"db: {enabled: false}": {"amf/crds/slice.yaml"},
	} {
		job := newJob(t, files, values)
		job.Request.M.IncludeCrds = true
		require.Equal(t, want, sources(mustRender(t, job).CRDFiles))
	}
}

// renderWithLookup renders the template against a cluster with one Secret, core/db, and also returns how many reads it made.
func renderWithLookup(t *testing.T, template string) (notes string, reads int, err error) {
	secret := map[string]any{"apiVersion": "v1", "kind": "Secret", "metadata": map[string]any{"name": "db"}, "type": "Opaque"}
	answer := LookupHandler(func(ref kube.Ref) (*kube.Object, error) {
		reads++
		switch ref {
		case kube.Ref{Resource: kube.Secrets, Namespace: "core", Name: "db"}:
			return &kube.Object{Object: secret}, nil
		case kube.Ref{Resource: kube.Secrets, Namespace: "core"}:
			return &kube.Object{Object: map[string]any{"apiVersion": "v1", "kind": "SecretList", "items": []any{secret}}}, nil
		}
		return nil, nil
	})
	env := defaultEnv
	env.Ask = func(question string) []byte {
		body, err := answer(question)
		require.NoError(t, err)
		return body
	}
	job := newJob(t, chartFiles{notesFile: template}, "")
	job.APIs = smallCluster(t)
	out, err := Task.Run(env, job)
	return out.Notes, reads, err
}

func TestLookupBehavesAsInHelm(t *testing.T) {
	const db = `(lookup "v1" "Secret" "core" "db")`
	for name, test := range map[string]struct {
		template, want string
		reads          int
	}{
		"object":                  {`{{ ` + db + `.type }}`, "Opaque", 1},
		"list":                    {`{{ range (lookup "v1" "Secret" "core" "").items }}{{ .metadata.name }}{{ end }}`, "db", 1},
		"absent object":           {`{{ lookup "v1" "Secret" "core" "absent" | len }}`, "0", 1},
		"name without namespace":  {`{{ lookup "v1" "Secret" "" "db" | len }}`, "0", 0},
		"unknown kind":            {`{{ lookup "v1" "Unknown" "core" "db" | len }}`, "0", 0},
		"template changes result": {`{{ $_ := set ` + db + ` "type" "changed" }}{{ ` + db + `.type }}`, "Opaque", 1},
	} {
		t.Run(name, func(t *testing.T) {
			notes, reads, err := renderWithLookup(t, test.template)
			require.NoError(t, err)
			require.Equal(t, test.want, notes)
			require.Equal(t, test.reads, reads)
		})
	}
}

func TestInvalidLookupFailsWithoutReading(t *testing.T) {
	for _, template := range []string{
		`{{ lookup "example.org/v1" "Slice" "core" "a" }}`,
		`{{ lookup "v1" "Secret" "core" "a/b" }}`,
		`{{ lookup "v1" "Secret" ".." "a" }}`,
	} {
		_, reads, err := renderWithLookup(t, template)
		require.True(t, kdu.Is(err, kdu.TemplateError), template)
		require.Zero(t, reads)
	}
}

func TestLookupIsEmptyWithoutACluster(t *testing.T) {
	require.Equal(t, "0", mustRender(t, newJob(t, chartFiles{notesFile: `{{ lookup "v1" "Secret" "core" "db" | len }}`}, "")).Notes)
}

func TestLookupsAreLimitedToAThousand(t *testing.T) {
	answer := LookupHandler(func(kube.Ref) (*kube.Object, error) { return nil, nil })
	for range 1000 {
		_, err := answer("{}")
		require.NoError(t, err)
	}
	_, err := answer("{}")
	require.True(t, kdu.Is(err, kdu.LimitExceeded), err)
}

func TestFailedLookupKeepsItsCause(t *testing.T) {
	forbidden := errors.New("forbidden")
	_, err := LookupHandler(func(kube.Ref) (*kube.Object, error) { return nil, forbidden })("{}")
	require.ErrorIs(t, err, forbidden)
}
