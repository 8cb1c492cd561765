package cli

import (
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/durationpb"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const defaultTimeout = 5 * time.Minute

// optionFlags fill a request's options. They have Helm's names, with kdumgr's defaults.
type optionFlags struct {
	options                                              kdumgrv1.Options
	timeout, waitTimeout, stuckAfter                     time.Duration
	wait, atomic, createNamespace, skipCRDs, upgradeCRDs bool
	maxHistory, expectedRevision                         int32
}

func (f *optionFlags) register(flags *pflag.FlagSet) {
	flags.DurationVar(&f.timeout, "timeout", defaultTimeout, "the time limit for the whole operation; an undo gets the same time again")
	flags.DurationVar(&f.waitTimeout, "wait-timeout", 0, "a time limit for each hook and each wait, like Helm's --timeout")
	flags.DurationVar(&f.stuckAfter, "stuck-after", 2*time.Minute,
		"fail once a pod has been blocked this long by its image, by scheduling or by a quota; 0 means never")
	flags.BoolVar(&f.wait, "wait", true, "wait until the objects are ready, or for an uninstall until they are gone")
	flags.BoolVar(&f.atomic, "atomic", true, "undo the change if it fails")
	flags.BoolVar(&f.options.SkipHooks, "no-hooks", false, "do not run the chart's hooks")
	flags.StringVar(&f.options.Description, "description", "", "the revision's `description`")
	flags.Int32Var(&f.maxHistory, "history-max", 10, "how many revisions to keep; 0 keeps all")
	flags.BoolVar(&f.options.ForceUnlock, "force-unlock", false, "proceed even if another tool, such as helm, has left a revision pending")
	flags.BoolVar(&f.options.TakeOwnership, "take-ownership", false, "take over existing objects that are not this release's")
	flags.BoolVar(&f.options.RecreateImmutable, "recreate-immutable", false, "delete and recreate an object whose immutable field changes")
	flags.Int32Var(&f.expectedRevision, "expected-revision", 0, "refuse the change unless this is the newest `revision`")
	flags.Var(enumFlag[kdumgrv1.ApplyMethod]{&f.options.ApplyMethod}, "apply-method", "client-side or server-side (default: the release's)")
	flags.BoolVar(&f.options.ForceConflicts, "force-conflicts", false, "with --apply-method=server-side, take over other managers' fields")
	// Only some commands have --create-namespace. The others use its default.
	f.createNamespace = true
}

// registerRenderFlags adds the flags of the commands that render a chart.
func (f *optionFlags) registerRenderFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&f.createNamespace, "create-namespace", true, "create the namespace if it does not exist")
	flags.Bool("wait-for-jobs", true, "has no effect, since --wait waits for Jobs by default; accepted as in Helm")
	flags.BoolVar(&f.options.SkipWaitForJobs, "skip-wait-for-jobs", false, "wait for all objects except Jobs")
	flags.BoolVar(&f.options.ReplaceObjects, "replace-objects", false, "replace objects in place instead of patching them, like Helm's --force")
	flags.Int32Var(&f.options.HelmVersion, "helm-version", 0, "render as Helm 3 or as Helm 4 (default: the release's, or the server's)")
	flags.BoolVar(&f.options.HelmValues, "helm-values", false, "treat numbers, nulls and earlier values exactly as Helm does")
	flags.BoolVar(&f.options.SkipSchemaValidation, "skip-schema-validation", false, "do not check the values against the chart's schema")
	flags.BoolVar(&f.options.AlwaysRollBack, "always-roll-back", false, "undo a failed change with a new revision even if it wrote no object")
	flags.BoolVar(&f.options.CleanupOnFailure, "cleanup-on-failure", false, "with --atomic=false, delete the objects that a failed upgrade added")
	flags.StringToStringVar(&f.options.ReleaseLabels, "release-labels", nil, "labels for Helm's release Secret")
	flags.BoolVar(&f.skipCRDs, "skip-crds", false, "do not create the chart's CRDs")
	flags.BoolVar(&f.upgradeCRDs, "upgrade-crds", false, "update the cluster's CRDs that differ from the chart's")
	flags.BoolVar(&f.options.SubchartNotes, "render-subchart-notes", false, "include the subcharts' notes")
	flags.BoolVar(&f.options.Strict, "strict", false, "fail if an object has a field that the cluster does not know")
}

func (f *optionFlags) read() *kdumgrv1.Options {
	options := &f.options
	options.Timeout = durationpb.New(f.timeout)
	options.StuckAfter = durationpb.New(f.stuckAfter)
	if f.waitTimeout != 0 {
		options.WaitTimeout = durationpb.New(f.waitTimeout)
	}
	options.MaxHistory = &f.maxHistory
	options.SkipWait = !f.wait
	options.KeepOnFailure = !f.atomic
	options.SkipCreateNamespace = !f.createNamespace
	switch {
	case f.skipCRDs:
		options.Crds = kdumgrv1.CRDPolicy_CRD_POLICY_SKIP
	case f.upgradeCRDs:
		options.Crds = kdumgrv1.CRDPolicy_CRD_POLICY_UPGRADE
	}
	return options
}
