package cli

import (
	"cmp"
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// content is the flags of what an install or an upgrade deploys.
type content struct {
	// req has the fields of both.
	req                kdumgrv1.UpgradeRequest
	chart              *chartFlags
	values             *valueFlags
	options            *optionFlags
	postRender, logins *fileFlag
}

func newContent(cmd *cobra.Command) *content {
	c := &content{
		chart: newChartFlags(cmd), values: newValueFlags(cmd), options: newOptionFlags(cmd).rendering(), postRender: newPostRenderFlag(cmd),
		logins: newFileFlag(cmd, "registry_credentials", "a `file` that lists secret_name, server, username and password of pull secrets"),
	}
	cmd.Flags().StringToStringVarP(&c.req.Labels, "labels", "l", nil, "labels for finding the instance")
	cmd.Flags().StringToStringVar(&c.req.NamespaceLabels, "namespace-labels", nil, "Kubernetes labels for the namespace")
	cmd.Flags().BoolVar(&c.req.RevealSecrets, "reveal-secrets", false, "do not mask the diffs")
	return c
}

func (c *content) read(s *session, name string, chart []string) (_ *kdumgrv1.UpgradeRequest, err error) {
	req := &c.req
	req.ClusterId, req.Namespace, req.Name, req.Options, req.ExpectedRevision = s.cluster, s.namespace, name, c.options.read(), c.options.expected
	if req.Values, err = c.values.read(s); err == nil {
		req.Chart, err = c.chart.read(s, chart)
	}
	return req, cmp.Or(err, c.postRender.read(s, req), c.logins.read(s, req))
}

// planned is the response to validate_only.
type planned interface {
	proto.Message
	GetChanges() []*kdumgrv1.Change
	GetWarnings() []string
}

func (s *session) printPlan(resp planned, err error) error {
	if err != nil {
		return err
	}
	s.warn(resp.GetWarnings())
	return s.print(resp, func() { s.printChanges(resp.GetChanges()) })
}

// printDeployed also prints the notes, which only the status has.
func (s *session) printDeployed(instance *kdumgrv1.Instance) {
	s.printInstance(instance)
	status, err := s.Status(s.ctx, &kdumgrv1.StatusRequest{ClusterId: instance.GetClusterId(), Namespace: instance.GetNamespace(), Name: instance.GetName()})
	if notes := strings.TrimSpace(status.GetNotes()); err == nil && notes != "" {
		s.printf("\n%s\n", plain(notes))
	}
}

func (s *session) install() *cobra.Command {
	var flags *content
	var generate bool
	cmd := s.command("install [NAME] CHART", "Install a chart: a folder, an archive, repo/name, a URL, sha256:… or store:PATH", cobra.RangeArgs(1, 2), func(args []string) error {
		if generate != (len(args) == 1) {
			return errors.New("give a name and a chart, or only a chart and --generate-name")
		}
		r, err := flags.read(s, strings.Join(args[:len(args)-1], ""), args[len(args)-1:])
		if err != nil {
			return err
		}
		req := &kdumgrv1.InstallRequest{
			ClusterId: r.ClusterId, Namespace: r.Namespace, Name: r.Name, Chart: r.Chart, Values: r.Values, Options: r.Options, Labels: r.Labels,
			NamespaceLabels: r.NamespaceLabels, RegistryCredentials: r.RegistryCredentials, PostRender: r.PostRender, ValidateOnly: r.ValidateOnly, RevealSecrets: r.RevealSecrets,
		}
		if req.GetValidateOnly() {
			return s.printPlan(s.Install(s.ctx, req))
		}
		return change(s, req, s.Install, func(resp *kdumgrv1.InstallResponse) { s.printDeployed(resp.GetInstance()) })
	})
	flags = newContent(cmd)
	cmd.Flags().BoolVarP(&generate, "generate-name", "g", false, "let the server name it")
	cmd.Flags().BoolVar(&flags.req.ValidateOnly, "dry-run", false, "change nothing, and show what would change")
	_ = cmd.Flags().MarkHidden("expected-revision")
	return s.changing(s.withPlace(cmd))
}

func (s *session) upgrade() *cobra.Command {
	cmd, flags := s.upgrading("upgrade", "Change an instance's chart or values")
	cmd.Flags().BoolVar(&flags.req.ValidateOnly, "dry-run", false, "change nothing, and show what would change")
	return s.changing(cmd)
}

func (s *session) diff() *cobra.Command {
	cmd, flags := s.upgrading("diff", "Show what an upgrade would change")
	flags.req.ValidateOnly = true
	return cmd
}

func (s *session) upgrading(name, short string) (*cobra.Command, *content) {
	var flags *content
	var reset, reuse bool
	cmd := s.command(name+" NAME [CHART]", short, cobra.RangeArgs(1, 2), func(args []string) error {
		req, err := flags.read(s, args[0], args[1:])
		switch {
		case err != nil:
			return err
		case reset:
			req.ValuesPolicy = kdumgrv1.ValuesPolicy_VALUES_POLICY_REPLACE
		case reuse:
			req.ValuesPolicy = kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE
		}
		if req.GetValidateOnly() {
			return s.printPlan(s.Upgrade(s.ctx, req))
		}
		return change(s, req, s.Upgrade, func(resp *kdumgrv1.UpgradeResponse) { s.printDeployed(resp.GetInstance()) })
	})
	flags = newContent(cmd)
	cmd.Flags().BoolVarP(&flags.req.InstallIfAbsent, "install", "i", false, "install it if it is absent")
	cmd.Flags().BoolVar(&reset, "reset-values", false, "drop the earlier values")
	cmd.Flags().BoolVar(&reuse, "reuse-values", false, "keep the earlier values, and the earlier chart's defaults")
	cmd.Flags().Bool("reset-then-reuse-values", false, "keep the earlier values over the new chart's defaults, as without any flag")
	return s.forInstance(cmd), flags
}

func (s *session) uninstall() *cobra.Command {
	var options *optionFlags
	req := &kdumgrv1.UninstallRequest{}
	cmd := s.command("uninstall NAME", "Remove an instance", cobra.ExactArgs(1), func(args []string) error {
		req.ClusterId, req.Namespace, req.Name, req.Options, req.ExpectedRevision = s.cluster, s.namespace, args[0], options.read(), options.expected
		return change(s, req, s.Uninstall, func(resp *kdumgrv1.UninstallResponse) { s.printInstance(resp.GetInstance()) })
	})
	options = newOptionFlags(cmd).without("atomic", "history-max", "take-ownership", "recreate-immutable")
	cmd.Flags().BoolVar(&req.KeepHistory, "keep-history", false, "keep the revisions, for a rollback")
	cmd.Flags().BoolVar(&req.DeleteNamespace, "delete-namespace", false, "delete the namespace, if kdumgr created it and no other release uses it")
	return s.changing(s.forInstance(cmd))
}
