// Package version says which version of kdumgr the running program is.
package version

import "runtime/debug"

// String returns the module's version as Go has recorded it: a tag, or a pseudo-version that names the commit.
// It returns "devel" for a build outside a git checkout.
func String() string {
	build, ok := debug.ReadBuildInfo()
	if !ok || build.Main.Version == "" || build.Main.Version == "(devel)" {
		return "devel"
	}
	return build.Main.Version
}
