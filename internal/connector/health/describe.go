package health

import (
	"cmp"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// DescribePod converts a pod to the API's message.
func DescribePod(pod *corev1.Pod, workload string) *kdumgrv1.Pod {
	out := &kdumgrv1.Pod{
		Namespace: pod.Namespace, Name: pod.Name, Workload: workload,
		Phase: string(pod.Status.Phase), Ready: !NotReady(pod), Node: pod.Spec.NodeName, Networks: networksOf(pod),
	}
	for _, address := range pod.Status.PodIPs {
		out.Ips = append(out.Ips, address.IP)
	}
	statuses := map[string]corev1.ContainerStatus{}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		statuses[status.Name] = status
	}
	for i, spec := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		status := statuses[spec.Name]
		container := &kdumgrv1.Container{
			Name: spec.Name, Image: spec.Image, Init: i < len(pod.Spec.InitContainers), Ready: status.Ready, RestartCount: status.RestartCount,
		}
		if waiting := status.State.Waiting; waiting != nil {
			container.Reason = waiting.Reason
		} else if terminated := status.State.Terminated; terminated != nil {
			container.Reason = terminated.Reason
		}
		out.Containers = append(out.Containers, container)
	}
	return out
}

// networksOf returns the networks that Multus has recorded in a pod's annotation.
func networksOf(pod *corev1.Pod) (networks []*kdumgrv1.Network) {
	var attachments []struct {
		Name, Interface, MAC string
		IPs                  []string
		Default              bool
		Device               struct {
			PCI struct {
				Address string `json:"pci-address"`
			}
		} `json:"device-info"`
	}
	// Multus used the second name before version 3.5.
	annotation := cmp.Or(pod.Annotations["k8s.v1.cni.cncf.io/network-status"], pod.Annotations["k8s.v1.cni.cncf.io/networks-status"])
	// Anybody may write an annotation, so an invalid one is not an error.
	_ = json.Unmarshal([]byte(annotation), &attachments)
	for _, a := range attachments {
		networks = append(networks, &kdumgrv1.Network{
			Name: a.Name, Interface: a.Interface, Ips: a.IPs, Mac: a.MAC, Default: a.Default, PciAddress: a.Device.PCI.Address,
		})
	}
	return networks
}

// DescribeService converts a live Service to the API's message.
func DescribeService(object *kube.Object) *kdumgrv1.Service {
	service := as[corev1.Service](object)
	spec := service.Spec
	out := &kdumgrv1.Service{
		Namespace: service.Namespace, Name: service.Name, Type: string(spec.Type), ClusterIp: spec.ClusterIP, ClusterIps: spec.ClusterIPs,
	}
	for _, port := range spec.Ports {
		out.Ports = append(out.Ports, &kdumgrv1.ServicePort{
			Name: port.Name, Port: port.Port, Protocol: string(port.Protocol), TargetPort: port.TargetPort.String(), NodePort: port.NodePort,
		})
	}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		out.ExternalAddresses = append(out.ExternalAddresses, ingress.IP, ingress.Hostname)
	}
	out.ExternalAddresses = slices.DeleteFunc(slices.Concat(out.ExternalAddresses, spec.ExternalIPs, []string{spec.ExternalName}),
		func(address string) bool { return address == "" })
	return out
}
