package cli

import (
	"time"

	"github.com/fatih/color"
	"github.com/spf13/cobra"

	"github.com/kdumgr/kdumgr/internal/client"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) logsCommand() *cobra.Command {
	var tail int32
	var timestamps bool
	req := &kdumgrv1.GetLogsRequest{}
	cmd := s.newCommand("logs NAME", "Print the logs of an instance's containers", cobra.ExactArgs(1), func(args []string) error {
		req.ClusterId, req.Namespace, req.Name = s.cluster, s.namespace, args[0]
		if tail >= 0 {
			req.Tail = &tail
		}
		return s.streamLogs(req, timestamps)
	})
	flags := cmd.Flags()
	flags.BoolVarP(&req.Follow, "follow", "f", false, "keep printing new lines, also of new pods")
	flags.BoolVarP(&req.Previous, "previous", "p", false, "print the logs from before each container's last restart")
	flags.Int32Var(&tail, "tail", -1, "print only this many of each container's last `lines`; -1 prints all")
	flags.BoolVar(&timestamps, "timestamps", false, "print each line's time")
	flags.StringVar(&req.Pod, "pod", "", "print only the pod of this `name`")
	flags.StringVar(&req.Container, "container", "", "print only the containers of this `name`")
	flags.BoolVar(&req.RevealSecrets, "reveal-secrets", false, revealSecretsUsage)
	return s.withInstance(cmd)
}

// streamLogs prints each line once, also across reconnections.
func (s *session) streamLogs(req *kdumgrv1.GetLogsRequest, timestamps bool) error {
	s.translator.target, s.isStream = targetOf(req), true
	position := newLogPosition(req)
	return client.Receive(s.ctx, s.Client, s.GetLogs, position.nextRequest, func(resp *kdumgrv1.GetLogsResponse) error {
		if !position.advance(resp) {
			return nil
		}
		container, logged := resp.GetPod()+"/"+resp.GetContainer(), resp.GetTime().AsTime()
		return s.printStreamed(resp, func() {
			switch {
			case resp.GetUnavailable() != "":
				s.warn(container + ": " + resp.GetUnavailable())
			case timestamps:
				s.printf("%s %s %s\n", color.CyanString(container), logged.Format(time.RFC3339Nano), resp.GetLine())
			default:
				s.printf("%s %s\n", color.CyanString(container), resp.GetLine())
			}
		})
	})
}
