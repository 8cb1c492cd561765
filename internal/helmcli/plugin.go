package helmcli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"sigs.k8s.io/yaml"
)

// plugin is a plugin.yaml. Helm itself installs plugins. kdumgr-helm lists them and runs them, because a caller such as
// helmfile runs each plugin that it finds listed.
type plugin struct {
	Name, Version, Usage, Description string
	Command                           string
	PlatformCommand                   []platformCommand
	IgnoreFlags                       bool

	directory string
}

type platformCommand struct {
	OS, Arch, Command string
	Args              []string
}

// pluginError is a plugin's own failure, whose exit code is passed on.
type pluginError struct {
	name     string
	exitCode int
}

func (e *pluginError) Error() string { return fmt.Sprintf("plugin %q exited with error", e.name) }

func findPlugins() (plugins []plugin, _ error) {
	for _, parent := range filepath.SplitList(pluginsDirectory()) {
		files, err := fs.Glob(os.DirFS(parent), "*/plugin.yaml")
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			path := filepath.Join(parent, file)
			text, err := readTextFile(path)
			if err != nil {
				return nil, err
			}
			p := plugin{directory: filepath.Dir(path)}
			if err := yaml.Unmarshal([]byte(text), &p); err != nil {
				return nil, fmt.Errorf("failed to load plugin at %q: %w", path, err)
			}
			plugins = append(plugins, p)
		}
	}
	return plugins, nil
}

func (s *session) pluginListCommands() *cobra.Command {
	return newGroup("plugin", "List the plugins that Helm has installed", nil, newCommand("list", "List the plugins", 0, 0, func([]string) error {
		plugins, err := findPlugins()
		if err != nil {
			return err
		}
		lines := [][]string{{"NAME", "VERSION", "DESCRIPTION"}}
		for _, p := range plugins {
			lines = append(lines, []string{p.Name, p.Version, p.Description})
		}
		return s.printf("%s", table(0, lines))
	}, "ls"))
}

// pluginCommands returns a command for each plugin. If a plugin.yaml is broken it returns none, and `plugin list` says why.
func (s *session) pluginCommands(stderr io.Writer) (commands []*cobra.Command) {
	plugins, _ := findPlugins()
	for _, p := range plugins {
		commands = append(commands, &cobra.Command{
			Use: p.Name, Short: p.Usage, DisableFlagParsing: true,
			RunE: func(cmd *cobra.Command, args []string) error {
				own, err := takeGlobalFlags(cmd.Root().PersistentFlags(), args)
				if err != nil {
					return err
				}
				return s.runPlugin(p, own, stderr)
			},
		})
	}
	return commands
}

// takeGlobalFlags sets Helm's global flags from a plugin's arguments, and returns the other arguments.
func takeGlobalFlags(flags *pflag.FlagSet, args []string) (others []string, _ error) {
	for i := 0; i < len(args); i++ {
		name, value, hasValue := strings.Cut(args[i], "=")
		if name == "-n" {
			name = "--namespace"
		}
		flag := flags.Lookup(strings.TrimPrefix(name, "--"))
		switch {
		case flag == nil || !strings.HasPrefix(name, "--"):
			others = append(others, args[i])
			continue
		case hasValue:
		case flag.NoOptDefVal != "":
			value = flag.NoOptDefVal
		case i+1 == len(args):
			return nil, fmt.Errorf("flag needs an argument: %s", name)
		default:
			i++
			value = args[i]
		}
		if err := flags.Set(flag.Name, value); err != nil {
			return nil, err
		}
	}
	return others, nil
}

// command returns the command for this system: the one for its architecture, else for its operating system, else for any.
func (p plugin) command() platformCommand {
	for _, wanted := range []platformCommand{{OS: runtime.GOOS, Arch: runtime.GOARCH}, {OS: runtime.GOOS}, {}} {
		for _, c := range p.PlatformCommand {
			if strings.EqualFold(c.OS, wanted.OS) && strings.EqualFold(c.Arch, wanted.Arch) {
				return c
			}
		}
	}
	return platformCommand{Command: p.Command}
}

func (s *session) runPlugin(p plugin, args []string, stderr io.Writer) error {
	variables := s.env.variables()
	variables["HELM_PLUGIN_NAME"], variables["HELM_PLUGIN_DIR"] = p.Name, p.directory
	command := p.command()
	var words []string
	for _, word := range slices.Concat(strings.Fields(command.Command), command.Args) {
		words = append(words, os.Expand(word, func(name string) string { return cmp.Or(variables[name], os.Getenv(name)) }))
	}
	if len(words) == 0 {
		return fmt.Errorf("plugin %q has no command for this system", p.Name)
	}
	if !p.IgnoreFlags {
		words = append(words, args...)
	}
	cmd := exec.CommandContext(s.ctx, words[0], words[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.Env = s.stdin, s.stdout, stderr, os.Environ()
	for name, value := range variables {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	err := cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return &pluginError{name: p.Name, exitCode: max(exit.ExitCode(), 1)}
	}
	return err
}
