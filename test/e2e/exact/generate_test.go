package exact

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
)

// object is a Kubernetes object, or a map inside one.
type object = map[string]any

// generator makes valid objects at random. It draws from small pools, so that two objects often share keys.
type generator struct {
	*rand.Rand
	// serverSide leaves out the repeated keys that server-side apply rejects.
	serverSide bool
}

func (g generator) oneOf(choices ...any) any { return choices[g.IntN(len(choices))] }

// maybe returns one of the choices, or nil.
func (g generator) maybe(choices ...any) any { return g.oneOf(append(choices, nil)...) }

// some returns at least atLeast of the choices, in any order.
func (g generator) some(atLeast int, choices ...any) (chosen []any) {
	for _, i := range g.Perm(len(choices))[:atLeast+g.IntN(len(choices)+1-atLeast)] {
		chosen = append(chosen, choices[i])
	}
	return chosen
}

// repeated returns up to four items. Their keys may repeat.
func (g generator) repeated(item func() object) (items []any) {
	for range g.IntN(5) {
		items = append(items, item())
	}
	return items
}

// keyed is repeated for a list whose items server-side apply identifies by a key.
func (g generator) keyed(key string, item func() object) []any {
	seen := map[any]bool{}
	return slices.DeleteFunc(g.repeated(item), func(item any) bool {
		value := item.(object)[key]
		repeats := seen[value]
		seen[value] = true
		return repeats && g.serverSide
	})
}

// union returns the fields with one of the members beside them.
func (g generator) union(fields object, members ...object) object {
	maps.Copy(fields, members[g.IntN(len(members))])
	return fields
}

func (g generator) entries() any {
	entries := object{}
	for _, key := range g.some(0, "a", "b", "example.c") {
		entries[fmt.Sprint(key)] = g.oneOf("one", "two")
	}
	return entries
}

// ports has numbers that occur with several protocols.
func (g generator) ports(atLeast int, numberField string) []any {
	return g.some(atLeast,
		object{"name": "sip-tcp", numberField: 5060, "protocol": g.maybe("TCP")},
		object{"name": "sip-udp", numberField: 5060, "protocol": "UDP"},
		object{"name": g.oneOf("diameter", "diameter-tcp"), numberField: 3868},
		object{"name": "diameter-sctp", numberField: 3868, "protocol": "SCTP"},
		object{"name": "metrics", numberField: g.oneOf(9090, 9091)})
}

func (g generator) service() object {
	ports := g.ports(1, "port")
	for _, port := range ports {
		port.(object)["targetPort"] = g.maybe(8080, "named")
	}
	spec := g.union(object{"ports": ports, "selector": g.entries(), "sessionAffinity": g.maybe("None", "ClientIP")},
		object{"type": g.maybe("ClusterIP")},
		object{"type": "NodePort", "externalTrafficPolicy": g.maybe("Local")},
		object{"type": "LoadBalancer", "externalTrafficPolicy": g.maybe("Local"), "loadBalancerSourceRanges": g.some(0, "192.0.2.0/24")},
		object{"type": "ExternalName", "externalName": "core.example.com"})
	return object{"apiVersion": "v1", "kind": "Service", "spec": spec}
}

func (g generator) probe() any {
	return g.maybe(g.union(object{"periodSeconds": g.maybe(5)},
		object{"httpGet": object{"port": 80, "path": g.maybe("/ready")}}, object{"tcpSocket": object{"port": 80}},
		object{"exec": object{"command": []any{"check"}}}, object{"grpc": object{"port": 81}}))
}

func (g generator) container(name string) object {
	return object{
		"name": name, "image": g.oneOf("registry.invalid/nf:1", "registry.invalid/nf:2", "registry.invalid/nf:latest"),
		"args": g.some(0, "--fast", "--verbose"), "ports": g.ports(0, "containerPort"),
		"env": g.keyed("name", func() object {
			return g.union(object{"name": g.oneOf("LEVEL", "DNN", "URI")}, object{}, object{"value": g.oneOf("one", "two")},
				object{"valueFrom": object{"fieldRef": object{"fieldPath": "metadata.name"}}},
				object{"valueFrom": object{"secretKeyRef": object{"name": "db", "key": "uri", "optional": g.maybe(true)}}})
		}),
		"resources": g.maybe(object{"requests": object{"cpu": g.maybe(0.5, "500m", 2), "memory": g.maybe("1024Mi")}}),
		"volumeMounts": g.some(0,
			g.union(object{"name": "work", "mountPath": "/work"}, object{}, object{"subPath": "a"}, object{"subPathExpr": "$(DNN)"}),
			object{"name": "work", "mountPath": "/cache", "readOnly": g.maybe(true)}),
	}
}

