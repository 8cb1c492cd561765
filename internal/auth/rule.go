package auth

import (
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1alpha"
	"google.golang.org/protobuf/proto"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// rule says what a method needs.
type rule struct {
	role Role
	// mutates is whether the method changes something.
	mutates bool
	// anyCluster applies to a request that names no cluster. If it is set, the role on any one cluster
	// is enough. Otherwise the caller needs the role on all clusters.
	anyCluster bool
	// orOwnCredentials applies to a request that names no cluster. If it is set, the role OwnCredentials is enough too.
	orOwnCredentials bool
	// anyCaller is whether the method needs no role, but only an authenticated caller.
	anyCaller bool
}

var (
	viewerRead    = rule{role: Viewer, anyCluster: true}
	chartRead     = rule{role: Viewer, anyCluster: true, orOwnCredentials: true}
	operatorWrite = rule{role: Operator, mutates: true}
	adminWrite    = rule{role: Admin, mutates: true}

	operatorWriteAnywhere = rule{role: Operator, mutates: true, anyCluster: true}
)

// rules has the rule of each method, by its full gRPC name. A method without a rule is refused.
// The health service has no rules, because the server lets its calls through without authorization.
var rules = map[string]rule{
	kdumgrv1.ClusterService_InitCluster_FullMethodName:  adminWrite,
	kdumgrv1.ClusterService_LabelCluster_FullMethodName: adminWrite,
	kdumgrv1.ClusterService_ResetCluster_FullMethodName: adminWrite,
	// The handler also requires the role on the cluster that it finds.
	kdumgrv1.ClusterService_ConnectCluster_FullMethodName: {role: OwnCredentials, mutates: true, anyCluster: true},
	kdumgrv1.ClusterService_GetCluster_FullMethodName:     viewerRead,
	kdumgrv1.ClusterService_ListClusters_FullMethodName:   viewerRead,
	kdumgrv1.ClusterService_ListReleases_FullMethodName:   viewerRead,

	kdumgrv1.KDUService_Install_FullMethodName:       operatorWrite,
	kdumgrv1.KDUService_Upgrade_FullMethodName:       operatorWrite,
	kdumgrv1.KDUService_Uninstall_FullMethodName:     operatorWrite,
	kdumgrv1.KDUService_Rollback_FullMethodName:      operatorWrite,
	kdumgrv1.KDUService_Scale_FullMethodName:         operatorWrite,
	kdumgrv1.KDUService_Heal_FullMethodName:          operatorWrite,
	kdumgrv1.KDUService_Test_FullMethodName:          operatorWrite,
	kdumgrv1.KDUService_Adopt_FullMethodName:         operatorWrite,
	kdumgrv1.KDUService_Status_FullMethodName:        viewerRead,
	kdumgrv1.KDUService_WatchStatus_FullMethodName:   viewerRead,
	kdumgrv1.KDUService_ListInstances_FullMethodName: viewerRead,
	kdumgrv1.KDUService_History_FullMethodName:       viewerRead,
	kdumgrv1.KDUService_GetValues_FullMethodName:     viewerRead,
	kdumgrv1.KDUService_GetRelease_FullMethodName:    viewerRead,
	kdumgrv1.KDUService_GetScale_FullMethodName:      viewerRead,
	kdumgrv1.KDUService_GetLogs_FullMethodName:       viewerRead,

	kdumgrv1.OperationService_CancelOperation_FullMethodName: operatorWrite,
	kdumgrv1.OperationService_GetOperation_FullMethodName:    viewerRead,
	kdumgrv1.OperationService_WatchOperation_FullMethodName:  viewerRead,
	kdumgrv1.OperationService_ListOperations_FullMethodName:  viewerRead,

	kdumgrv1.EventService_ListEvents_FullMethodName:  viewerRead,
	kdumgrv1.EventService_WatchEvents_FullMethodName: viewerRead,
	// The handlers keep each caller to its own subscriptions.
	kdumgrv1.EventService_CreateSubscription_FullMethodName: operatorWriteAnywhere,
	kdumgrv1.EventService_DeleteSubscription_FullMethodName: operatorWriteAnywhere,
	kdumgrv1.EventService_ListSubscriptions_FullMethodName:  viewerRead,

	kdumgrv1.ChartService_AddRepository_FullMethodName:    adminWrite,
	kdumgrv1.ChartService_RemoveRepository_FullMethodName: adminWrite,
	kdumgrv1.ChartService_UpdateRepository_FullMethodName: operatorWrite,
	kdumgrv1.ChartService_UploadChart_FullMethodName:      {role: Operator, mutates: true, anyCluster: true, orOwnCredentials: true},
	kdumgrv1.ChartService_ListRepositories_FullMethodName: viewerRead,
	kdumgrv1.ChartService_InspectChart_FullMethodName:     viewerRead,
	kdumgrv1.ChartService_Render_FullMethodName:           chartRead,
	kdumgrv1.ChartService_ListCharts_FullMethodName:       chartRead,
	kdumgrv1.ChartService_DownloadChart_FullMethodName:    chartRead,

	kdumgrv1.StackService_ApplyStack_FullMethodName:  operatorWrite,
	kdumgrv1.StackService_DeleteStack_FullMethodName: operatorWrite,
	kdumgrv1.StackService_GetStack_FullMethodName:    viewerRead,
	kdumgrv1.StackService_ListStacks_FullMethodName:  viewerRead,

	// The handlers require the role on all the cluster ids that a fleet may select.
	kdumgrv1.FleetService_ApplyFleet_FullMethodName:         operatorWriteAnywhere,
	kdumgrv1.FleetService_ApproveWave_FullMethodName:        operatorWriteAnywhere,
	kdumgrv1.FleetService_PauseFleet_FullMethodName:         operatorWriteAnywhere,
	kdumgrv1.FleetService_ResumeFleet_FullMethodName:        operatorWriteAnywhere,
	kdumgrv1.FleetService_HoldSite_FullMethodName:           operatorWriteAnywhere,
	kdumgrv1.FleetService_RollbackFleet_FullMethodName:      operatorWriteAnywhere,
	kdumgrv1.FleetService_DeleteFleet_FullMethodName:        operatorWriteAnywhere,
	kdumgrv1.FleetService_GetFleet_FullMethodName:           viewerRead,
	kdumgrv1.FleetService_ListFleets_FullMethodName:         viewerRead,
	kdumgrv1.FleetService_WatchFleet_FullMethodName:         viewerRead,
	kdumgrv1.FleetService_ListSites_FullMethodName:          viewerRead,
	kdumgrv1.FleetService_ListFleetRevisions_FullMethodName: viewerRead,

	kdumgrv1.ServerService_GetVersion_FullMethodName: {anyCaller: true},
	kdumgrv1.ServerService_GetCaller_FullMethodName:  {anyCaller: true},

	grpc_reflection_v1.ServerReflection_ServerReflectionInfo_FullMethodName:      viewerRead,
	grpc_reflection_v1alpha.ServerReflection_ServerReflectionInfo_FullMethodName: viewerRead,
}

// RoleFor returns the role that a request needs, if its method needs methodRole. A request that reveals secrets needs Admin, and
// a preview of what an operator may do needs only Planner.
func RoleFor(req proto.Message, methodRole Role) Role {
	if revealing, ok := req.(interface{ GetRevealSecrets() bool }); ok && revealing.GetRevealSecrets() {
		return Admin
	}
	if preview, ok := req.(interface{ GetValidateOnly() bool }); ok && preview.GetValidateOnly() && methodRole == Operator {
		return Planner
	}
	switch req := req.(type) {
	case *kdumgrv1.RenderRequest:
		// With validate, a template's `lookup` can read the cluster's Secrets and print them in a form that is not masked.
		if req.GetValidate() {
			return Planner
		}
	case *kdumgrv1.UpdateRepositoryRequest:
		// Without a cluster, the repository is a global one.
		if req.GetClusterId() == "" {
			return Admin
		}
	}
	return methodRole
}

// IsAudited reports whether a call belongs in the audit log even if it is allowed. That is so if it changes
// something or reveals secrets. req may be nil.
func IsAudited(method string, req proto.Message) bool {
	r := rules[method]
	return r.mutates || RoleFor(req, r.role) == Admin
}
