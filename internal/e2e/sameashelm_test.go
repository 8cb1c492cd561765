package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/kdumgr/kdumgr/internal/sandbox"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// TestCharts compares kdumgr with the Helm CLIs on each installable chart. A chart's checks run one
// after another, because free5gc has a fixed node port.
func TestCharts(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"free5gc", "redis", "open5gs-amf", "podinfo", "ueransim", "omec-sub-provision", "example"} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			archive := s.exampleChart()
			if name != "example" {
				archive = publicChart(s, name)
			}
			t.Run("installs as with Helm 3", func(t *testing.T) { installsAsWithHelm(newSerialSite(t), archive) })
			t.Run("an upgrade that changes nothing writes only records", func(t *testing.T) { writesOnlyRecords(newSerialSite(t), archive) })
			if name == "free5gc" {
				t.Run("is the core of a stack", func(t *testing.T) { carriesARadio(newSerialSite(t), archive) })
				t.Run("scales its AMF", func(t *testing.T) { scalesItsAMF(newSerialSite(t), archive) })
			}
			for name, tool := range helms {
				t.Run(name+" takes over ours", func(t *testing.T) { helmTakesOver(newSerialSite(t), tool, archive) })
				t.Run("we take over "+name+"'s", func(t *testing.T) { takesOverFromHelm(newSerialSite(t), tool, archive) })
			}
		})
	}
}

// installsAsWithHelm takes as generated what differs between two installs by Helm.
func installsAsWithHelm(s *site, archive []byte) {
	var byHelm [2]snapshot
	for i := range byHelm {
		s.helm3().install(archive, "--wait")
		byHelm[i] = s.snapshot()
		s.helm3().run("uninstall", "--wait")
	}
	s.install(archive)
	ours := s.snapshot()
	require.True(s, s.status().GetReady())
	require.Empty(s, s.drift())
	s.uninstall()

	generated := 0
	for key, value := range byHelm[0] {
		if _, ok := ours[key]; ok && value != byHelm[1][key] {
			byHelm[0][key], ours[key] = "generated", "generated"
			generated++
		}
	}
	s.Logf("compared %d values, of which %d are generated", len(ours), generated)
	require.Less(s, generated*10, len(ours))
	require.Equal(s, byHelm[0], ours)
}

// snapshot has, by path, each line of a release's record and each field of its live objects.
type snapshot map[string]string

func (shot snapshot) add(path string, value any) {
	switch value := value.(type) {
	case map[string]any:
		shot[path] = "map"
		for key, inner := range value {
			shot.add(path+"."+key, inner)
		}
	case []any:
		shot[path] = "list"
		for i, inner := range value {
			shot.add(fmt.Sprintf("%s[%d]", path, i), inner)
		}
	default:
		for i, line := range strings.Split(fmt.Sprintf("%T %[1]v", value), "\n") {
			shot[fmt.Sprintf("%s:%d", path, i)] = line
		}
	}
}

func (s *site) snapshot() snapshot {
	s.Helper()
	var record map[string]any
	require.NoError(s, json.Unmarshal([]byte(s.helm3().run("status", "--output=json")), &record))
	shot := snapshot{}
	shot.add("record", record)
	maps.DeleteFunc(shot, func(path, _ string) bool { return strings.HasPrefix(path, "record.labels") })

	objects := s.manifestObjects()
	require.NotEmpty(s, objects)
	for _, object := range objects {
		kind := object.GroupVersionKind().GroupKind().String()
		live := s.in(cmp.Or(object.GetNamespace(), s.namespace)).get(kind, object.GetName())
		require.NotNil(s, live, "%s %s", kind, object.GetName())
		for _, entry := range live.GetManagedFields() {
			if entry.Manager == "helm" {
				shot.add(kind+"/"+object.GetName()+" is managed by helm", string(entry.Operation)+" "+entry.FieldsV1.String())
			}
		}
		live.SetManagedFields(nil)
		delete(live.Object, "status")
		for _, field := range []string{"uid", "resourceVersion", "creationTimestamp"} {
			unstructured.RemoveNestedField(live.Object, "metadata", field)
		}
		shot.add(kind+"/"+object.GetName(), live.Object)
	}
	return shot
}

// manifestObjects returns the objects in the release's manifest, as Helm reads it.
func (s *site) manifestObjects() []*unstructured.Unstructured {
	s.Helper()
	var objects []*unstructured.Unstructured
	for document := range strings.SplitSeq(s.helm3().run("get manifest"), "\n---\n") {
		object := &unstructured.Unstructured{}
		require.NoError(s, yaml.Unmarshal([]byte(document), &object.Object))
		if object.Object != nil {
			objects = append(objects, object)
		}
	}
	return objects
}

func (s *site) requireGone(objects []*unstructured.Unstructured) {
	s.Helper()
	for _, object := range objects {
		require.Nil(s, s.get(object.GroupVersionKind().GroupKind().String(), object.GetName()), "%s %s", object.GetKind(), object.GetName())
	}
	require.Empty(s, s.history())
}

func writesOnlyRecords(s *site, archive []byte) {
	recorder := s.newRecorder()
	s = s.register(recorder.kubeconfig)
	s.install(archive, skipHooks)
	recorder.take()
	s.upgrade(skipHooks)
	require.Equal(s, []string{
		"POST secrets/" + recordPrefix + "nf.v2", "PUT secrets/" + recordPrefix + "nf.v2", "PUT secrets/" + recordPrefix + "nf.v1",
	}, recorder.take())
	s.uninstall(skipHooks)
}

