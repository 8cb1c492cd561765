package helmcli

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) installCommand() *cobra.Command {
	d := &deployment{session: s, installs: true}
	var naming nameFlags
	cmd := newCommand("install [NAME] [CHART]", "Install a chart", 1, unlimited, func(args []string) error {
		if err := d.install(naming, args); err != nil {
			return fmt.Errorf("INSTALLATION FAILED: %w", err)
		}
		return nil
	})
	d.addFlags(cmd.Flags())
	d.addOutputFlags(cmd)
	naming.addFlags(cmd.Flags())
	return cmd
}

func (d *deployment) install(naming nameFlags, args []string) error {
	name, chartName, err := naming.nameAndChart(args)
	if err != nil {
		return err
	}
	d.name, d.nameReuse = name, kdumgrv1.NameReuse_NAME_REUSE_NEVER
	if naming.replace {
		d.nameReuse = kdumgrv1.NameReuse_NAME_REUSE_FAILED
	}
	if err := d.readInput(chartName); err != nil {
		return err
	}
	r, err := d.run()
	if err != nil {
		return err
	}
	return d.print(r)
}

// nameFlags are the flags for a new release's name.
type nameFlags struct{ generate, replace bool }

func (f *nameFlags) addFlags(flags *pflag.FlagSet) {
	flags.BoolVarP(&f.generate, "generate-name", "g", false, "make the name from the chart's, and the time")
	flags.BoolVar(&f.replace, "replace", false, "reuse the name of a release that has failed, or was uninstalled with its history kept")
}

// nameAndChart splits the arguments "[NAME] CHART".
func (f nameFlags) nameAndChart(args []string) (name, chart string, _ error) {
	switch {
	case len(args) > 2:
		return "", "", fmt.Errorf("expected at most two arguments, unexpected arguments: %s", strings.Join(args[2:], ", "))
	case len(args) == 2 && f.generate:
		return "", "", errors.New("cannot set --generate-name and also specify a name")
	case len(args) == 2 && args[0] == "":
		return "", "", errors.New("name is required")
	case len(args) == 2:
		return args[0], args[1], nil
	case !f.generate:
		return "", "", errors.New("must either provide a name or specify --generate-name")
	}
	stem, _, _ := strings.Cut(filepath.Base(args[0]), ".")
	return fmt.Sprintf("%s-%d", cmp.Or(stem, "chart"), time.Now().Unix()), args[0], nil
}
