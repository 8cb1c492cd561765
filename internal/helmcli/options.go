package helmcli

import (
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/durationpb"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// changeFlags are Helm's flags for how a change runs. Each command has some of them.
type changeFlags struct {
	timeout                               time.Duration
	wait, waitForJobs, atomic, noHooks    bool
	force, cleanupOnFail, createNamespace bool
	skipCRDs, skipSchema, takeOwnership   bool
	subchartNotes                         bool
	description                           string
	labels                                map[string]string
	maxHistory                            int32
}

func (f *changeFlags) addTimeoutFlag(flags *pflag.FlagSet) {
	flags.DurationVar(&f.timeout, "timeout", 5*time.Minute, "the time limit for each hook and for each wait")
}

func (f *changeFlags) addWaitFlags(flags *pflag.FlagSet) {
	f.addTimeoutFlag(flags)
	flags.BoolVar(&f.wait, "wait", false, "wait until the objects are ready or, in an uninstall, gone")
	flags.BoolVar(&f.noHooks, "no-hooks", false, "run no hooks")
}

// addApplyFlags adds the flags of install, upgrade and rollback.
func (f *changeFlags) addApplyFlags(flags *pflag.FlagSet) {
	f.addWaitFlags(flags)
	flags.BoolVar(&f.waitForJobs, "wait-for-jobs", false, "with --wait, also wait until the Jobs have completed")
	flags.BoolVar(&f.force, "force", false, "replace objects instead of patching them")
}

// addRevisionFlags adds the flags of upgrade and rollback.
func (f *changeFlags) addRevisionFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&f.cleanupOnFail, "cleanup-on-fail", false, "after a failure, delete the objects that the change has added")
	flags.Int32Var(&f.maxHistory, "history-max", defaultMaxHistory(), "how many revisions to keep; 0 keeps all")
}

// addDeployFlags adds the flags of install and upgrade.
func (f *changeFlags) addDeployFlags(flags *pflag.FlagSet) {
	f.addApplyFlags(flags)
	flags.BoolVar(&f.atomic, "atomic", false, "wait, and undo the change if it fails")
	flags.BoolVar(&f.createNamespace, "create-namespace", false, "create the namespace of a new release")
	flags.BoolVar(&f.skipCRDs, "skip-crds", false, "do not create the CRDs in crds/")
	flags.BoolVar(&f.skipSchema, "skip-schema-validation", false, "do not check the values against the chart's schema")
	flags.BoolVar(&f.takeOwnership, "take-ownership", false, "take over objects that belong to no release, or to another")
	flags.BoolVar(&f.subchartNotes, "render-subchart-notes", false, "include the subcharts' notes")
	flags.StringVar(&f.description, "description", "", "the revision's description")
	flags.StringToStringVarP(&f.labels, "labels", "l", nil, "labels for the release: key1=value1,key2=value2")
	flags.Bool("disable-openapi-validation", false, "leave the checking of objects to the API server, as kdumgr always does")
}

// options returns the API's options that have Helm's meanings.
func (f changeFlags) options() *kdumgrv1.Options {
	options := &kdumgrv1.Options{
		Timeout:              durationpb.New(operationTimeout(f.timeout)),
		WaitTimeout:          durationpb.New(max(f.timeout, 0)),
		StuckAfter:           durationpb.New(0),
		SkipWait:             !f.wait && !f.atomic,
		SkipWaitForJobs:      !f.waitForJobs,
		KeepOnFailure:        !f.atomic,
		AlwaysRollBack:       f.atomic,
		CleanupOnFailure:     f.cleanupOnFail,
		SkipHooks:            f.noHooks,
		SkipCreateNamespace:  !f.createNamespace,
		SkipSchemaValidation: f.skipSchema,
		ReplaceObjects:       f.force,
		TakeOwnership:        f.takeOwnership,
		SubchartNotes:        f.subchartNotes,
		Description:          f.description,
		ReleaseLabels:        f.labels,
		MaxHistory:           new(max(f.maxHistory, 0)),
		HelmValues:           true,
	}
	if f.maxHistory == 1 {
		// Helm trims before it writes a revision, and spares the deployed one. So it keeps two.
		options.MaxHistory = new(int32(2))
	}
	if f.skipCRDs {
		options.Crds = kdumgrv1.CRDPolicy_CRD_POLICY_SKIP
	}
	return options
}

// operationTimeout returns the limit for a whole operation, which Helm does not have. It leaves time for a wait before, for and
// after the objects, and for a restart of the server.
func operationTimeout(eachWait time.Duration) time.Duration {
	const longest = 24 * time.Hour
	if eachWait <= 0 || eachWait > longest {
		return longest
	}
	return min(3*eachWait+2*time.Minute, longest)
}
