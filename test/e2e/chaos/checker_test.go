package chaos

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// clusterState is what callers were told, what the store says and what the cluster holds, after operations
// with chaosChart.
type clusterState struct {
	// accepted maps request ids to the operation ids that their callers received.
	accepted map[string]string
	// operations are oldest first.
	operations []*kdumgrv1.Operation
	instances  map[string]*kdumgrv1.Instance
	// releases has each release's revisions, oldest first.
	releases map[string][]revision
	// content has the request that each release's ConfigMap comes from.
	content map[string]string
	// objects are "Kind/name".
	objects []string
	writes  []string
}

type revision struct {
	number            int
	status, operation string
}

func observe(f *Fixture, accepted map[string]string, writes []string) *clusterState {
	f.Helper()
	s := &clusterState{
		accepted: accepted, writes: writes,
		instances: map[string]*kdumgrv1.Instance{}, releases: map[string][]revision{}, content: map[string]string{},
	}
	AllPages(f, func(token string) ([]string, string, error) {
		resp, err := f.Server.ListOperations(f.Ctx, &kdumgrv1.ListOperationsRequest{Namespace: f.Namespace, PageToken: token})
		s.operations = append(s.operations, resp.GetOperations()...)
		return nil, resp.GetNextPageToken(), err
	})
	// Sort by end time, since an operation with an earlier id may have been accepted after one with a later id.
	slices.SortFunc(s.operations, func(a, b *kdumgrv1.Operation) int { return a.GetEndTime().AsTime().Compare(b.GetEndTime().AsTime()) })
	for _, instance := range f.Instances() {
		s.instances[instance.GetName()] = instance
	}
	for _, kind := range []string{"Secret", "ConfigMap", "Service", "Deployment.apps"} {
		list, err := f.Resource(kind).List(f.Ctx, metav1.ListOptions{FieldSelector: "metadata.name!=kube-root-ca.crt"})
		require.NoError(f, err)
		for _, object := range list.Items {
			if labels := object.GetLabels(); kind == "Secret" {
				number, _ := strconv.Atoi(labels["version"])
				s.releases[labels["name"]] = append(s.releases[labels["name"]],
					revision{number, labels["status"], labels["kdumgr/operation"]})
				continue
			}
			s.objects = append(s.objects, kind+"/"+object.GetName())
			if kind == "ConfigMap" {
				s.content[object.GetName()] = f.ConfigMap(object.GetName())["request"]
			}
		}
	}
	for _, revisions := range s.releases {
		slices.SortFunc(revisions, func(a, b revision) int { return a.number - b.number })
	}
	return s
}

// violations returns each broken promise.
func (s *clusterState) violations() (found []string) {
	report := func(format string, args ...any) { found = append(found, fmt.Sprintf(format, args...)) }
	byRequest := map[string][]string{}
	for _, op := range s.operations {
		byRequest[op.GetRequestId()] = append(byRequest[op.GetRequestId()], op.GetId())
		if op.GetEndTime() == nil {
			report("operation %s has not ended", op.GetId())
		}
		if ids := byRequest[op.GetRequestId()]; len(ids) > 1 {
			report("request %s made the operations %s", op.GetRequestId(), ids)
		}
	}
	for request, id := range s.accepted {
		if !slices.Contains(byRequest[request], id) {
			report("operation %s of request %s is lost", id, request)
		}
	}
	runs := map[string]int{}
	for _, write := range s.writes {
		if request, ok := strings.CutPrefix(write, "POST pods/ran-"); ok {
			runs[request]++
			if runs[request] == 2 {
				report("the hook of request %s ran twice", request)
			}
		}
	}

	names := maps.Clone(s.releases)
	for _, op := range s.operations {
		names[op.GetName()] = s.releases[op.GetName()]
	}
	for name := range names {
		s.checkHistory(name, report)
		s.checkRelease(name, report)
	}
	return found
}

