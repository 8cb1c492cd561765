package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fatih/color"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// alwaysShownKinds appear in the status tree even when they are ready and have no pods.
var alwaysShownKinds = []string{"Deployment", "StatefulSet", "DaemonSet", "Job", "Service"}

// treeNode is a line of the status tree, and the lines that are indented under it.
type treeNode struct {
	text     string
	children []treeNode
}

func (s *session) printTree(nodes []treeNode, indent string) {
	for i, node := range nodes {
		prefix, childIndent := "├─ ", "│  "
		if i == len(nodes)-1 {
			prefix, childIndent = "└─ ", "   "
		}
		s.printf("%s%s%s\n", indent, prefix, node.text)
		s.printTree(node.children, indent+childIndent)
	}
}

// statusTree has the workloads with their pods, the Services, and every object that is not ready. A last line counts the rest.
func statusTree(status *kdumgrv1.StatusResponse) []treeNode {
	var tree []treeNode
	for _, resource := range status.GetResources() {
		node := resourceNode(resource, status)
		if !isReady(resource) || len(node.children) > 0 || slices.Contains(alwaysShownKinds, resource.GetKind()) {
			tree = append(tree, node)
		}
	}
	if rest := len(status.GetResources()) - len(tree); rest > 0 {
		tree = append(tree, treeNode{text: fmt.Sprintf("%s %d more", healthSymbol(kdumgrv1.Health_HEALTH_READY), rest)})
	}
	return tree
}

func healthSymbol(health kdumgrv1.Health) string {
	switch health {
	case kdumgrv1.Health_HEALTH_READY:
		return color.GreenString("✓")
	case kdumgrv1.Health_HEALTH_FAILED, kdumgrv1.Health_HEALTH_MISSING:
		return color.RedString("✗")
	case kdumgrv1.Health_HEALTH_UNKNOWN:
		return color.YellowString("?")
	default:
		return color.YellowString("…")
	}
}

func resourceNode(resource *kdumgrv1.Resource, status *kdumgrv1.StatusResponse) treeNode {
	name := resource.GetKind() + "/" + resource.GetName()
	node := treeNode{text: healthSymbol(resource.GetHealth()) + " " + sanitize(name)}
	for _, service := range status.GetServices() {
		if name == "Service/"+service.GetName() && service.GetNamespace() == resource.GetNamespace() {
			node.text += "  " + describeService(service)
		}
	}
	if !isReady(resource) {
		node.text += "  " + oneLine(resource.GetMessage())
	}
	for _, pod := range status.GetPods() {
		if pod.GetWorkload() == name && pod.GetNamespace() == resource.GetNamespace() {
			node.children = append(node.children, podNode(pod))
		}
	}
	return node
}

// describeService writes the ports as kubectl does: 80/TCP, or with a node port 80:30080/TCP.
func describeService(service *kdumgrv1.Service) string {
	words := slices.Concat([]string{service.GetType(), service.GetClusterIp()}, service.GetExternalAddresses())
	for _, port := range service.GetPorts() {
		numbers := fmt.Sprint(port.GetPort())
		if port.GetNodePort() != 0 {
			numbers += fmt.Sprintf(":%d", port.GetNodePort())
		}
		words = append(words, numbers+"/"+port.GetProtocol())
	}
	return oneLine(strings.Join(words, " "))
}

// podNode has a child for each of the pod's secondary networks.
func podNode(pod *kdumgrv1.Pod) treeNode {
	health := kdumgrv1.Health_HEALTH_PROGRESSING
	if pod.GetReady() || pod.GetPhase() == "Succeeded" {
		health = kdumgrv1.Health_HEALTH_READY
	}
	// As in kubectl, a container's reason, such as CrashLoopBackOff, takes the place of the pod's phase.
	state := pod.GetPhase()
	var restarts int32
	for _, container := range pod.GetContainers() {
		restarts += container.GetRestartCount()
		if reason := container.GetReason(); reason != "" && reason != "Completed" {
			state = reason
		}
	}
	words := slices.Concat([]string{state}, pod.GetIps())
	if pod.GetNode() != "" {
		words = append(words, "on", pod.GetNode())
	}
	if restarts > 0 {
		words = append(words, fmt.Sprintf("(%d restarts)", restarts))
	}
	node := treeNode{text: healthSymbol(health) + " " + pod.GetName() + "  " + oneLine(strings.Join(words, " "))}
	for _, network := range pod.GetNetworks() {
		if !network.GetDefault() {
			text := fmt.Sprintf("%s: %s in %s", network.GetInterface(), strings.Join(network.GetIps(), " "), network.GetName())
			node.children = append(node.children, treeNode{text: oneLine(text)})
		}
	}
	return node
}
