package apply

import (
	"reflect"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
)

// unions has, for each of Kubernetes' types, the fields of which at most one may be set. Kubernetes' Go types do not mark them.
// Types that occur only inside a list that is replaced whole, such as VolumeProjection, need no entry.
var unions = map[reflect.Type][]string{
	reflect.TypeFor[corev1.EnvVar]():                    {"value", "valueFrom"},
	reflect.TypeFor[corev1.EnvVarSource]():              fieldNames[corev1.EnvVarSource](),
	reflect.TypeFor[corev1.Volume]():                    fieldNames[corev1.VolumeSource](),
	reflect.TypeFor[corev1.VolumeMount]():               {"subPath", "subPathExpr"},
	reflect.TypeFor[corev1.PersistentVolumeSpec]():      fieldNames[corev1.PersistentVolumeSource](),
	reflect.TypeFor[corev1.Probe]():                     fieldNames[corev1.ProbeHandler](),
	reflect.TypeFor[corev1.LifecycleHandler]():          fieldNames[corev1.LifecycleHandler](),
	reflect.TypeFor[corev1.PodResourceClaim]():          {"resourceClaimName", "resourceClaimTemplateName"},
	reflect.TypeFor[policyv1.PodDisruptionBudgetSpec](): {"minAvailable", "maxUnavailable"},
	reflect.TypeFor[networkingv1.IngressBackend]():      {"service", "resource"},
	reflect.TypeFor[networkingv1.ServiceBackendPort]():  {"name", "number"},
	reflect.TypeFor[admissionv1.WebhookClientConfig]():  {"url", "service"},
	reflect.TypeFor[admissionv1.ParamRef]():             {"name", "selector"},
}

// typedMember is a field that may be set only while the field `type` beside it has a certain value.
type typedMember struct{ name, onlyWithType string }

var typedMembers = map[reflect.Type][]typedMember{
	reflect.TypeFor[appsv1.DeploymentStrategy]():        {{"rollingUpdate", "RollingUpdate"}},
	reflect.TypeFor[appsv1.DaemonSetUpdateStrategy]():   {{"rollingUpdate", "RollingUpdate"}},
	reflect.TypeFor[appsv1.StatefulSetUpdateStrategy](): {{"rollingUpdate", "RollingUpdate"}},
	reflect.TypeFor[corev1.SeccompProfile]():            {{"localhostProfile", "Localhost"}},
	reflect.TypeFor[corev1.AppArmorProfile]():           {{"localhostProfile", "Localhost"}},
	reflect.TypeFor[corev1.ServiceSpec](): {
		{"externalName", "ExternalName"}, {"loadBalancerSourceRanges", "LoadBalancer"}, {"loadBalancerClass", "LoadBalancer"},
	},
}

// fieldNames returns the JSON names of a struct's fields.
func fieldNames[T any]() (names []string) {
	for field := range reflect.TypeFor[T]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		names = append(names, name)
	}
	return names
}

// displacedMembers returns the fields of a live map that cannot stay, because the chart sets another member of their union.
func displacedMembers(n node) (displaced []string) {
	desired, _ := n.desired.(fields)
	live, _ := n.live.(fields)
	onlyLive := func(name string) bool { return desired[name] == nil && live[name] != nil }

	members := unions[n.goType()]
	if slices.ContainsFunc(members, func(name string) bool { return desired[name] != nil }) {
		for _, name := range members {
			if onlyLive(name) {
				displaced = append(displaced, name)
			}
		}
	}
	desiredType, _ := desired["type"].(string)
	for _, member := range typedMembers[n.goType()] {
		if desiredType != "" && desiredType != member.onlyWithType && onlyLive(member.name) {
			displaced = append(displaced, member.name)
		}
	}
	// A strategy without a type is a rolling update.
	if desired["rollingUpdate"] != nil && typedMembers[n.goType()] != nil && onlyLive("type") && live["type"] != "RollingUpdate" {
		displaced = append(displaced, "type")
	}
	return displaced
}
