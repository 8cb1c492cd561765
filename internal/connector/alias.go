package connector

import (
	"github.com/kdumgr/kdumgr/internal/connector/action"
	"github.com/kdumgr/kdumgr/internal/connector/chart/archive"
	"github.com/kdumgr/kdumgr/internal/connector/chart/index"
	"github.com/kdumgr/kdumgr/internal/connector/chart/renderer"
	"github.com/kdumgr/kdumgr/internal/connector/hooks"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/kube/kubeconfig"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/connector/status"
)

// These types cross the connector's boundary. Each is documented where it is declared.

// Reaching a cluster.
type (
	// Access is a kubeconfig with InitCluster's overrides.
	Access = kubeconfig.Access
	// Endpoint is an API server's address and CA.
	Endpoint = kubeconfig.Endpoint
	// KubeconfigPolicy is what the server's operator lets kubeconfigs do.
	KubeconfigPolicy = kube.KubeconfigPolicy
	// RetryPolicy makes an operation's requests outlast temporary failures.
	RetryPolicy = kube.RetryPolicy
)

// Reading charts.
type (
	// RenderPool is a server's worker processes.
	RenderPool = renderer.Pool
	// Renderer loads, packs and renders charts in those processes.
	Renderer = renderer.Renderer
	// ChartSummary tells whether a chart is complete and can be installed.
	ChartSummary = archive.Summary
	// Dependency is a chart that another chart needs.
	Dependency = archive.Dependency
	// IndexEntry is one version of a chart in a repository.
	IndexEntry = index.Entry
)

// Reading releases.
type (
	// History answers questions about a release's revisions.
	History = release.History
	// RevisionID identifies a revision.
	RevisionID = release.RevisionID
	// ReleaseSummary is a release's newest revision.
	ReleaseSummary = release.Summary
	// ReleaseParts says what a description of a revision should include.
	ReleaseParts = release.Parts
	// ReleaseFilter selects releases.
	ReleaseFilter = release.Filter
	// StatusRequest says what a status should include.
	StatusRequest = status.Request
	// StatusReport is a status, with what kdumgr's records need to know of it.
	StatusReport = status.Report
	// Observation is a release's condition and drift at one moment.
	Observation = status.Observation
	// Watch follows a release and its objects.
	Watch = status.Watch
	// Snapshot is what a Watch knows at one moment.
	Snapshot = status.Snapshot
)

// Changing releases.
type (
	// OpenRequest says for which operation a release is opened.
	OpenRequest = action.Request
	// PrefetchOptions says what to read together with the history.
	PrefetchOptions = action.PrefetchOptions
	// Operation receives a change's events and warnings.
	Operation = action.Operation
	// DryRunOperation is the Operation of a change that is only planned.
	DryRunOperation = action.DryRunOperation
	// HookRun is one run of a hook.
	HookRun = hooks.Run
	// Release is a Helm release that one operation may change.
	Release = action.Release
	// Content is a chart with its values.
	Content = action.Content
	// Spec says how a revision is to be deployed.
	Spec = action.Spec
	// DeployPlan is the plan to deploy one revision.
	DeployPlan = action.DeployPlan
	// UninstallSpec says how a release is to be uninstalled.
	UninstallSpec = action.UninstallSpec
	// UninstallPlan is the plan to uninstall a release.
	UninstallPlan = action.UninstallPlan
	// Result is what a plan's steps have found and done.
	Result = action.Result
	// RevisionStatus is a revision's status and description.
	RevisionStatus = action.RevisionStatus
	// FailedUninstall describes an uninstall that has stopped.
	FailedUninstall = action.FailedUninstall
	// NamespaceDeletion says who wants a namespace deleted.
	NamespaceDeletion = action.NamespaceDeletion
	// PlannedUninstall is a release with the changes of its uninstall's dry run.
	PlannedUninstall = action.PlannedUninstall
)
