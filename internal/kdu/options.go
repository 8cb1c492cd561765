package kdu

import (
	"time"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	defaultTimeout      = 300 * time.Second
	maxTimeout          = 24 * time.Hour
	defaultMaxHistory   = 10
	maxDescriptionBytes = 1024
)

// DefaultStuckAfter is the default of options.stuck_after. It is also how long a rollout may stall before its instance is degraded.
const DefaultStuckAfter = 120 * time.Second

// Options wraps a request's options and applies their defaults. The wrapped message may be nil.
type Options struct{ *kdumgrv1.Options }

// Timeout is how long the operation may take. An undo gets the same time again.
func (o Options) Timeout() time.Duration {
	if timeout := o.GetTimeout().AsDuration(); timeout != 0 {
		return timeout
	}
	return defaultTimeout
}

// StuckAfter is how long a pod may stay in a state that waiting rarely fixes, such as ImagePullBackOff, before the
// operation fails. Zero means that only the timeout ends the wait.
func (o Options) StuckAfter() time.Duration {
	if o.GetStuckAfter() == nil {
		return DefaultStuckAfter
	}
	return o.GetStuckAfter().AsDuration()
}

// MaxHistory is how many revisions of a release to keep. Zero keeps all of them.
func (o Options) MaxHistory() int {
	if o.Options == nil || o.Options.MaxHistory == nil {
		return defaultMaxHistory
	}
	return int(o.GetMaxHistory())
}

// HelmVersion is the engine that the request asks for, or zero.
func (o Options) HelmVersion() HelmVersion { return HelmVersion(o.GetHelmVersion()) }

// Check returns InvalidArgument for the first option that is out of range.
func (o Options) Check() error {
	switch {
	case o.Timeout() < 0 || o.Timeout() > maxTimeout:
		return FieldErrorf(InvalidArgument, "options.timeout", "%s is not between 0s and %s", o.Timeout(), maxTimeout)
	case o.GetWaitTimeout().AsDuration() < 0:
		return FieldErrorf(InvalidArgument, "options.wait_timeout", "%s is negative", o.GetWaitTimeout().AsDuration())
	case o.StuckAfter() < 0:
		return FieldErrorf(InvalidArgument, "options.stuck_after", "%s is negative; 0s means never", o.StuckAfter())
	case o.MaxHistory() < 0:
		return FieldErrorf(InvalidArgument, "options.max_history", "%d is negative; 0 keeps all revisions", o.MaxHistory())
	case len(o.GetDescription()) > maxDescriptionBytes:
		return FieldErrorf(InvalidArgument, "options.description", "has %d bytes, and the limit is %d",
			len(o.GetDescription()), maxDescriptionBytes)
	}
	if err := o.HelmVersion().Check("options.helm_version"); err != nil {
		return err
	}
	if err := CheckEnum("options.apply_method", o.GetApplyMethod()); err != nil {
		return err
	}
	return CheckEnum("options.crds", o.GetCrds())
}
