package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// fleetFileFlags name a fleet file, and replace some of its keys.
type fleetFileFlags struct {
	path, description    string
	prune, revealSecrets bool
	expectedRevision     int32
}

func (f *fleetFileFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&f.path, "filename", "f", "", "the fleet `file`, or - for the standard input")
	_ = cmd.MarkFlagRequired("filename")
	flags.BoolVar(&f.prune, "prune", false, "after the last wave, uninstall the release from the sites that are no longer selected")
	flags.StringVar(&f.description, "description", "", fleetDescriptionUsage)
	flags.Int32Var(&f.expectedRevision, "expected-revision", 0, expectedFleetRevisionUsage)
	flags.BoolVar(&f.revealSecrets, "reveal-secrets", false, revealDiffsUsage)
}

// read returns the file's request. A flag wins over the file. From then on, the server's errors name their place in the file.
func (f *fleetFileFlags) read(s *session) (*kdumgrv1.ApplyFleetRequest, error) {
	doc, err := s.openDocument(f.path)
	if err != nil {
		return nil, err
	}
	req := &kdumgrv1.ApplyFleetRequest{}
	if err := doc.decodeMessage(doc.root, req.ProtoReflect()); err != nil {
		return nil, err
	}
	s.translator.fleetFile = doc
	doc.noteValuesFiles("values", req.GetValues())
	for i, override := range req.GetOverrides() {
		doc.noteValuesFiles(fmt.Sprintf("overrides[%d].values", i), override.GetValues())
	}

	flags := s.cmd.Flags()
	if flags.Changed("prune") {
		req.Prune = f.prune
	}
	if flags.Changed("description") {
		req.Description = f.description
	}
	if flags.Changed("expected-revision") {
		req.ExpectedRevision = f.expectedRevision
	}
	if flags.Changed("reveal-secrets") {
		req.RevealSecrets = f.revealSecrets
	}
	return req, nil
}