func helmTakesOver(s *site, tool sandbox.Tool, archive []byte) {
	s.install(archive, set("site=north"))
	objects := s.manifestObjects()
	h := s.helm(tool)
	require.JSONEq(s, `{"site":"north"}`, h.run("get values", "--output=json"))

	h.upgrade(archive, "--set=site=south")
	seen := s.status().GetInstance()
	require.EqualValues(s, 2, seen.GetRevision())
	require.Empty(s, seen.GetChartDigest(), "Helm's revision is not mistaken for ours")
	h.run("rollback", "1")
	require.Equal(s, "1 superseded, 2 superseded, 3 deployed", s.history())
	require.JSONEq(s, `{"site":"north"}`, h.run("get values", "--output=json"))
	h.run("uninstall", "--wait")
	s.requireGone(objects)
}

func takesOverFromHelm(s *site, tool sandbox.Tool, archive []byte) {
	h := s.helm(tool)
	h.install(archive, "--set=site=north")
	objects := s.manifestObjects()
	s.eventually("the release is ready", func() bool { return s.status().GetReady() })
	status := s.status()
	require.Len(s, status.GetResources(), len(objects))
	require.Equal(s, kdumgrv1.InstanceState_INSTANCE_STATE_DEPLOYED, status.GetInstance().GetState())
	require.Empty(s, s.instances(), "reading does not adopt")

	s.upgrade(chart(archive), set("zone=a"))
	require.Equal(s, "1 superseded, 2 deployed", s.history())
	require.JSONEq(s, `{"site":"north","zone":"a"}`, h.run("get values", "--output=json"))
	require.Len(s, s.instances(), 1)
	s.uninstall()
	s.requireGone(objects)
	require.Empty(s, s.instances())
}

func TestRedisKeepsItsPasswordThroughAnUpgrade(t *testing.T) {
	s := newSite(t)
	s.install(publicChart(s, "redis"))
	password := s.secret("nf-redis", "redis-password")
	s.upgrade(set("replica.replicaCount=1"))
	require.Equal(t, "1", s.field("StatefulSet.apps", "nf-redis-replicas", "spec", "replicas"))
	require.Equal(t, password, s.secret("nf-redis", "redis-password"))
}

func TestExampleKeepsItsPasswordThroughAnUpgrade(t *testing.T) {
	s := newSite(t)
	require.Empty(t, s.install(s.exampleChart(), strict).GetOperation().GetWarnings())
	password := s.secret("nrf-nf", "password")
	s.upgrade(set("heartbeat=30"))
	require.Contains(t, s.config("nrf-nf")["profile.json"], `"heartBeatTimer":30`)
	require.Equal(t, password, s.secret("nrf-nf", "password"))
}

func TestHelm4RecordKeepsItsOwnFieldsWhenSuperseded(t *testing.T) {
	s := newSite(t)
	h := s.helm(sandbox.Helm4)
	h.install(s.chartOf(configMap))
	s.upgrade(set("value=ours"))
	require.Regexp(t, `"status":"superseded".*"applyMethod":"ssa"`, h.run("get metadata", "--output=json", "--revision=1"))

	h.upgrade(s.chartOf(configMap), "--set=value=theirs")
	require.Equal(t, "theirs", s.config("config")["value"])
}

func TestHelm4MovesOurReleaseToServerSideApply(t *testing.T) {
	s := newSite(t)
	archive := s.chartOf(configMap, deployment)
	s.install(archive, set("value=ours"))
	s.helm(sandbox.Helm4).upgrade(archive, "--server-side=true", "--set=value=theirs,tag=2")
	require.Equal(t, "theirs", s.config("config")["value"])
}

func TestTemplatesSeeWhatTheySeeUnderHelm(t *testing.T) {
	s := newSite(t)
	s.create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: found, labels: {a: b}}, data: {key: value}}`)
	archive := s.pack(files{"note.txt": "from a file", "templates/facts.yaml": `
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: facts}
  data:
    release: {{ toJson .Release | quote }}
    kube: {{ toJson .Capabilities.KubeVersion | quote }}
    helm3: "{{ semverCompare "^3" .Capabilities.HelmVersion.Version }}"
    apis: "{{ range list "v1" "apps/v1" "apps/v1/Deployment" "apps/v1/Scale" "k8s.cni.cncf.io/v1/NetworkAttachmentDefinition" "apps/v1beta1" }}{{ $.Capabilities.APIVersions.Has . }} {{ end }}"
    file: {{ .Files.Get "note.txt" }}
    object: {{ (lookup "v1" "ConfigMap" .Release.Namespace "found").data.key }}
    listed: "{{ range (lookup "v1" "ConfigMap" .Release.Namespace "").items }}{{ .data.key }}{{ end }}"
    clusterWide: {{ (lookup "v1" "Namespace" "ignored" "default").metadata.name }}
    absent: "{{ lookup "v1" "Secret" .Release.Namespace "absent" }} {{ lookup "v1" "Unheard" "" "x" }}"
    host: "{{ getHostByName "localhost" }}"`})
	s.helm3().install(archive)
	byHelm := s.config("facts")
	s.helm3().run("uninstall", "--wait")
	s.install(archive)
	require.Equal(t, byHelm, s.config("facts"))
	require.Equal(t, "value", byHelm["listed"])
}
