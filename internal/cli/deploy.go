package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const dryRunUsage = "change nothing, and show what would change; the cluster checks every write"

// deployFlags are the flags that install, upgrade and diff share.
type deployFlags struct {
	// req is an UpgradeRequest also for an install, because it has every field of an InstallRequest.
	req                             kdumgrv1.UpgradeRequest
	chart                           chartFlags
	values                          valueFlags
	options                         optionFlags
	postRender, registryCredentials documentFlag
}

func (f *deployFlags) register(flags *pflag.FlagSet) {
	f.chart.register(flags)
	f.values.register(flags)
	f.options.register(flags)
	f.options.registerRenderFlags(flags)
	f.postRender.register(flags, "post_render", postRenderUsage)
	f.registryCredentials.register(flags, "registry_credentials",
		"a YAML `file` that lists pull secrets to create, each with secret_name, server, username and password")
	flags.StringToStringVarP(&f.req.Labels, "labels", "l", nil, instanceLabelsUsage)
	flags.StringToStringVar(&f.req.NamespaceLabels, "namespace-labels", nil, "Kubernetes labels for the namespace")
	flags.BoolVar(&f.req.RevealSecrets, "reveal-secrets", false, revealDiffsUsage)
}

// read returns the request for an instance. chartArgs has the CHART argument, or is empty to keep the deployed chart.
func (f *deployFlags) read(s *session, name string, chartArgs []string) (*kdumgrv1.UpgradeRequest, error) {
	req := &f.req
	req.ClusterId, req.Namespace, req.Name = s.cluster, s.namespace, name
	req.Options, req.ExpectedRevision = f.options.read(), f.options.expectedRevision
	var err error
	req.Values, err = f.values.read(s)
	if err != nil {
		return nil, err
	}
	req.Chart, err = f.chart.readOptional(s, chartArgs)
	if err != nil {
		return nil, err
	}
	if err := f.postRender.readInto(s, req); err != nil {
		return nil, err
	}
	if err := f.registryCredentials.readInto(s, req); err != nil {
		return nil, err
	}
	return req, nil
}

func (s *session) installCommand() *cobra.Command {
	var flags deployFlags
	var generateName bool
	const short = "Install a chart: a directory, an archive, repo/name, a URL, sha256:DIGEST or store:PATH"
	cmd := s.newCommand("install [NAME] CHART", short, cobra.RangeArgs(1, 2), func(args []string) error {
		if generateName != (len(args) == 1) {
			return errors.New("give a name and a chart, or only a chart and --generate-name")
		}
		name, chart := nameAndChart(args)
		shared, err := flags.read(s, name, []string{chart})
		if err != nil {
			return err
		}
		req := toInstallRequest(shared)
		if req.GetValidateOnly() {
			return dryRun(s, req, s.Install)
		}
		return runOperation(s, req, s.Install, func(resp *kdumgrv1.InstallResponse) { s.printInstanceAndNotes(resp.GetInstance()) })
	})
	flags.register(cmd.Flags())
	cmd.Flags().BoolVarP(&generateName, "generate-name", "g", false, "let the server name the instance")
	cmd.Flags().BoolVar(&flags.req.ValidateOnly, "dry-run", false, dryRunUsage)
	hideFlags(cmd, "expected-revision")
	return s.withOperationFlags(s.withClusterAndNamespace(s.withDetailedExitCode(cmd, "dry-run")))
}

func toInstallRequest(req *kdumgrv1.UpgradeRequest) *kdumgrv1.InstallRequest {
	return &kdumgrv1.InstallRequest{
		ClusterId: req.GetClusterId(), Namespace: req.GetNamespace(), Name: req.GetName(),
		Chart: req.GetChart(), Values: req.GetValues(), Options: req.GetOptions(),
		Labels: req.GetLabels(), NamespaceLabels: req.GetNamespaceLabels(),
		RegistryCredentials: req.GetRegistryCredentials(), PostRender: req.GetPostRender(),
		ValidateOnly: req.GetValidateOnly(), RevealSecrets: req.GetRevealSecrets(),
	}
}