// checkHistory compares a release's revisions with what its operations report.
func (s *clusterState) checkHistory(name string, report func(string, ...any)) {
	var good []string
	content := ""
	for _, op := range s.operations {
		switch succeeded := op.GetState() == kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED; {
		case op.GetName() != name:
		case succeeded && op.GetKind() == kdumgrv1.OperationKind_OPERATION_KIND_UNINSTALL:
			good = nil
		case succeeded:
			good, content = append(good, op.GetId()), op.GetRequestId()
		case op.GetUndo() == kdumgrv1.UndoState_UNDO_STATE_SUCCEEDED && op.GetKind() == kdumgrv1.OperationKind_OPERATION_KIND_UPGRADE:
			good = append(good, op.GetId())
		}
	}
	var deployed []string
	revisions := s.releases[name]
	for i, r := range revisions {
		if r.status == "deployed" || r.status == "superseded" || r.status == "uninstalling" && slices.Contains(good, r.operation) {
			deployed = append(deployed, r.operation)
		}
		if strings.HasPrefix(r.status, "pending") {
			report("revision %d of %s is %s", r.number, name, r.status)
		}
		if r.status == "deployed" && slices.ContainsFunc(revisions[:i], func(r revision) bool { return r.status == "deployed" }) {
			report("%s has two deployed revisions", name)
		}
		if r.status == "deployed" && i == len(revisions)-1 && s.content[name] != content {
			report("%s runs the content of %q, not of %q", name, s.content[name], content)
		}
	}
	if !slices.Equal(good, deployed) {
		report("%s was deployed by %s, and its operations say %s", name, deployed, good)
	}
}

// checkRelease compares a release with its record and its objects.
func (s *clusterState) checkRelease(name string, report func(string, ...any)) {
	live, recorded := "absent", "absent"
	if revisions := s.releases[name]; len(revisions) > 0 {
		newest := revisions[len(revisions)-1]
		live = fmt.Sprint(newest.number, " INSTANCE_STATE_", strings.ToUpper(newest.status))
	}
	if instance := s.instances[name]; instance != nil {
		recorded = fmt.Sprint(instance.GetRevision(), " ", instance.GetState())
	}
	if live != recorded {
		report("%s is %s in the cluster and %s in the store", name, live, recorded)
	}
	for _, kind := range []string{"ConfigMap", "Service", "Deployment.apps"} {
		switch exists := slices.Contains(s.objects, kind+"/"+name); {
		case exists && live == "absent":
			report("%s/%s is left over", kind, name)
		case !exists && strings.HasSuffix(live, "DEPLOYED"):
			report("%s/%s is missing", kind, name)
		}
	}
}

func TestCheckerFindsEachKindOfBrokenState(t *testing.T) {
	f := NewFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	f.CreateNamespaceForPods()
	accepted := map[string]string{
		"a": f.Install(f.ChartOf(chaosChart), RequestID("a"), Set("request=a,broken=false")).GetOperation().GetId(),
		"b": f.Upgrade(RequestID("b"), Set("request=b")).GetOperation().GetId(),
	}
	writes := recorder.TakeWrites()
	require.Empty(t, observe(f, accepted, writes).violations())

	for want, breakIt := range map[string]func(*clusterState){
		"has not ended":          func(s *clusterState) { s.operations[1].EndTime = nil },
		"made the operations":    func(s *clusterState) { s.operations[1].RequestId = "a" },
		"is lost":                func(s *clusterState) { s.operations = s.operations[:1] },
		"ran twice":              func(s *clusterState) { s.writes = slices.Concat(writes, writes) },
		"is pending-upgrade":     func(s *clusterState) { s.releases["nf"][1].status = "pending-upgrade" },
		"two deployed revisions": func(s *clusterState) { s.releases["nf"][0].status = "deployed" },
		"its operations say":     func(s *clusterState) { s.releases["nf"][0].operation = accepted["b"] },
		"runs the content of":    func(s *clusterState) { s.content["nf"] = "a" },
		"in the store":           func(s *clusterState) { s.instances["nf"].Revision = 1 },
		"is left over":           func(s *clusterState) { delete(s.releases, "nf") },
		"is missing":             func(s *clusterState) { s.objects = nil },
	} {
		broken := observe(f, accepted, writes)
		breakIt(broken)
		require.Contains(t, strings.Join(broken.violations(), "\n"), want)
	}

	f.Patch("Secret", RecordPrefix+"nf.v2", "metadata: {labels: {status: pending-upgrade}}")
	require.Contains(t, observe(f, accepted, writes).violations(), "revision 2 of nf is pending-upgrade")
}
