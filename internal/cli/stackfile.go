package cli

import (
	"fmt"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) readStackFile(path string) (*kdumgrv1.ApplyStackRequest, error) {
	doc, err := s.openDocument(path)
	if err != nil {
		return nil, err
	}
	req := &kdumgrv1.ApplyStackRequest{}
	if err := doc.decodeMessage(doc.root, req.ProtoReflect()); err != nil {
		return nil, err
	}
	// The server cannot tell an app's false from an unset option, and would silently use the stack's true.
	for option, key := range doc.falseOptions {
		if req.GetOptions().ProtoReflect().Has(option) {
			return nil, doc.errorf(key, "an app cannot turn off the stack's %s: set it only in the apps that need it", option.Name())
		}
	}

	doc.noteValuesFiles("init.values", req.GetInit().GetValues())
	for i, app := range req.GetApps() {
		doc.noteValuesFiles(fmt.Sprintf("apps[%d].values", i), app.GetValues())
	}
	return req, nil
}

// overrideStackFile applies the command's flags to a stack file's request.
// A flag wins over the file, and the file wins over KDUMGR_CLUSTER.
func (s *session) overrideStackFile(req, fromFlags *kdumgrv1.ApplyStackRequest) {
	flags := s.cmd.Flags()
	if flags.Changed("cluster") || req.GetClusterId() == "" {
		fromFlags.ClusterId = s.cluster
	}
	// proto.Merge skips false and 0, so --prune=false would not replace the file's true unless the field is cleared first.
	for _, field := range []protoreflect.Name{"prune", "validate_only", "reveal_secrets", "max_parallel", "max_failures"} {
		if flags.Changed(flagForField(string(field)).name) {
			req.ProtoReflect().Clear(fieldNamed(req, field))
		}
	}
	proto.Merge(req, fromFlags)
}
