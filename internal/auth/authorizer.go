package auth

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Authorizer decides whether a caller may make a request. It reads the store to learn which
// clusters an operation or a stack concerns. It is safe for concurrent use.
type Authorizer struct {
	store *store.Store
}

// NewAuthorizer returns an Authorizer that reads operations and stacks from records.
func NewAuthorizer(records *store.Store) *Authorizer { return &Authorizer{store: records} }

// Authorize refuses a request unless the caller has the method's role on every cluster that the request
// concerns. method is a full gRPC name, such as kdumgrv1.KDUService_Install_FullMethodName.
// req is nil for a method that takes a stream of requests.
func (a *Authorizer) Authorize(ctx context.Context, caller Caller, method string, req proto.Message) error {
	r, ok := rules[method]
	if !ok {
		return kdu.Errorf(kdu.Forbidden, "no role allows %s", method)
	}
	if id := kdu.CredentialsOf(req); id != kdu.ClusterCredentials {
		return a.authorizeOwnCredentials(ctx, caller, req, id)
	}
	if r.anyCaller || caller.HasRole(Admin, AllClusters) {
		return nil
	}
	role := RoleFor(req, r.role)
	if req, ok := req.(interface{ GetOperationId() string }); ok {
		return a.authorizeOperation(ctx, caller, role, req.GetOperationId())
	}
	if req, ok := req.(clusterRequest); ok && req.GetClusterId() != "" {
		return a.authorizeCluster(ctx, caller, role, req)
	}
	if r.anyCluster && caller.HasRoleAnywhere(role) || r.orOwnCredentials && caller.HasRoleAnywhere(OwnCredentials) {
		return nil
	}
	return caller.RequireRole(role, AllClusters)
}

// clusterRequest is a request that can name a cluster.
type clusterRequest interface {
	GetClusterId() string
}

// authorizeOwnCredentials requires that the caller has brought the credentials, and for the cluster that the request names.
// What the request may do is then up to that cluster, so the method's role does not matter.
func (a *Authorizer) authorizeOwnCredentials(ctx context.Context, caller Caller, req proto.Message, id kdu.CredentialsID) error {
	var named string
	if req, ok := req.(clusterRequest); ok {
		named = req.GetClusterId()
	}
	cluster, err := kdu.ParseClusterID(named)
	if err != nil {
		return err
	}
	if err := caller.RequireRole(OwnCredentials, cluster); err != nil {
		return err
	}
	record, err := a.store.Credentials(ctx, id)
	if err != nil {
		return err
	}
	if record.GetCaller() != caller.Name || record.GetClusterId() != string(cluster) {
		return store.ErrNoCredentials
	}
	return nil
}

// authorizeCluster requires the role on the cluster that a request names and, if the request involves stacks,
// on the clusters of their apps.
func (a *Authorizer) authorizeCluster(ctx context.Context, caller Caller, role Role, req clusterRequest) error {
	cluster, err := kdu.ParseClusterID(req.GetClusterId())
	if err != nil {
		return err
	}
	if err := caller.RequireRole(role, cluster); err != nil {
		return err
	}
	switch req := req.(type) {
	case *kdumgrv1.GetStackRequest:
		return a.authorizeStack(ctx, caller, role, kdu.StackTarget(cluster, req.GetName()), nil)
	case *kdumgrv1.DeleteStackRequest:
		return a.authorizeStack(ctx, caller, role, kdu.StackTarget(cluster, req.GetName()), nil)
	case *kdumgrv1.ApplyStackRequest:
		return a.authorizeStack(ctx, caller, role, kdu.StackTarget(cluster, req.GetName()), req.GetApps())
	case *kdumgrv1.ResetClusterRequest:
		return a.authorizeStacksOn(ctx, caller, cluster)
	default:
		return nil
	}
}

// authorizeStack requires the role on the clusters of the requested apps, and of the apps that the stack has now.
func (a *Authorizer) authorizeStack(ctx context.Context, caller Caller, role Role, stack kdu.Target, requested []*kdumgrv1.App) error {
	record, err := a.store.Stack(ctx, stack)
	if err != nil && !kdu.Is(err, kdu.StackNotFound) {
		return err
	}
	var clusters []kdu.ClusterID
	for _, app := range requested {
		// An app without an id is on the stack's own cluster. ApplyStack refuses an invalid id before any app starts.
		if cluster, err := kdu.ParseClusterID(app.GetClusterId()); err == nil {
			clusters = append(clusters, cluster)
		}
	}
	return caller.RequireRole(role, append(clusters, StackClusters(record.GetStack())...)...)
}

// authorizeStacksOn requires the role that deleting each of a cluster's stacks would need, because a reset drops their records.
func (a *Authorizer) authorizeStacksOn(ctx context.Context, caller Caller, cluster kdu.ClusterID) error {
	records, err := a.store.StacksOn(ctx, cluster)
	if err != nil {
		return err
	}
	for _, record := range records {
		if err := caller.RequireRole(Operator, StackClusters(record.GetStack())...); err != nil {
			return err
		}
	}
	return nil
}

// authorizeOperation requires the role on an operation's clusters. An operation that the caller may not
// see gets the same error as an operation that does not exist.
func (a *Authorizer) authorizeOperation(ctx context.Context, caller Caller, role Role, operationID string) error {
	id, err := kdu.ParseOperationID(operationID)
	if err != nil {
		return err
	}
	record, err := a.store.Operation(ctx, id)
	if err != nil {
		return err
	}
	clusters := OperationClusters(record)
	ranWithCallersCredentials := record.GetCredentialsId() != "" && record.GetOperation().GetCaller() == caller.Name
	if ranWithCallersCredentials && caller.RequireRole(OwnCredentials, clusters...) == nil {
		return nil
	}
	if !caller.CanView(clusters...) {
		return store.ErrNoOperation(id)
	}
	// An operation without a name registers or resets a cluster. Only an admin may start it, so only an admin may cancel it.
	if role > Viewer && record.GetOperation().GetName() == "" {
		role = Admin
	}
	return caller.RequireRole(role, clusters...)
}

// OperationClusters returns the clusters that an operation concerns: its own, and those of its stack's apps.
func OperationClusters(record *recordv1.Operation) []kdu.ClusterID {
	return append(StackClusters(record.GetStack()), kdu.ClusterID(record.GetOperation().GetClusterId()))
}

// StackClusters returns the clusters that a stack concerns: its own, and those of its apps. stack may be nil.
func StackClusters(stack *kdumgrv1.Stack) []kdu.ClusterID {
	if stack == nil {
		return nil
	}
	clusters := []kdu.ClusterID{kdu.ClusterID(stack.GetClusterId())}
	for _, app := range stack.GetApps() {
		clusters = append(clusters, kdu.ClusterID(app.GetClusterId()))
	}
	return clusters
}
