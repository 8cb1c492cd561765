package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/fatih/color"
	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) status() *cobra.Command {
	var watch bool
	req := &kdumgrv1.StatusRequest{}
	cmd := s.command("status NAME", "Show an instance's workloads, pods and services", cobra.ExactArgs(1), func(args []string) error {
		if req.ClusterId, req.Namespace, req.Name = s.cluster, s.namespace, args[0]; !watch {
			return ask(s, req, s.Status, s.printStatus)
		}
		return receive(s.ctx, s, func() (grpc.ServerStreamingClient[kdumgrv1.WatchStatusResponse], error) {
			return s.WatchStatus(s.ctx, &kdumgrv1.WatchStatusRequest{
				ClusterId: s.cluster, Namespace: s.namespace, Name: args[0], CheckDrift: req.GetCheckDrift(), RevealSecrets: req.GetRevealSecrets(),
			})
		}, func(resp *kdumgrv1.WatchStatusResponse) error {
			return s.print(resp, func() {
				if s.terminalWidth() > 0 {
					s.logf("\x1b[H\x1b[J")
				}
				if s.printStatus(resp.GetStatus()); resp.GetStale() != "" {
					s.warn([]string{"this may be out of date: " + resp.GetStale()})
				}
				s.printf("\n")
			})
		})
	})
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "show it again whenever it changes")
	cmd.Flags().BoolVar(&req.CheckDrift, "drift", false, "also show what is missing or was edited")
	cmd.Flags().BoolVar(&req.RevealSecrets, "reveal-secrets", false, "mask nothing")
	return s.forInstance(cmd)
}

// branch is a line of a tree, and those below it.
type branch struct {
	text  string
	below []branch
}

func (s *session) printTree(branches []branch, indent string) {
	for i, b := range branches {
		fork, trunk := "├─ ", "│  "
		if i == len(branches)-1 {
			fork, trunk = "└─ ", "   "
		}
		s.printf("%s%s%s\n", indent, fork, b.text)
		s.printTree(b.below, indent+trunk)
	}
}

func mark(health kdumgrv1.Health) string {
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

// printStatus shows what runs or serves and what is not ready, and counts the rest.
func (s *session) printStatus(status *kdumgrv1.StatusResponse) {
	s.printInstance(status.GetInstance())
	verdict, all := color.GreenString("ready"), status.GetResources()
	if !status.GetReady() {
		verdict = color.YellowString("not ready")
	}
	s.printf("%s: %d of %d objects\n", verdict, len(all)-len(unready(all)), len(all))
	if op := status.GetOperation(); op != nil {
		s.printf("under way: %s, operation %s\n", word(op.GetKind()), op.GetId())
	}
	var tree []branch
	for _, resource := range all {
		b, telling := resourceBranch(resource, status)
		if telling || resource.GetHealth() != kdumgrv1.Health_HEALTH_READY {
			tree = append(tree, b)
		}
	}
	if rest := len(all) - len(tree); rest > 0 {
		tree = append(tree, branch{text: fmt.Sprintf("%s %d more", mark(kdumgrv1.Health_HEALTH_READY), rest)})
	}
	s.printTree(tree, "")
	for _, event := range status.GetEvents() {
		s.printf("%s %s/%s: %s: %s\n", color.YellowString("event"), event.GetKind(), event.GetName(), oneLine(event.GetReason()), oneLine(event.GetMessage()))
	}
	for _, drift := range status.GetDrift() {
		name := color.YellowString("drift") + " " + drift.GetKind() + "/" + drift.GetName()
		if drift.GetMissing() {
			s.printf("%s is missing\n", name)
		}
		for _, field := range drift.GetFields() {
			s.printf("%s: %s is %s, not %s\n", name, oneLine(field.GetPath()), cmp.Or(field.GetLive(), "absent"), field.GetWanted())
		}
	}
}

func resourceBranch(resource *kdumgrv1.Resource, status *kdumgrv1.StatusResponse) (b branch, telling bool) {
	name := resource.GetKind() + "/" + resource.GetName()
	b.text = mark(resource.GetHealth()) + " " + plain(name)
	telling = slices.Contains([]string{"Deployment", "StatefulSet", "DaemonSet", "Job", "Service"}, resource.GetKind())
	for _, service := range status.GetServices() {
		if name == "Service/"+service.GetName() && service.GetNamespace() == resource.GetNamespace() {
			b.text += "  " + describeService(service)
		}
	}
	if resource.GetHealth() != kdumgrv1.Health_HEALTH_READY {
		b.text += "  " + oneLine(resource.GetMessage())
	}
	for _, pod := range status.GetPods() {
		if pod.GetWorkload() == name && pod.GetNamespace() == resource.GetNamespace() {
			b.below, telling = append(b.below, podBranch(pod)), true
		}
	}
	return b, telling
}

func describeService(service *kdumgrv1.Service) string {
	words := slices.Concat([]string{service.GetType(), service.GetClusterIp()}, service.GetExternalAddresses())
	for _, port := range service.GetPorts() {
		words = append(words, strings.Replace(fmt.Sprintf("%d:%d/%s", port.GetPort(), port.GetNodePort(), port.GetProtocol()), ":0/", "/", 1))
	}
	return oneLine(strings.Join(words, " "))
}

func podBranch(pod *kdumgrv1.Pod) branch {
	health, state, restarts := kdumgrv1.Health_HEALTH_PROGRESSING, pod.GetPhase(), int32(0)
	if pod.GetReady() || state == "Succeeded" {
		health = kdumgrv1.Health_HEALTH_READY
	}
	for _, container := range pod.GetContainers() {
		if restarts += container.GetRestartCount(); container.GetReason() != "" && container.GetReason() != "Completed" {
			state = container.GetReason()
		}
	}
	words := slices.Concat([]string{state}, pod.GetIps())
	if pod.GetNode() != "" {
		words = append(words, "on", pod.GetNode())
	}
	if restarts > 0 {
		words = append(words, fmt.Sprintf("(%d restarts)", restarts))
	}
	b := branch{text: mark(health) + " " + pod.GetName() + "  " + oneLine(strings.Join(words, " "))}
	for _, network := range pod.GetNetworks() {
		if !network.GetDefault() {
			b.below = append(b.below, branch{text: oneLine(fmt.Sprint(network.GetInterface(), ": ", strings.Join(network.GetIps(), " "), " in ", network.GetName()))})
		}
	}
	return b
}
