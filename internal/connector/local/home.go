package local

import (
	"io"
	"log"

	"github.com/go-logr/logr"
	"helm.sh/helm/v3/pkg/helmpath"
	"k8s.io/klog/v2"
)

// Home has Helm's three directories.
type Home struct{ Cache, Config, Data string }

// HelmHome returns the directories that Helm would use with this environment and on this system.
func HelmHome() Home {
	return Home{Cache: helmpath.CachePath(""), Config: helmpath.ConfigPath(""), Data: helmpath.DataPath("")}
}

// SilenceLibraries turns off the process-wide loggers of Helm and client-go. Helm logs chart values, and those may be secret.
func SilenceLibraries() {
	log.SetOutput(io.Discard)
	klog.SetLogger(logr.Discard())
}
