package apply

import (
	"reflect"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// derivedDefault is a field whose default the API server computes from the fields beside it. The server does that only while
// the field is empty, so the default stays when those fields change.
type derivedDefault struct {
	name    string
	compute func(siblings fields) any
}

var derivedDefaults = map[reflect.Type][]derivedDefault{
	reflect.TypeFor[corev1.Container](): {{"imagePullPolicy", defaultPullPolicy}},
	// serviceAccount is the deprecated name of serviceAccountName. The server fills in each from the other.
	reflect.TypeFor[corev1.PodSpec](): {
		{"serviceAccount", func(spec fields) any { return spec["serviceAccountName"] }},
		{"serviceAccountName", func(spec fields) any { return spec["serviceAccount"] }},
	},
	reflect.TypeFor[networkingv1.NetworkPolicySpec](): {{"policyTypes", defaultPolicyTypes}},
}

// dropStaleDefaults removes from a merged map each default that the change has made wrong, so that the API server computes it
// again. Otherwise a pod would keep a service account that the chart has dropped, for example.
func dropStaleDefaults(n node, merged fields) {
	live, _ := n.live.(fields)
	for _, field := range derivedDefaults[n.goType()] {
		value := live[field.name]
		isDefault := fieldOf(n.desired, field.name) == nil && reflect.DeepEqual(value, field.compute(live))
		if isDefault && !reflect.DeepEqual(value, field.compute(merged)) {
			delete(merged, field.name)
		}
	}
	// A StatefulSet gets this default only while its strategy has no type.
	if n.goType() == reflect.TypeFor[appsv1.StatefulSetUpdateStrategy]() && fieldOf(n.desired, "type") != nil {
		if fieldOf(n.desired, "rollingUpdate") == nil && reflect.DeepEqual(merged["rollingUpdate"], fields{"partition": int64(0)}) {
			delete(merged, "rollingUpdate")
		}
	}
}

// keepDefaultPullPolicies takes dropStaleDefaults back for a Pod, whose image can change and whose pull policy cannot.
func keepDefaultPullPolicies(mergedPod fields, live *kube.Object) {
	for _, list := range []string{"containers", "initContainers"} {
		containers, _ := fieldOf(mergedPod["spec"], list).([]any)
		liveContainers, _ := specOf(live)[list].([]any)
		for i := range min(len(containers), len(liveContainers)) {
			container, _ := containers[i].(fields)
			before, _ := liveContainers[i].(fields)
			if container != nil && container["imagePullPolicy"] == nil && before["imagePullPolicy"] == defaultPullPolicy(before) {
				container["imagePullPolicy"] = before["imagePullPolicy"]
			}
		}
	}
}

func defaultPullPolicy(container fields) any {
	image, _ := container["image"].(string)
	name, _, hasDigest := strings.Cut(image, "@")
	_, tag, hasTag := strings.Cut(name[strings.LastIndex(name, "/")+1:], ":")
	if tag == "latest" || !hasTag && !hasDigest {
		return string(corev1.PullAlways)
	}
	return string(corev1.PullIfNotPresent)
}

func defaultPolicyTypes(spec fields) any {
	if egress, _ := spec["egress"].([]any); len(egress) > 0 {
		return []any{"Ingress", "Egress"}
	}
	return []any{"Ingress"}
}