func (g generator) podSpec() object {
	volume := func(name string) object {
		return g.union(object{"name": name}, object{"emptyDir": object{"medium": g.maybe("Memory")}},
			object{"configMap": object{"name": "config"}}, object{"secret": object{"secretName": "db"}})
	}
	main := g.container("main")
	main["readinessProbe"] = g.probe()
	main["lifecycle"] = g.maybe(object{"preStop": g.union(object{},
		object{"sleep": object{"seconds": 5}}, object{"exec": object{"command": []any{"drain"}}})})
	spread := func(when string) object {
		return object{"topologyKey": "zone", "whenUnsatisfiable": when, "maxSkew": g.oneOf(1, 2), "labelSelector": object{}}
	}
	return object{
		"containers": g.some(1, main, g.container("helper")), "initContainers": g.some(0, g.container("setup")),
		"volumes":            append(g.some(0, volume("extra")), volume("work")),
		"serviceAccountName": g.maybe("nf", "other"), "nodeSelector": object{"no-node-has": "this"},
		"imagePullSecrets": g.keyed("name", func() object { return object{"name": g.oneOf("registry", "mirror")} }),
		"hostAliases": g.keyed("ip", func() object {
			return object{"ip": g.oneOf("192.0.2.1", "192.0.2.2"), "hostnames": g.some(1, "amf", "smf")}
		}),
		"topologySpreadConstraints": g.some(0, spread("DoNotSchedule"), spread("ScheduleAnyway")),
		"tolerations":               g.some(0, object{"key": "edge", "operator": "Exists"}, object{"key": "core", "value": "yes"}),
		"securityContext": g.maybe(object{"seccompProfile": g.oneOf(
			object{"type": "RuntimeDefault"}, object{"type": "Localhost", "localhostProfile": "nf.json"})}),
	}
}

// workload returns a workload that starts no pod.
func (g generator) workload(kind, name string) object {
	labels, podSpec := object{"app": name}, g.podSpec()
	template := object{"metadata": object{"labels": labels, "annotations": g.entries()}, "spec": podSpec}
	spec := object{"selector": object{"matchLabels": labels}, "template": template, "minReadySeconds": g.maybe(3)}
	strategy := func(otherType string, rollingUpdate object) any {
		return g.maybe(object{"type": otherType}, object{"type": "RollingUpdate"},
			object{"type": g.maybe("RollingUpdate"), "rollingUpdate": rollingUpdate})
	}
	switch kind {
	case "Deployment":
		spec["replicas"], spec["strategy"] = 0, strategy("Recreate", object{"maxSurge": g.oneOf(1, "50%")})
	case "StatefulSet":
		spec["replicas"], spec["updateStrategy"] = 0, strategy("OnDelete", object{"partition": g.oneOf(0, 1)})
	case "DaemonSet":
		spec["updateStrategy"] = strategy("OnDelete", object{"maxUnavailable": g.oneOf(1, 2)})
	case "CronJob":
		podSpec["restartPolicy"] = "Never"
		spec = object{"schedule": "0 0 1 1 *", "suspend": true, "jobTemplate": object{"spec": object{"template": template}}}
		return object{"apiVersion": "batch/v1", "kind": kind, "spec": spec}
	}
	return object{"apiVersion": "apps/v1", "kind": kind, "spec": spec}
}

func (g generator) widget(group string) object {
	spec := object{
		"imsi": g.maybe(int64(9007199254740993), 1), "labels": g.maybe(g.entries(), "none"),
		"source": g.maybe(object{"git": g.entries()}, object{"bucket": object{"name": "a"}}),
		"slices": g.repeated(func() object { return object{"name": g.oneOf("embb", "urllc"), "sd": g.maybe(1, 2)} }),
	}
	return object{"apiVersion": group + "/v1", "kind": "Widget", "spec": spec}
}

// objects returns so many objects of each sort. Their kinds and names are the same in every call.
func (g generator) objects(count int, widgetGroup string) (all []object) {
	workloadKinds := []string{"Deployment", "StatefulSet", "DaemonSet", "CronJob"}
	for i := range count {
		name := fmt.Sprint("nf-", i)
		for _, generated := range []object{
			g.service(), g.workload(workloadKinds[i%len(workloadKinds)], name), g.widget(widgetGroup),
			{"apiVersion": "v1", "kind": "ConfigMap", "data": g.entries(), "binaryData": g.maybe(object{"bytes": "AAE="})},
			{"apiVersion": "v1", "kind": "Secret", "stringData": g.maybe(g.entries()), "data": g.maybe(object{"a": "AAE="})},
		} {
			generated["metadata"] = object{"name": name, "labels": g.entries(), "annotations": g.maybe(g.entries())}
			all = append(all, withoutNils(generated))
		}
	}
	return all
}

// withoutNils removes the fields that are nil or empty lists, at any depth.
func withoutNils(fields object) object {
	for name, value := range fields {
		switch value := value.(type) {
		case nil:
			delete(fields, name)
		case object:
			withoutNils(value)
		case []any:
			if len(value) == 0 {
				delete(fields, name)
			}
			for _, item := range value {
				if item, ok := item.(object); ok {
					withoutNils(item)
				}
			}
		}
	}
	return fields
}
