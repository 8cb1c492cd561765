package helmcli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

type upgradeFlags struct {
	install, reset, reuse, resetThenReuse bool
}

func (s *session) upgradeCommand() *cobra.Command {
	d := &deployment{session: s}
	var f upgradeFlags
	cmd := newCommand("upgrade [RELEASE] [CHART]", "Upgrade a release", 2, 2, func(args []string) error {
		return d.upgrade(f, args[0], args[1])
	})
	flags := cmd.Flags()
	d.addFlags(flags)
	d.addOutputFlags(cmd)
	d.change.addRevisionFlags(flags)
	flags.BoolVarP(&f.install, "install", "i", false, "install the release if it does not exist")
	flags.BoolVar(&f.reset, "reset-values", false, "drop the earlier values")
	flags.BoolVar(&f.reuse, "reuse-values", false, "keep the earlier values, and the earlier chart's defaults")
	flags.BoolVar(&f.resetThenReuse, "reset-then-reuse-values", false, "keep the earlier values, but take the new chart's defaults")
	return cmd
}

func (f upgradeFlags) valuesPolicy() kdumgrv1.ValuesPolicy {
	switch {
	case f.reset:
		return kdumgrv1.ValuesPolicy_VALUES_POLICY_REPLACE
	case f.reuse:
		return kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE
	case f.resetThenReuse:
		return kdumgrv1.ValuesPolicy_VALUES_POLICY_MERGE
	default:
		return kdumgrv1.ValuesPolicy_VALUES_POLICY_KEEP_IF_EMPTY
	}
}

func (d *deployment) upgrade(f upgradeFlags, name, chartName string) error {
	d.name, d.valuesPolicy = name, f.valuesPolicy()
	if f.install {
		if err := d.installIfAbsent(); err != nil {
			return err
		}
	}
	if err := d.readInput(chartName); err != nil {
		return err
	}
	r, err := d.run()
	if err != nil && !d.installs {
		return fmt.Errorf("UPGRADE FAILED: %w", err)
	}
	if err != nil {
		return err
	}
	if d.format == formatTable && !d.installs {
		if err := d.printf("Release %q has been upgraded. Happy Helming!\n", name); err != nil {
			return err
		}
	}
	return d.print(r)
}

// installIfAbsent makes the deployment an install if the release does not exist, or only its history does.
func (d *deployment) installIfAbsent() error {
	existing, err := d.readRelease(d.name, 0, releaseParts{})
	if err != nil && !errors.Is(err, errReleaseNotFound) {
		return err
	}
	d.installs = err != nil || existing.Info.Status == "uninstalled"
	if d.installs && d.format == formatTable {
		return d.printf("Release %q does not exist. Installing it now.\n", d.name)
	}
	return nil
}
