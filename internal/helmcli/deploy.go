package helmcli

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// deployFlags are the flags that install, upgrade and template share.
type deployFlags struct {
	change           changeFlags
	chart            chartFlags
	values           valueFlags
	postRenderer     postRenderer
	dryRun           dryRunMode
	dependencyUpdate bool
	hideNotes        bool
	hideSecret       bool
	format           outputFormat
}

func (f *deployFlags) addFlags(flags *pflag.FlagSet) {
	f.change.addDeployFlags(flags)
	f.chart.addFlags(flags)
	f.values.addFlags(flags)
	f.postRenderer.addFlags(flags)
	flags.VarPF(&f.dryRun, "dry-run", "", "change nothing; with =server, also let the cluster check the objects").NoOptDefVal = "client"
	flags.BoolVar(&f.dependencyUpdate, "dependency-update", false, "fetch the chart's dependencies if some are missing")
	flags.BoolVar(&f.hideNotes, "hide-notes", false, "do not print the notes")
}

func (f *deployFlags) addOutputFlags(cmd *cobra.Command) {
	f.format.addFlag(cmd)
	cmd.Flags().BoolVar(&f.hideSecret, "hide-secret", false, "with --dry-run, do not print Secrets")
}

// deployment is one install or upgrade.
type deployment struct {
	*session
	deployFlags
	name     string
	installs bool
	// nameReuse is for an install, and valuesPolicy for an upgrade.
	nameReuse    kdumgrv1.NameReuse
	valuesPolicy kdumgrv1.ValuesPolicy

	cluster cluster
	source  *kdumgrv1.Chart
	layers  []*kdumgrv1.ValuesLayer
	// rendered is what the post-renderer has made of the revision after baseRevision. It is nil without a post-renderer.
	rendered     *kdumgrv1.Rendered
	baseRevision int32
}

// call says what the server is to do with a deployment.
type call struct {
	requestID                       string
	async, renderOnly, validateOnly bool
}

// deployResponse is the response of Install or Upgrade.
type deployResponse interface {
	operationResponse
	GetRelease() *kdumgrv1.Release
}

// readInput reads the chart and the values, and connects to the cluster.
func (d *deployment) readInput(chartName string) (err error) {
	if d.hideSecret && d.dryRun == noDryRun {
		return errors.New("Hiding Kubernetes secrets requires a dry-run mode") //nolint:staticcheck // These are Helm's words.
	}
	d.source, err = d.session.chart(chartName, d.deployFlags.chart, d.dependencyUpdate)
	if err != nil {
		return err
	}
	d.layers, err = d.valueLayers(d.values)
	if err != nil {
		return err
	}
	d.cluster, err = d.session.cluster()
	return err
}

// run post-renders the revision if the flags ask for that, deploys it, and returns it.
func (d *deployment) run() (*release, error) {
	var planned *kdumgrv1.Release
	if d.postRenderer.path != "" || d.dryRun != noDryRun {
		resp, err := d.send(d.ctx, call{renderOnly: true})
		if err != nil {
			return nil, d.explain(err)
		}
		planned = resp.GetRelease()
	}
	if d.postRenderer.path != "" {
		if err := d.postRenderer.run(d.ctx, planned.GetRendered()); err != nil {
			return nil, err
		}
		d.rendered, d.baseRevision = planned.GetRendered(), planned.GetInstance().GetRevision()-1
	}
	if d.dryRun != noDryRun {
		return d.finishDryRun(planned)
	}
	return d.deploy()
}

// deploy runs the operation, and returns the new revision.
func (d *deployment) deploy() (*release, error) {
	requestID := rand.Text()
	resp, err := d.await(requestID)
	if err != nil && d.ctx.Err() != nil {
		resp, err = d.cancel(requestID)
	}
	if err == nil {
		return newRelease(resp.GetRelease())
	}
	if id := operationOf(err); id != "" && d.change.atomic && reasonOf(err) != "BUSY" {
		// Without the operation's record the error still has the cause, and says what became of the release.
		ended, _ := d.cluster.GetOperation(d.ctx, &kdumgrv1.GetOperationRequest{OperationId: id})
		return nil, d.withUndo(d.explain(err), ended.GetOperation().GetUndo())
	}
	return nil, d.explain(err)
}

// cancel does what Helm does at a signal: it stops the change, and waits for the undo of --atomic.
func (d *deployment) cancel(requestID string) (deployResponse, error) {
	d.ctx = context.WithoutCancel(d.ctx)
	if err := d.printf("Release %s has been cancelled.\n", d.name); err != nil {
		return nil, err
	}
	// The first call may not have arrived yet. This one makes sure that there is an operation to cancel.
	accepted, err := d.send(d.ctx, call{requestID: requestID, async: true})
	if err != nil {
		return nil, err
	}
	if _, err := d.cluster.CancelOperation(d.ctx, &kdumgrv1.CancelOperationRequest{OperationId: accepted.GetOperation().GetId()}); err != nil {
		return nil, err
	}
	return d.await(requestID)
}

// await starts or joins the operation of a request id, and waits for its end.
func (d *deployment) await(requestID string) (deployResponse, error) {
	return runOperation(d.ctx, d.cluster, func(async bool) (deployResponse, error) {
		return d.send(d.ctx, call{requestID: requestID, async: async})
	})
}

func (d *deployment) send(ctx context.Context, c call) (deployResponse, error) {
	options := d.change.options()
	if c.validateOnly {
		// Helm's dry run needs no namespace.
		options.SkipCreateNamespace = false
	}
	if d.installs {
		options.MaxHistory = new(int32(0))
		return d.cluster.Install(ctx, &kdumgrv1.InstallRequest{
			ClusterId: d.cluster.id, CredentialsId: d.cluster.credentialsID, Namespace: d.cluster.namespace, Name: d.name,
			Chart: d.source, Values: d.layers, Rendered: d.rendered, Options: options, NameReuse: d.nameReuse,
			RequestId: c.requestID, Async: c.async, ValidateOnly: c.validateOnly,
			RenderOnly: c.renderOnly, IncludeRelease: true, IncludeAllValues: d.env.debug, RevealSecrets: true,
		})
	}
	return d.cluster.Upgrade(ctx, &kdumgrv1.UpgradeRequest{
		ClusterId: d.cluster.id, CredentialsId: d.cluster.credentialsID, Namespace: d.cluster.namespace, Name: d.name,
		Chart: d.source, Values: d.layers, Rendered: d.rendered, Options: options, ValuesPolicy: d.valuesPolicy,
		// Helm remembers no post-renderer, so an earlier post_render of the API's goes too.
		PostRender: &kdumgrv1.PostRender{}, ExpectedRevision: d.baseRevision,
		RequestId: c.requestID, Async: c.async, ValidateOnly: c.validateOnly,
		RenderOnly: c.renderOnly, IncludeRelease: true, IncludeAllValues: d.env.debug, RevealSecrets: true,
	})
}

func (d *deployment) print(r *release) error {
	// Helm prints {} here for no values, and null when it reads the same revision back.
	if r.Config == nil {
		r.Config = chartValues{}
	}
	view := releaseView{values: d.env.debug, manifest: d.env.debug || d.dryRun != noDryRun, hideNotes: d.hideNotes}
	return d.printRelease(r, d.format, view)
}
