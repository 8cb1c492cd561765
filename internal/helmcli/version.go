package helmcli

import (
	"cmp"
	"errors"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"
	"text/template"

	"github.com/spf13/cobra"
)

// BuildInfo has the fields that a `helm version --template` may use.
type BuildInfo struct{ Version, GitCommit, GitTreeState, GoVersion string }

var notInMetadata = regexp.MustCompile(`[^0-9A-Za-z.-]+`)

// version returns the version of the Helm library that renders charts, with kdumgr's own as build metadata.
func version(build *debug.BuildInfo) string {
	helm := "v3.0.0"
	for _, module := range build.Deps {
		if module.Path == "helm.sh/helm/v3" {
			helm = module.Version
		}
	}
	own := strings.Trim(notInMetadata.ReplaceAllString(strings.TrimPrefix(build.Main.Version, "v"), "-"), "-")
	return helm + "+kdumgr." + cmp.Or(own, "devel")
}

func (s *session) versionCommand() *cobra.Command {
	var short bool
	var format string
	cmd := newCommand("version", "Print the version", 0, 0, func([]string) error {
		build, ok := debug.ReadBuildInfo()
		if !ok {
			return errors.New("the program was built without its version")
		}
		info := BuildInfo{Version: version(build), GoVersion: runtime.Version()}
		switch {
		case format != "":
			parsed, err := template.New("version").Parse(format)
			if err != nil {
				return err
			}
			return parsed.Execute(s.stdout, info)
		case short:
			return s.printf("%s\n", info.Version)
		}
		return s.printf("version.BuildInfo{Version:%q, GitCommit:%q, GitTreeState:%q, GoVersion:%q}\n",
			info.Version, info.GitCommit, info.GitTreeState, info.GoVersion)
	})
	cmd.Flags().BoolVar(&short, "short", false, "print only the version")
	cmd.Flags().StringVar(&format, "template", "", "print with this Go template")
	cmd.Flags().BoolP("client", "c", true, "print the client's version, which is the only one in Helm 3")
	return cmd
}