func (s *session) upgradeCommand() *cobra.Command {
	var flags deployFlags
	cmd := s.newUpgradeCommand("upgrade", "Change an instance's chart or values", &flags)
	cmd.Flags().BoolVar(&flags.req.ValidateOnly, "dry-run", false, dryRunUsage)
	return s.withOperationFlags(s.withDetailedExitCode(cmd, "dry-run"))
}

func (s *session) diffCommand() *cobra.Command {
	var flags deployFlags
	flags.req.ValidateOnly = true
	return s.withDetailedExitCode(s.newUpgradeCommand("diff", "Show what an upgrade would change", &flags), "")
}

// newUpgradeCommand returns the command that upgrade and diff have in common.
func (s *session) newUpgradeCommand(name, short string, flags *deployFlags) *cobra.Command {
	var resetValues, reuseValues bool
	cmd := s.newCommand(name+" NAME [CHART]", short, cobra.RangeArgs(1, 2), func(args []string) error {
		req, err := flags.read(s, args[0], args[1:])
		if err != nil {
			return err
		}
		switch {
		case resetValues:
			req.ValuesPolicy = kdumgrv1.ValuesPolicy_VALUES_POLICY_REPLACE
		case reuseValues:
			req.ValuesPolicy = kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE
		}
		if req.GetValidateOnly() {
			return dryRun(s, req, s.Upgrade)
		}
		return runOperation(s, req, s.Upgrade, func(resp *kdumgrv1.UpgradeResponse) { s.printInstanceAndNotes(resp.GetInstance()) })
	})
	flags.register(cmd.Flags())
	cmd.Flags().BoolVarP(&flags.req.InstallIfAbsent, "install", "i", false, "install the chart if the release does not exist")
	cmd.Flags().BoolVar(&resetValues, "reset-values", false, "drop the values of earlier revisions")
	cmd.Flags().BoolVar(&reuseValues, "reuse-values", false, "keep the earlier values, and also the earlier chart's defaults")
	cmd.Flags().Bool("reset-then-reuse-values", false, "keep the earlier values, over the new chart's defaults; this is the default")
	return s.withInstance(cmd)
}

func (s *session) uninstallCommand() *cobra.Command {
	var options optionFlags
	req := &kdumgrv1.UninstallRequest{}
	cmd := s.newCommand("uninstall NAME", "Remove an instance and its objects", cobra.ExactArgs(1), func(args []string) error {
		req.ClusterId, req.Namespace, req.Name = s.cluster, s.namespace, args[0]
		req.Options, req.ExpectedRevision = options.read(), options.expectedRevision
		if req.GetValidateOnly() {
			return dryRun(s, req, guarded(s, s.Uninstall))
		}
		return runOperation(s, req, s.Uninstall, func(resp *kdumgrv1.UninstallResponse) { s.printInstance(resp.GetInstance()) })
	})
	options.register(cmd.Flags())
	hideFlags(cmd, "atomic", "history-max", "take-ownership", "recreate-immutable", "apply-method", "force-conflicts")
	cmd.Flags().BoolVar(&req.KeepHistory, "keep-history", false, "keep the revisions, so that a rollback can bring the instance back")
	cmd.Flags().BoolVar(&req.DeleteNamespace, "delete-namespace", false,
		"also delete the namespace, if kdumgr created it and no other release uses it")
	return s.withOperationFlags(s.withInstance(s.withDryRun(cmd, &req.ValidateOnly, &req.RevealSecrets)))
}

// printInstanceAndNotes needs another call for the chart's notes, which only the status has.
func (s *session) printInstanceAndNotes(instance *kdumgrv1.Instance) {
	s.printInstance(instance)
	req := &kdumgrv1.StatusRequest{ClusterId: instance.GetClusterId(), Namespace: instance.GetNamespace(), Name: instance.GetName()}
	status, err := s.Status(s.ctx, req)
	if err != nil {
		// The change has succeeded, so missing notes must not fail the command.
		return
	}
	if notes := strings.TrimSpace(status.GetNotes()); notes != "" {
		s.printf("\n%s\n", sanitize(notes))
	}
}
