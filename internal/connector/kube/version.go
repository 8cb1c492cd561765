package kube

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

var (
	// oldestSupported is the first version that has fieldValidation on by default. Earlier ones ignore that parameter.
	oldestSupported = version.MajorMinor(1, 25)
	// oldestWithDryRun is the first version that has dry runs on by default. Still earlier ones would carry the write out.
	oldestWithDryRun = version.MajorMinor(1, 13)
)

// isBefore reports whether the cluster is older than a version. A version that cannot be parsed counts as new.
func (a *APIs) isBefore(other *version.Version) bool {
	own, err := version.ParseGeneric(a.Version.GitVersion)
	return err == nil && own.LessThan(other)
}

// shortVersion returns the cluster's major and minor version. It may be called only if isBefore has returned true.
func (a *APIs) shortVersion() string {
	own := version.MustParseGeneric(a.Version.GitVersion)
	return version.MajorMinor(own.Major(), own.Minor()).String()
}

// VersionWarning returns a warning if the cluster is older than kdumgr supports, and else "".
func (a *APIs) VersionWarning() string {
	if !a.isBefore(oldestSupported) {
		return ""
	}
	return fmt.Sprintf("the cluster has Kubernetes %s, and kdumgr supports %s and later: upgrade the cluster. "+
		"Until then, neither options.strict nor a dry run refuses an object with an unknown field", a.shortVersion(), oldestSupported)
}

// MissingWarnings returns the warnings about unknown fields that a cluster without fieldValidation has not sent with its reply to a
// write. It knows only the built-in kinds, by client-go's types. A field that those types have since lost is in the reply too.
func (c *Client) MissingWarnings(sent, reply *Object) []string {
	if apis := c.CachedAPIs(); apis == nil || !apis.isBefore(oldestSupported) {
		return nil
	}
	stored := unknownFieldWarnings(reply)
	return slices.DeleteFunc(unknownFieldWarnings(sent), func(warning string) bool { return slices.Contains(stored, warning) })
}

func unknownFieldWarnings(object *Object) (warnings []string) {
	typed, err := scheme.Scheme.New(object.GroupVersionKind())
	if err != nil {
		return nil
	}
	const returnUnknownFields = true
	err = runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(object.Object, typed, returnUnknownFields)
	if unknown, ok := runtime.AsStrictDecodingError(err); ok {
		for _, field := range unknown.Errors() {
			warnings = append(warnings, field.Error())
		}
	}
	return warnings
}

// checkDryRun refuses a dry run that the cluster would not treat as one.
func (c *Client) checkDryRun() error {
	if apis := c.CachedAPIs(); apis != nil && apis.isBefore(oldestWithDryRun) {
		return kdu.Errorf(kdu.IncompatibleCluster, "%s has Kubernetes %s, which has no dry runs: upgrade the cluster to %s or later",
			c.name(), apis.shortVersion(), oldestSupported)
	}
	return nil
}
