package apply

import (
	"fmt"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// The API server keeps some fields of a Service when a write leaves them out. The functions in this file deal with those.

func specOf(object *kube.Object) fields {
	spec, _ := object.Object["spec"].(fields)
	return spec
}

// clusterIPOf returns the cluster IP that a Service asks for or has, or "".
func clusterIPOf(service *kube.Object) string {
	address, _ := specOf(service)["clusterIP"].(string)
	if addresses, _ := specOf(service)["clusterIPs"].([]any); address == "" && len(addresses) > 0 {
		address, _ = addresses[0].(string)
	}
	return address
}

func isHeadless(service *kube.Object) bool { return clusterIPOf(service) == "None" }

// checkStaysHeadless refuses to drop `clusterIP: None`. The API server would accept the write, and keep the Service headless.
func checkStaysHeadless(item *Item) error {
	if !item.Is(kube.Services) || clusterIPOf(item.Body) != "" || specOf(item.Body)["type"] == "ExternalName" {
		return nil
	}
	if isHeadless(item.Live) && slices.ContainsFunc(item.Originals, isHeadless) {
		return kdu.Errorf(kdu.ImmutableField, "the field is immutable, so a headless Service cannot get an address")
	}
	return nil
}

// resetIPFamilyPolicy sets the default policy in a Service's patch that removes the policy.
func resetIPFamilyPolicy(change patch, desired *kube.Object) {
	spec, _ := change["spec"].(fields)
	policy, changed := spec["ipFamilyPolicy"]
	if !changed || policy != nil || specOf(desired)["type"] == "ExternalName" {
		return
	}
	spec["ipFamilyPolicy"] = "SingleStack"
	if selector, _ := specOf(desired)["selector"].(fields); isHeadless(desired) && len(selector) == 0 {
		spec["ipFamilyPolicy"] = "RequireDualStack"
	}
}

// allocation is something that only one Service of a cluster can have: either a node port or a cluster IP.
type allocation struct {
	nodePort  int64
	clusterIP string
}

func (a allocation) String() string {
	if a.clusterIP != "" {
		return "the cluster IP " + a.clusterIP
	}
	return fmt.Sprint("the node port ", a.nodePort)
}

// allocationsOf returns what a chart's Service asks for, or what a live Service has. The Service may be nil.
func allocationsOf(service *kube.Object) map[allocation]bool {
	found := map[allocation]bool{}
	if service == nil {
		return found
	}
	if address := clusterIPOf(service); address != "" && !isHeadless(service) {
		found[allocation{clusterIP: address}] = true
	}
	numbers := []any{specOf(service)["healthCheckNodePort"]}
	ports, _ := specOf(service)["ports"].([]any)
	for _, port := range ports {
		numbers = append(numbers, fieldOf(port, "nodePort"))
	}
	for _, number := range numbers {
		if number, _ := number.(int64); number != 0 {
			found[allocation{nodePort: number}] = true
		}
	}
	return found
}

// warnOfKeptAllocations names the node ports and the address that the chart no longer sets, and that the Service has kept.
// The chart now accepts any, so that is no reason to fail.
func (a *Applier) warnOfKeptAllocations(item *Item, reply *kube.Object) {
	if !item.Is(kube.Services) || !item.Reclaimable || len(item.Originals) == 0 {
		return
	}
	wanted, has := allocationsOf(item.Body), allocationsOf(reply)
	var kept []string
	for earlier := range allocationsOf(item.Originals[0]) {
		if has[earlier] && !wanted[earlier] {
			kept = append(kept, earlier.String())
		}
	}
	if len(kept) > 0 {
		slices.Sort(kept)
		a.Warn(fmt.Sprintf("%s keeps %s, which the chart no longer sets", item, kdu.Enumerate(kept, ", ")))
	}
}
