package helmcli

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"unicode/utf8"

	"github.com/spf13/pflag"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// postRenderer is a program that changes the rendered objects. It runs here, beside the caller, and so do OSM's scripts.
type postRenderer struct {
	path string
	args []string
}

func (p *postRenderer) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&p.path, "post-renderer", "", "a program that reads the manifest and prints the one to deploy")
	flags.StringArrayVar(&p.args, "post-renderer-args", nil, "an argument for the post-renderer; may be repeated")
}

// run replaces the manifest with the program's output. As in Helm 3, the hooks stay as they are.
func (p postRenderer) run(ctx context.Context, rendered *kdumgrv1.Rendered) error {
	const failed = "error while running post render on files"
	cmd := exec.CommandContext(ctx, p.path, p.args...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(rendered.GetManifest()), &stderr
	output, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("%s: error while running command %s. error output:\n%s: %w", failed, p.path, &stderr, err)
	}
	// Deploying nothing would delete all of the release's objects.
	if len(bytes.TrimSpace(output)) == 0 && strings.TrimSpace(rendered.GetManifest()) != "" {
		return fmt.Errorf("%s: post-renderer %q produced empty output. error output:\n%s", failed, p.path, &stderr)
	}
	if !utf8.Valid(output) {
		return fmt.Errorf("%s: the output of %s is not UTF-8 text", failed, p.path)
	}
	rendered.Manifest = string(output)
	return nil
}
