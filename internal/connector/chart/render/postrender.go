package render

import (
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/connector/chart/postrender"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// postRender applies a request's post_render to the objects and, with Helm 4's engine, to the hooks.
func (c *loadedChart) postRender(changes *kdumgrv1.PostRender, out *Output) error {
	var err error
	if proto.Size(changes) == 0 || !c.engine.PostRendersHooks() {
		out.Manifest, err = postrender.Apply(out.Manifest, nil, changes, out.warn)
		return err
	}
	changed, err := postrender.Apply(out.Manifest, manifest.OfHooks(out.Hooks), changes, out.warn)
	if err != nil {
		return err
	}
	// A patch may have changed the annotations that make an object a hook, so the documents are divided again.
	files := map[string]string{}
	for _, document := range changed {
		files[document.Source] += "---\n" + document.Text + "\n"
	}
	out.Hooks, out.Manifest, err = c.engine.Split(files)
	if err != nil {
		return invalidYAMLError(err)
	}
	// The line break that was added above must go again, because it would be a part of a block scalar at a document's end.
	for i := range out.Manifest {
		out.Manifest[i].Text = strings.TrimSuffix(out.Manifest[i].Text, "\n")
	}
	for _, hook := range out.Hooks {
		hook.Manifest = strings.TrimSuffix(hook.Manifest, "\n")
	}
	return nil
}
