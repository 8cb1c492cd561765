package action

// warnIfClusterIsOld tells a caller who relies on the cluster's validation if the cluster is too old to refuse unknown fields.
func (r *Release) warnIfClusterIsOld() {
	if warning := r.state.APIs.VersionWarning(); warning != "" {
		r.Reporter.Warn(warning)
	}
}
