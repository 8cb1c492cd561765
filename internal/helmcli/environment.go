package helmcli

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kdumgr/kdumgr/internal/connector/local"
	"github.com/kdumgr/kdumgr/internal/helmcli/repos"
)

// environment has Helm's global flags. Each takes its default from one of Helm's variables.
type environment struct {
	kube                                              local.KubeFlags
	namespaceFlag                                     string
	registryConfig, repositoryConfig, repositoryCache string
	debug                                             bool
}

func (e *environment) addFlags(flags *pflag.FlagSet) {
	home := local.HelmHome()
	text := func(into *string, name, variable, fallback, usage string) {
		flags.StringVar(into, name, "", usage)
		// The value is not the flag's default, which --help would print. It may be a token.
		*into = cmp.Or(os.Getenv(variable), fallback)
	}
	flags.StringVarP(&e.namespaceFlag, "namespace", "n", os.Getenv("HELM_NAMESPACE"), "the release's namespace")
	flags.StringVar(&e.kube.Kubeconfig, "kubeconfig", "", "the kubeconfig file")
	text(&e.kube.Context, "kube-context", "HELM_KUBECONTEXT", "", "the kubeconfig's context")
	text(&e.kube.Token, "kube-token", "HELM_KUBETOKEN", "", "a bearer token for the cluster")
	text(&e.kube.AsUser, "kube-as-user", "HELM_KUBEASUSER", "", "a user to impersonate")
	text(&e.kube.APIServer, "kube-apiserver", "HELM_KUBEAPISERVER", "", "the API server's address")
	text(&e.kube.CAFile, "kube-ca-file", "HELM_KUBECAFILE", "", "the API server's CA file")
	text(&e.kube.TLSServerName, "kube-tls-server-name", "HELM_KUBETLS_SERVER_NAME", "", "the name in the API server's certificate")
	groups := strings.FieldsFunc(os.Getenv("HELM_KUBEASGROUPS"), func(r rune) bool { return r == ',' || r == ' ' })
	flags.StringArrayVar(&e.kube.AsGroups, "kube-as-group", groups, "a group to impersonate; may be repeated")
	flags.BoolVar(&e.kube.Insecure, "kube-insecure-skip-tls-verify", isTrue("HELM_KUBEINSECURE_SKIP_TLS_VERIFY"),
		"do not check the API server's certificate")
	flags.BoolVar(&e.debug, "debug", isTrue("HELM_DEBUG"), "also print the values, hooks and manifest of an install or an upgrade")
	text(&e.registryConfig, "registry-config", "HELM_REGISTRY_CONFIG", filepath.Join(home.Config, "registry", "config.json"),
		"the file with the registry logins")
	text(&e.repositoryConfig, "repository-config", "HELM_REPOSITORY_CONFIG", filepath.Join(home.Config, "repositories.yaml"),
		"the file with the repositories")
	text(&e.repositoryCache, "repository-cache", "HELM_REPOSITORY_CACHE", filepath.Join(home.Cache, "repository"),
		"the directory with the repositories' indexes")
}

func isTrue(variable string) bool {
	value, _ := strconv.ParseBool(os.Getenv(variable))
	return value
}

// namespace returns the namespace that a command works in.
func (e *environment) namespace() string {
	if e.namespaceFlag != "" {
		return e.namespaceFlag
	}
	return e.kube.DefaultNamespace()
}

func (e *environment) repositories() repos.Home {
	return repos.Home{ConfigFile: e.repositoryConfig, CacheDirectory: e.repositoryCache}
}

func pluginsDirectory() string {
	return cmp.Or(os.Getenv("HELM_PLUGINS"), filepath.Join(local.HelmHome().Data, "plugins"))
}

func defaultMaxHistory() int32 {
	limit, err := strconv.ParseInt(os.Getenv("HELM_MAX_HISTORY"), 10, 32)
	if err != nil {
		return 10
	}
	return int32(limit)
}

// variables returns what `helm env` prints, and what a plugin gets.
func (e *environment) variables() map[string]string {
	home := local.HelmHome()
	variables := map[string]string{
		"HELM_BIN":                          os.Args[0],
		"HELM_CACHE_HOME":                   home.Cache,
		"HELM_CONFIG_HOME":                  home.Config,
		"HELM_DATA_HOME":                    home.Data,
		"HELM_DEBUG":                        strconv.FormatBool(e.debug),
		"HELM_KUBEAPISERVER":                e.kube.APIServer,
		"HELM_KUBEASGROUPS":                 strings.Join(e.kube.AsGroups, ","),
		"HELM_KUBEASUSER":                   e.kube.AsUser,
		"HELM_KUBECAFILE":                   e.kube.CAFile,
		"HELM_KUBECONTEXT":                  e.kube.Context,
		"HELM_KUBEINSECURE_SKIP_TLS_VERIFY": strconv.FormatBool(e.kube.Insecure),
		"HELM_KUBETLS_SERVER_NAME":          e.kube.TLSServerName,
		"HELM_KUBETOKEN":                    e.kube.Token,
		"HELM_MAX_HISTORY":                  fmt.Sprint(defaultMaxHistory()),
		"HELM_NAMESPACE":                    e.namespace(),
		"HELM_PLUGINS":                      pluginsDirectory(),
		"HELM_REGISTRY_CONFIG":              e.registryConfig,
		"HELM_REPOSITORY_CACHE":             e.repositoryCache,
		"HELM_REPOSITORY_CONFIG":            e.repositoryConfig,
	}
	if e.kube.Kubeconfig != "" {
		variables["KUBECONFIG"] = e.kube.Kubeconfig
	}
	return variables
}

func (s *session) envCommand() *cobra.Command {
	return newCommand("env [NAME]", "Print the settings in effect", 0, 1, func(args []string) error {
		settings, err := readSettings()
		if err != nil {
			return err
		}
		variables := s.env.variables()
		variables["KDUMGR_SERVER"] = settings.Server
		if len(args) == 1 {
			return s.printf("%s\n", variables[args[0]])
		}
		var lines strings.Builder
		for _, name := range slices.Sorted(maps.Keys(variables)) {
			fmt.Fprintf(&lines, "%s=\"%s\"\n", name, variables[name])
		}
		return s.printf("%s", &lines)
	})
}
