package server

import (
	"cmp"
	"context"
	"fmt"

	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1alpha"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// rule says what a call needs.
type rule struct {
	role auth.Role
	// changes is whether the call is audited even if it is allowed.
	changes bool
	// anywhere is whether, with no cluster named, the role on any cluster will do. Otherwise it is needed on all.
	anywhere bool
}

var (
	reads       = rule{role: auth.Viewer, anywhere: true}
	operates    = rule{role: auth.Operator, changes: true}
	administers = rule{role: auth.Admin, changes: true}
)

// rules has every method but those of health. One that is not here is refused.
var rules = map[string]rule{
	kdumgrv1.ClusterService_InitCluster_FullMethodName:  administers,
	kdumgrv1.ClusterService_ResetCluster_FullMethodName: administers,
	kdumgrv1.ClusterService_GetCluster_FullMethodName:   reads,
	kdumgrv1.ClusterService_ListClusters_FullMethodName: reads,
	kdumgrv1.ClusterService_ListReleases_FullMethodName: reads,

	kdumgrv1.KDUService_Install_FullMethodName:       operates,
	kdumgrv1.KDUService_Upgrade_FullMethodName:       operates,
	kdumgrv1.KDUService_Uninstall_FullMethodName:     operates,
	kdumgrv1.KDUService_Rollback_FullMethodName:      operates,
	kdumgrv1.KDUService_Scale_FullMethodName:         operates,
	kdumgrv1.KDUService_Heal_FullMethodName:          operates,
	kdumgrv1.KDUService_Test_FullMethodName:          operates,
	kdumgrv1.KDUService_Adopt_FullMethodName:         operates,
	kdumgrv1.KDUService_Status_FullMethodName:        reads,
	kdumgrv1.KDUService_WatchStatus_FullMethodName:   reads,
	kdumgrv1.KDUService_ListInstances_FullMethodName: reads,
	kdumgrv1.KDUService_History_FullMethodName:       reads,
	kdumgrv1.KDUService_GetValues_FullMethodName:     reads,
	kdumgrv1.KDUService_GetScale_FullMethodName:      reads,
	kdumgrv1.KDUService_GetLogs_FullMethodName:       reads,

	kdumgrv1.OperationService_CancelOperation_FullMethodName: operates,
	kdumgrv1.OperationService_GetOperation_FullMethodName:    reads,
	kdumgrv1.OperationService_WatchOperation_FullMethodName:  reads,
	kdumgrv1.OperationService_ListOperations_FullMethodName:  reads,

	kdumgrv1.ChartService_AddRepository_FullMethodName:    administers,
	kdumgrv1.ChartService_RemoveRepository_FullMethodName: administers,
	kdumgrv1.ChartService_UpdateRepository_FullMethodName: operates,
	kdumgrv1.ChartService_UploadChart_FullMethodName:      {role: auth.Operator, changes: true, anywhere: true},
	kdumgrv1.ChartService_ListRepositories_FullMethodName: reads,
	kdumgrv1.ChartService_InspectChart_FullMethodName:     reads,
	kdumgrv1.ChartService_Render_FullMethodName:           reads,

	kdumgrv1.StackService_ApplyStack_FullMethodName:  operates,
	kdumgrv1.StackService_DeleteStack_FullMethodName: operates,
	kdumgrv1.StackService_GetStack_FullMethodName:    reads,
	kdumgrv1.StackService_ListStacks_FullMethodName:  reads,

	grpc_reflection_v1.ServerReflection_ServerReflectionInfo_FullMethodName:      reads,
	grpc_reflection_v1alpha.ServerReflection_ServerReflectionInfo_FullMethodName: reads,
}

// raisedBy returns the role that a request needs, where its fields ask for more than its method.
func (r rule) raisedBy(req proto.Message) auth.Role {
	if asking, ok := req.(interface{ GetRevealSecrets() bool }); ok && asking.GetRevealSecrets() {
		return auth.Admin
	}
	switch req := req.(type) {
	case *kdumgrv1.RenderRequest:
		// With `lookup` a template reads the cluster's Secrets, and can print them so that no mask fits.
		if req.GetValidate() {
			return auth.Operator
		}
	case *kdumgrv1.UpdateRepositoryRequest:
		if req.GetClusterId() == "" {
			return auth.Admin
		}
	}
	return r.role
}

// authorize refuses a request unless its caller has the role on every cluster that it touches.
func authorize(ctx context.Context, records *store.Store, caller auth.Caller, method string, req proto.Message) error {
	r, known := rules[method]
	if !known {
		return kdu.Errorf(kdu.Forbidden, "no role allows %s", method)
	}
	role := r.raisedBy(req)
	if caller.Is(auth.Admin, "") {
		return nil
	}
	if byID, ok := req.(interface{ GetOperationId() string }); ok {
		return authorizeOperation(ctx, records, caller, role, byID.GetOperationId())
	}
	named, _ := req.(interface{ GetClusterId() string })
	if named == nil || named.GetClusterId() == "" {
		if r.anywhere && caller.IsAnywhere(role) {
			return nil
		}
		return demand(caller, role, "")
	}
	cluster, err := kdu.ParseClusterID(named.GetClusterId())
	if err := cmp.Or(err, demand(caller, role, cluster)); err != nil {
		return err
	}
	others, err := stackClusters(ctx, records, cluster, req)
	if _, resets := req.(*kdumgrv1.ResetClusterRequest); resets {
		role = auth.Operator
	}
	return cmp.Or(err, demand(caller, role, others...))
}

func demand(caller auth.Caller, role auth.Role, clusters ...kdu.ClusterID) error {
	for _, cluster := range clusters {
		if place := "all clusters"; !caller.Is(role, cluster) {
			if cluster != "" {
				place = fmt.Sprintf("cluster %q", cluster)
			}
			return kdu.Errorf(kdu.Forbidden, "this needs the role %s on %s, which the caller %q does not have", role, place, caller.Name)
		}
	}
	return nil
}

// authorizeOperation does not tell another tenant's operation from one that does not exist.
func authorizeOperation(ctx context.Context, records *store.Store, caller auth.Caller, role auth.Role, id string) error {
	parsed, err := kdu.ParseOperationID(id)
	if err != nil {
		return err
	}
	record, err := records.Operation(ctx, parsed)
	if err != nil {
		return err
	}
	clusters := clustersOfOperation(record)
	if demand(caller, auth.Viewer, clusters...) != nil {
		return store.ErrNoOperation(parsed)
	}
	if op := record.GetOperation(); role > auth.Viewer && op.GetName() == "" {
		role = auth.Admin
	}
	return demand(caller, role, clusters...)
}

func clustersOfOperation(record *recordv1.Operation) []kdu.ClusterID {
	return append(clustersOfStack(record.GetStack()), kdu.ClusterID(record.GetOperation().GetClusterId()))
}

func clustersOfStack(stack *kdumgrv1.Stack) (clusters []kdu.ClusterID) {
	if stack != nil {
		clusters = append(clusters, kdu.ClusterID(stack.GetClusterId()))
	}
	for _, app := range stack.GetApps() {
		clusters = append(clusters, kdu.ClusterID(app.GetClusterId()))
	}
	return clusters
}

// stackClusters returns those of a stack's apps, as they are recorded and as the request has them.
func stackClusters(ctx context.Context, records *store.Store, home kdu.ClusterID, req proto.Message) (clusters []kdu.ClusterID, err error) {
	var name string
	switch req := req.(type) {
	case *kdumgrv1.GetStackRequest:
		name = req.GetName()
	case *kdumgrv1.DeleteStackRequest:
		name = req.GetName()
	case *kdumgrv1.ResetClusterRequest:
		// It forgets the stacks whose home it is.
		stacks, err := records.StacksOn(ctx, home)
		for _, record := range stacks {
			clusters = append(clusters, clustersOfStack(record.GetStack())...)
		}
		return clusters, err
	case *kdumgrv1.ApplyStackRequest:
		name = req.GetName()
		for _, app := range req.GetApps() {
			// An id that cannot be read is refused with its field, before any app starts.
			if cluster, err := kdu.ParseClusterID(app.GetClusterId()); err == nil {
				clusters = append(clusters, cluster)
			}
		}
	default:
		return nil, nil
	}
	record, err := records.Stack(ctx, kdu.StackTarget(home, name))
	if kdu.Is(err, kdu.StackNotFound) {
		err = nil
	}
	return append(clusters, clustersOfStack(record.GetStack())...), err
}

// sees reports whether a call's caller may see what is on the clusters.
func sees(ctx context.Context, clusters ...kdu.ClusterID) bool {
	return demand(auth.CallerOf(ctx), auth.Viewer, clusters...) == nil
}
