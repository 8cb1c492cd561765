package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const durationAdvice = "use a duration with a unit, such as 90s, 5m or 48h; the largest unit is h"

// adviceByFlagType says what each of pflag's types accepts. pflag's own errors name Go's parsing functions instead.
var adviceByFlagType = map[string]string{
	"bool":           "use true or false, or give the flag without a value",
	"int":            "use a whole number",
	"int32":          "use a whole number, up to 2147483647",
	"int64":          "use a whole number",
	"duration":       durationAdvice,
	"stringSlice":    "use a list with commas between its items, and put double quotes only around a whole item",
	"stringToString": "use key=value, with commas between several pairs",
}

// ExplainFlagError rewords the error for a flag's invalid value to say what the flag accepts. It is for cobra's SetFlagErrorFunc.
func ExplainFlagError(_ *cobra.Command, err error) error {
	invalid, ok := errors.AsType[*pflag.InvalidValueError](err)
	if !ok {
		return err
	}
	flag := invalid.GetFlag()
	advice, known := adviceByFlagType[flag.Value.Type()]
	switch {
	case flag.Name == "dry-run":
		// Helm's --dry-run takes client, server or none.
		advice = "write --dry-run without a value, and the cluster checks the change; `kdumgr template` renders without a cluster"
	case !known:
		advice = invalid.Unwrap().Error()
	}
	return fmt.Errorf("invalid value %q for --%s: %s", invalid.GetValue(), flag.Name, advice)
}

// withUsageOnError replaces cobra's error for a wrong number of arguments with one that shows the command's usage.
func withUsageOnError(validArgs cobra.PositionalArgs) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if validArgs(cmd, args) == nil {
			return nil
		}
		return fmt.Errorf("wrong number of arguments (%d): the usage is `%s`", len(args), strings.TrimSuffix(cmd.UseLine(), " [flags]"))
	}
}

// refuseTogether makes it an error to give both flags. cobra's MarkFlagsMutuallyExclusive has a message that is hard to read.
func refuseTogether(cmd *cobra.Command, first, second string) {
	validArgs := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed(first) && cmd.Flags().Changed(second) {
			return fmt.Errorf("--%s cannot be used with --%s", first, second)
		}
		return validArgs(cmd, args)
	}
}

// explainGroupFlagError names a mistyped subcommand. cobra would blame the first flag after it, which only the subcommand has.
func explainGroupFlagError(group *cobra.Command, err error) error {
	if unknownCommand := cobra.NoArgs(group, group.Flags().Args()); unknownCommand != nil {
		return unknownCommand
	}
	return err
}
