package exact

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	. "github.com/kdumgr/kdumgr/test/harness"
)

// objectsPerSort is how many Services, workloads, ConfigMaps, Secrets and custom resources one generated chart has.
const objectsPerSort = 12

func TestUpgradeEqualsInstallAndRollbackRestores(t *testing.T) {
	t.Parallel()
	rounds := make([]uint64, 12)
	for i := range rounds {
		rounds[i] = uint64(i)
	}
	for name, serverSide := range map[string][2]bool{
		"client-side": {false, false}, "server-side": {true, true}, "to server-side": {false, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, round := range Sample(t, 1, rounds) {
				t.Run(fmt.Sprint("round", round), func(t *testing.T) {
					random := rand.New(rand.NewPCG(Seed(), round))
					upgradeAndRollBack(NewFixture(t), generator{random, serverSide[0]}, generator{random, serverSide[1]})
				})
			}
		})
	}
}

// upgradeAndRollBack checks one pair of charts, each of which has its generator's apply method.
func upgradeAndRollBack(f *Fixture, first, second generator) {
	f.Create(CRD(f.APIGroup()))
	f.Resource("Widget." + f.APIGroup())
	count := objectsPerSort
	if second.serverSide && !Full() {
		count /= 3
	}
	a, b := first.objects(count, f.APIGroup()), second.objects(count, f.APIGroup())
	requireSame := func(step string, want, got map[string]object, from, to []object) {
		for i, generated := range to {
			key := keyOf(generated)
			require.NotEmpty(f, want[key], key)
			if diff := cmp.Diff(want[key], got[key]); diff != "" {
				f.Errorf("%s of %s\nfrom %s\nto %s\n%s", step, key, toJSON(f, from[i]), toJSON(f, generated), diff)
			}
		}
	}

	f.Install(chartOf(f, a), methodOption(first.serverSide), SkipWait)
	installedA := liveObjects(f, a, first.serverSide)
	warnings := warningsOf(f.Upgrade(Chart(chartOf(f, b)), methodOption(second.serverSide), SkipWait))
	require.NotContains(f, fmt.Sprint(warnings), "does not have what the chart sets")
	upgraded := liveObjects(f, b, second.serverSide)
	require.Empty(f, f.Drift())
	f.Rollback(1, SkipWait)
	requireSame("rollback", installedA, liveObjects(f, a, first.serverSide), b, a)
	f.Uninstall()

	f.Install(chartOf(f, b), methodOption(second.serverSide), SkipWait)
	requireSame("upgrade", liveObjects(f, b, second.serverSide), upgraded, a, b)
	f.Uninstall(SkipWait)
}

func chartOf(f *Fixture, objects []object) []byte {
	var documents []string
	for _, generated := range objects {
		documents = append(documents, toJSON(f, generated))
	}
	return f.ChartOf(documents...)
}

func kindOf(fields object) string {
	return (&unstructured.Unstructured{Object: fields}).GroupVersionKind().GroupKind().String()
}

func keyOf(fields object) string {
	return kindOf(fields) + "/" + (&unstructured.Unstructured{Object: fields}).GetName()
}

// liveObjects returns the live objects of the generated kinds by their keys, without what differs between any two installs.
// With serverSide, each also has the fields that Helm manages.
func liveObjects(f *Fixture, generated []object, serverSide bool) map[string]object {
	f.Helper()
	var kinds []string
	for _, fields := range generated {
		kinds = append(kinds, kindOf(fields))
	}
	slices.Sort(kinds)
	live := map[string]object{}
	for _, kind := range slices.Compact(kinds) {
		list, err := f.Resource(kind).List(f.Ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/managed-by=Helm"})
		require.NoError(f, err)
		for _, item := range list.Items {
			key, managed := keyOf(item.Object), managedByHelm(&item)
			live[key] = withoutAllocatedValues(item)
			if serverSide {
				live[key]["managed"] = managed
			}
		}
	}
	return live
}

func withoutAllocatedValues(live unstructured.Unstructured) object {
	annotations := live.GetAnnotations()
	delete(annotations, "deployment.kubernetes.io/revision")
	delete(annotations, "deprecated.daemonset.template.generation")
	live.Object["metadata"] = object{"labels": live.GetLabels(), "annotations": annotations}
	delete(live.Object, "status")

	spec, _ := live.Object["spec"].(object)
	ports, _ := spec["ports"].([]any)
	for _, holder := range append(ports, spec) {
		holder, _ := holder.(object)
		for _, name := range []string{"clusterIP", "clusterIPs", "nodePort", "healthCheckNodePort"} {
			if holder[name] != nil {
				holder[name] = "allocated"
			}
		}
	}
	return live.Object
}
