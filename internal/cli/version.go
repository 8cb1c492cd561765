package cli

import (
	"encoding/json"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kdumgr/kdumgr/internal/client"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// earlierServerVersion stands for the version of a server that has no GetVersion.
const earlierServerVersion = "unknown"

func (s *session) versionCommand() *cobra.Command {
	var clientOnly bool
	cmd := s.newUnconnectedCommand("version", "Print the client's version and the server's", cobra.NoArgs, func([]string) error {
		// The client's version comes first, so that it is printed even if the server cannot be asked.
		if err := s.printVersion("client", client.Version()); err != nil || clientOnly {
			return err
		}
		disconnect, err := s.connect()
		if err != nil {
			return err
		}
		defer disconnect()
		resp, err := s.GetVersion(s.ctx, &kdumgrv1.GetVersionRequest{})
		if status.Code(err) == codes.Unimplemented {
			s.warn("the server is of an earlier release, which does not report its version")
			return s.printVersion("server", earlierServerVersion)
		}
		if err != nil {
			return err
		}
		return s.printVersion("server", resp.GetVersion())
	})
	cmd.Flags().BoolVar(&clientOnly, "client", false, "print only the client's version, and do not call the server")
	return cmd
}

func (s *session) printVersion(of, version string) error {
	if s.format == formatText {
		s.printf("%s: %s\n", of, oneLine(version))
		return nil
	}
	text, err := json.Marshal(version)
	s.result = withKey(s.result, of+"_version", text)
	return err
}
