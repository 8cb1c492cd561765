package cli

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/fatih/color"
	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) printInstances(instances []*kdumgrv1.Instance) {
	table(s, "CLUSTER NAMESPACE NAME REVISION STATE CHART UPDATED MANAGED-BY", instances, func(i *kdumgrv1.Instance) []string {
		manager := "kdumgr"
		if i.GetForeign() {
			manager = "helm"
		} else if i.GetStack() != "" {
			manager = "stack " + i.GetStack()
		}
		return []string{i.GetClusterId(), i.GetNamespace(), i.GetName(), fmt.Sprint(i.GetRevision()), word(i.GetState()), chartOf(i), when(i.GetUpdateTime()), manager}
	})
}

func (s *session) list() *cobra.Command {
	req := &kdumgrv1.ListInstancesRequest{}
	var everywhere bool
	cmd := s.command("list", "List the recorded instances", cobra.NoArgs, func([]string) error {
		if req.ClusterId = s.cluster; !everywhere {
			req.Namespace = s.namespace
		}
		return askAll(s, req, s.ListInstances, func(resp *kdumgrv1.ListInstancesResponse) { s.printInstances(resp.GetInstances()) })
	})
	cmd.Flags().StringToStringVarP(&req.Labels, "selector", "l", nil, "only those with these labels")
	cmd.Flags().StringVar(&req.ChartName, "chart", "", "only those of the chart with this `name`")
	cmd.Flags().Var(enumFlag[kdumgrv1.InstanceState]{&req.State}, "state", "only those in this state")
	cmd.Flags().BoolVarP(&everywhere, "all-namespaces", "A", false, "those of all namespaces, as without -n")
	return s.withPlace(cmd)
}

func (s *session) history() *cobra.Command {
	return s.forInstance(s.command("history NAME", "List an instance's revisions", cobra.ExactArgs(1), func(args []string) error {
		return askAll(s, &kdumgrv1.HistoryRequest{ClusterId: s.cluster, Namespace: s.namespace, Name: args[0]}, s.History, func(resp *kdumgrv1.HistoryResponse) {
			table(s, "REVISION UPDATED STATE CHART DESCRIPTION", resp.GetRevisions(), func(i *kdumgrv1.Instance) []string {
				return []string{fmt.Sprint(i.GetRevision()), when(i.GetUpdateTime()), word(i.GetState()), chartOf(i), i.GetDescription()}
			})
		})
	}))
}

func (s *session) get() *cobra.Command {
	req := &kdumgrv1.GetValuesRequest{}
	values := s.command("values NAME", "Print a revision's values", cobra.ExactArgs(1), func(args []string) (err error) {
		req.ClusterId, req.Namespace, req.Name = s.cluster, s.namespace, args[0]
		failure := ask(s, req, s.GetValues, func(resp *kdumgrv1.GetValuesResponse) { err = s.printYAML([]byte(resp.GetValues())) })
		return cmp.Or(failure, err)
	})
	values.Flags().BoolVarP(&req.All, "all", "a", false, "include the chart's defaults")
	values.Flags().Int32Var(&req.Revision, "revision", 0, "this `revision` instead of the deployed one")
	fromStatus := func(part string, show func(*kdumgrv1.StatusResponse) error) *cobra.Command {
		return s.command(part+" NAME", "Print the newest revision's "+part, cobra.ExactArgs(1), func(args []string) (err error) {
			asked := &kdumgrv1.StatusRequest{ClusterId: s.cluster, Namespace: s.namespace, Name: args[0], IncludeManifest: part == "manifest", RevealSecrets: req.GetRevealSecrets()}
			failure := ask(s, asked, s.Status, func(resp *kdumgrv1.StatusResponse) { err = show(resp) })
			return cmp.Or(failure, err)
		})
	}
	commands := []*cobra.Command{values, fromStatus("manifest", s.printManifest), fromStatus("notes", func(status *kdumgrv1.StatusResponse) error {
		s.printf("%s\n", strings.TrimRight(plain(status.GetNotes()), "\n"))
		return nil
	})}
	for _, cmd := range commands {
		s.forInstance(cmd).Flags().BoolVar(&req.RevealSecrets, "reveal-secrets", false, "mask nothing")
	}
	return group("get", "Print an instance's values, manifest or notes", commands...)
}

func (s *session) printManifest(status *kdumgrv1.StatusResponse) error {
	for _, object := range status.GetManifest() {
		s.printf("---\n")
		if err := s.printYAML([]byte(object)); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) logs() *cobra.Command {
	var tail int32
	var timestamps bool
	req := &kdumgrv1.GetLogsRequest{}
	cmd := s.command("logs NAME", "Print what an instance's containers have logged", cobra.ExactArgs(1), func(args []string) error {
		if req.ClusterId, req.Namespace, req.Name = s.cluster, s.namespace, args[0]; tail >= 0 {
			req.Tail = &tail
		}
		// After a reconnection, each container's lines up to the last that was printed come again.
		last, printed := map[string]time.Time{}, map[string]time.Time{}
		return receive(s.ctx, s, func() (grpc.ServerStreamingClient[kdumgrv1.GetLogsResponse], error) {
			maps.Copy(printed, last)
			return s.GetLogs(s.ctx, req)
		}, func(resp *kdumgrv1.GetLogsResponse) error {
			source, at := resp.GetPod()+"/"+resp.GetContainer(), resp.GetTime().AsTime()
			if resp.GetTime() != nil {
				if !at.After(printed[source]) {
					return nil
				}
				last[source] = at
			}
			return s.print(resp, func() {
				switch {
				case resp.GetUnavailable() != "":
					s.warn([]string{source + ": " + resp.GetUnavailable()})
				case timestamps:
					s.printf("%s %s %s\n", color.CyanString(source), at.Format(time.RFC3339Nano), resp.GetLine())
				default:
					s.printf("%s %s\n", color.CyanString(source), resp.GetLine())
				}
			})
		})
	})
	flags := cmd.Flags()
	flags.BoolVarP(&req.Follow, "follow", "f", false, "go on with new lines and new pods")
	flags.BoolVarP(&req.Previous, "previous", "p", false, "the run before a container's last restart")
	flags.Int32Var(&tail, "tail", -1, "only so many `lines` of each container")
	flags.BoolVar(&timestamps, "timestamps", false, "print each line's time")
	flags.StringVar(&req.Pod, "pod", "", "only the pod of this `name`")
	flags.StringVar(&req.Container, "container", "", "only the containers of this `name`")
	flags.BoolVar(&req.RevealSecrets, "reveal-secrets", false, "mask nothing")
	return s.forInstance(cmd)
}
