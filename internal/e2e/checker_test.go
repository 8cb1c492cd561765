package e2e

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
)

// world is what callers were told, what the store says and what the cluster holds, after operations
// with chaosChart.
type world struct {
	// accepted maps request ids to the operations that their callers were told of.
	accepted map[string]string
	// operations are oldest first.
	operations []*kdumgrv1.Operation
	instances  map[string]*kdumgrv1.Instance
	// releases has each one's revisions, oldest first.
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

func (s *site) observe(accepted map[string]string, writes []string) *world {
	s.Helper()
	w := &world{
		accepted: accepted, writes: writes,
		instances: map[string]*kdumgrv1.Instance{}, releases: map[string][]revision{}, content: map[string]string{},
	}
	pages(s, func(token string) ([]string, string, error) {
		resp, err := s.server.ListOperations(s.ctx, &kdumgrv1.ListOperationsRequest{Namespace: s.namespace, PageToken: token})
		w.operations = append(w.operations, resp.GetOperations()...)
		return nil, resp.GetNextPageToken(), err
	})
	// One may be accepted after a younger one has had its turn.
	slices.SortFunc(w.operations, func(a, b *kdumgrv1.Operation) int { return a.GetEndTime().AsTime().Compare(b.GetEndTime().AsTime()) })
	for _, instance := range s.instances() {
		w.instances[instance.GetName()] = instance
	}
	for _, kind := range []string{"Secret", "ConfigMap", "Service", "Deployment.apps"} {
		list, err := s.kind(kind).List(s.ctx, metav1.ListOptions{FieldSelector: "metadata.name!=kube-root-ca.crt"})
		require.NoError(s, err)
		for _, object := range list.Items {
			if labels := object.GetLabels(); kind == "Secret" {
				number, _ := strconv.Atoi(labels["version"])
				w.releases[labels["name"]] = append(w.releases[labels["name"]], revision{number, labels["status"], labels["kdumgr/operation"]})
				continue
			}
			w.objects = append(w.objects, kind+"/"+object.GetName())
			if kind == "ConfigMap" {
				w.content[object.GetName()] = s.config(object.GetName())["request"]
			}
		}
	}
	for _, revisions := range w.releases {
		slices.SortFunc(revisions, func(a, b revision) int { return a.number - b.number })
	}
	return w
}

// violations returns each broken promise.
func (w *world) violations() (found []string) {
	report := func(format string, args ...any) { found = append(found, fmt.Sprintf(format, args...)) }
	byRequest := map[string][]string{}
	for _, op := range w.operations {
		byRequest[op.GetRequestId()] = append(byRequest[op.GetRequestId()], op.GetId())
		if op.GetEndTime() == nil {
			report("operation %s has not ended", op.GetId())
		}
		if ids := byRequest[op.GetRequestId()]; len(ids) > 1 {
			report("request %s made the operations %s", op.GetRequestId(), ids)
		}
	}
	for request, id := range w.accepted {
		if !slices.Contains(byRequest[request], id) {
			report("operation %s of request %s is lost", id, request)
		}
	}
	runs := map[string]int{}
	for _, write := range w.writes {
		if request, ok := strings.CutPrefix(write, "POST pods/ran-"); ok {
			if runs[request]++; runs[request] == 2 {
				report("the hook of request %s ran twice", request)
			}
		}
	}

	names := maps.Clone(w.releases)
	for _, op := range w.operations {
		names[op.GetName()] = w.releases[op.GetName()]
	}
	for name := range names {
		w.checkHistory(name, report)
		w.checkRelease(name, report)
	}
	return found
}

// checkHistory compares a release's revisions with what its operations report.
func (w *world) checkHistory(name string, report func(string, ...any)) {
	var good []string
	content := ""
	for _, op := range w.operations {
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
	revisions := w.releases[name]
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
		if r.status == "deployed" && i == len(revisions)-1 && w.content[name] != content {
			report("%s runs the content of %q, not of %q", name, w.content[name], content)
		}
	}
	if !slices.Equal(good, deployed) {
		report("%s was deployed by %s, and its operations say %s", name, deployed, good)
	}
}

// checkRelease compares a release with its record and its objects.
func (w *world) checkRelease(name string, report func(string, ...any)) {
	live, recorded := "absent", "absent"
	if revisions := w.releases[name]; len(revisions) > 0 {
		newest := revisions[len(revisions)-1]
		live = fmt.Sprint(newest.number, " INSTANCE_STATE_", strings.ToUpper(newest.status))
	}
	if instance := w.instances[name]; instance != nil {
		recorded = fmt.Sprint(instance.GetRevision(), " ", instance.GetState())
	}
	if live != recorded {
		report("%s is %s in the cluster and %s in the store", name, live, recorded)
	}
	for _, kind := range []string{"ConfigMap", "Service", "Deployment.apps"} {
		switch exists := slices.Contains(w.objects, kind+"/"+name); {
		case exists && live == "absent":
			report("%s/%s is left over", kind, name)
		case !exists && strings.HasSuffix(live, "DEPLOYED"):
			report("%s/%s is missing", kind, name)
		}
	}
}

func TestCheckerFindsEachKindOfBrokenState(t *testing.T) {
	s := newSite(t)
	recorder := s.newRecorder()
	s = s.register(recorder.kubeconfig)
	s.create()
	s.eventually("pods can be created", func() bool { return s.get("ServiceAccount", "default") != nil })
	accepted := map[string]string{
		"a": s.install(s.chartOf(chaosChart), requestID("a"), set("request=a,broken=false")).GetOperation().GetId(),
		"b": s.upgrade(requestID("b"), set("request=b")).GetOperation().GetId(),
	}
	writes := recorder.take()
	require.Empty(t, s.observe(accepted, writes).violations())

	for want, breakIt := range map[string]func(*world){
		"has not ended":          func(w *world) { w.operations[1].EndTime = nil },
		"made the operations":    func(w *world) { w.operations[1].RequestId = "a" },
		"is lost":                func(w *world) { w.operations = w.operations[:1] },
		"ran twice":              func(w *world) { w.writes = slices.Concat(writes, writes) },
		"is pending-upgrade":     func(w *world) { w.releases["nf"][1].status = "pending-upgrade" },
		"two deployed revisions": func(w *world) { w.releases["nf"][0].status = "deployed" },
		"its operations say":     func(w *world) { w.releases["nf"][0].operation = accepted["b"] },
		"runs the content of":    func(w *world) { w.content["nf"] = "a" },
		"in the store":           func(w *world) { w.instances["nf"].Revision = 1 },
		"is left over":           func(w *world) { delete(w.releases, "nf") },
		"is missing":             func(w *world) { w.objects = nil },
	} {
		broken := s.observe(accepted, writes)
		breakIt(broken)
		require.Contains(t, strings.Join(broken.violations(), "\n"), want)
	}

	s.patch("Secret", recordPrefix+"nf.v2", "metadata: {labels: {status: pending-upgrade}}")
	require.Contains(t, s.observe(accepted, writes).violations(), "revision 2 of nf is pending-upgrade")
}
