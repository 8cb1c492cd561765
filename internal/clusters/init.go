package clusters

import (
	"cmp"
	"context"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// initTimeout leaves time for another server to take the operation over.
	initTimeout = 5 * time.Minute
	// storeRetryTimeout is short because an error of the file store may be permanent, such as a symbolic link that leads out of it.
	storeRetryTimeout = 30 * time.Second
	// maxOverrideBytes limits each of the fields that override a part of the kubeconfig.
	maxOverrideBytes = 2048
)

// InitCluster registers a cluster, or updates a registered cluster's credentials and settings.
// It accepts an operation, which runInit carries out.
func (s *Service) InitCluster(ctx context.Context, req *kdumgrv1.InitClusterRequest) (*kdumgrv1.InitClusterResponse, error) {
	requestedID, err := checkInitRequest(req)
	if err != nil {
		return nil, err
	}
	record, err := s.operations.Submit(ctx, req, kdu.Target{Cluster: requestedID}, func(ctx context.Context) (operation.Spec, error) {
		target := kdu.Target{Cluster: cmp.Or(requestedID, kdu.ClusterID(uuid.NewString()))}
		// The operation reports any other error of the store.
		_, err := s.store.Cluster(ctx, target.Cluster)
		return operation.Spec{
			Kind: kdumgrv1.OperationKind_OPERATION_KIND_INIT_CLUSTER, Target: target, Timeout: initTimeout, RegistersCluster: err != nil,
		}, nil
	})
	if err != nil {
		return nil, err
	}
	return &kdumgrv1.InitClusterResponse{Operation: record.GetOperation(), Cluster: resultOf(record)}, nil
}

// runInit is the handler of InitCluster's operation. Each step of register can be repeated, so it needs no journal.
func (s *Service) runInit(ctx context.Context, run *operation.Run) error {
	req := &kdumgrv1.InitClusterRequest{}
	if err := run.Record.GetRequest().UnmarshalTo(req); err != nil {
		return err
	}
	// retryCtx only limits the retries. An attempt that has begun runs under ctx.
	retryCtx, cancel := context.WithTimeout(ctx, storeRetryTimeout)
	defer cancel()
	err := retry.WhileStoreUnavailable(retryCtx, func(context.Context) error { return s.register(ctx, run, req) })
	return kdu.FromContextError(ctx, err, "registering the cluster")
}

// register connects to the cluster, checks its identity, creates the requested namespace, and stores the result.
func (s *Service) register(ctx context.Context, run *operation.Run, req *kdumgrv1.InitClusterRequest) error {
	id := run.Target().Cluster
	stored, err := s.store.Cluster(ctx, id)
	if err != nil && !kdu.Is(err, kdu.ClusterNotFound) {
		return err
	}
	record := applyRequest(stored, id, req)
	access, err := s.requestedAccess(ctx, record.GetCluster(), req.GetKubeconfig())
	if err != nil {
		return err
	}
	cluster, err := s.connector.Dial(ctx, id, access)
	if err != nil {
		return err
	}
	defer cluster.Close()
	endpoint, err := connector.EndpointOf(access)
	if err != nil {
		return err
	}
	record.Endpoint = storedEndpoint(endpoint)
	// What follows is little but waiting for the cluster.
	defer run.AwaitCluster()()

	info, err := cluster.Probe(ctx)
	if err != nil {
		return err
	}
	if err := applyClusterInfo(record, info); err != nil {
		return err
	}
	s.logIfUnsupported(ctx, id, info)
	if info.VersionWarning != "" {
		run.Warn(info.VersionWarning)
	}
	if err := ensureNamespace(ctx, run, cluster, req.GetNamespace()); err != nil {
		return err
	}

	// The kubeconfig and the record must match, so a cancellation is ignored from here on.
	ctx, cancel := lease.Detach(ctx, time.Time{})
	defer cancel()
	if req.GetKubeconfig() != "" {
		if err := s.storeKubeconfig(ctx, cluster, record); err != nil {
			return err
		}
	}
	err = s.store.UpdateCluster(ctx, id, func(current *recordv1.Cluster) (*recordv1.Cluster, error) {
		// LabelCluster takes no lock, and may have changed the labels during the probe.
		if len(req.GetLabels()) == 0 {
			record.Cluster.Labels = current.GetCluster().GetLabels()
		}
		return record, nil
	})
	if err != nil {
		return err
	}
	s.connector.ReloadKubeconfig(ctx, id)
	record.Cluster.Connection, err = s.monitor.NoteRegistered(ctx, record, info.Expiry)
	run.Record.Result = &recordv1.Operation_Cluster{Cluster: record.GetCluster()}
	return err
}

// checkInitRequest returns the request's cluster id, which is empty if the server is to generate it.
func checkInitRequest(req *kdumgrv1.InitClusterRequest) (kdu.ClusterID, error) {
	if req.GetClusterId() == "" && req.GetKubeconfig() == "" {
		return "", kdu.FieldErrorf(kdu.InvalidArgument, "kubeconfig",
			"is required, unless the file store already has a kubeconfig for the given cluster_id")
	}
	var id kdu.ClusterID
	if req.GetClusterId() != "" {
		parsed, err := kdu.ParseClusterID(req.GetClusterId())
		if err != nil {
			return "", err
		}
		id = parsed
	}
	if err := kdu.CheckNamespace(req.GetNamespace()); err != nil {
		return "", err
	}
	if err := kdu.CheckLabels(req.GetLabels()); err != nil {
		return "", err
	}
	for _, override := range []struct{ field, value string }{
		{"context", req.GetContext()}, {"server", req.GetServer()}, {"tls_server_name", req.GetTlsServerName()},
	} {
		if size := len(override.value); size > maxOverrideBytes {
			return "", kdu.FieldErrorf(kdu.InvalidArgument, override.field, "has %d bytes, and the limit is %d", size, maxOverrideBytes)
		}
	}
	return id, connector.CheckKubeconfigSize(req.GetKubeconfig())
}

// applyRequest sets the fields that a request gives in a cluster's record, and leaves the other fields.
// If record is nil, it returns a new record.
func applyRequest(record *recordv1.Cluster, id kdu.ClusterID, req *kdumgrv1.InitClusterRequest) *recordv1.Cluster {
	now := timestamppb.Now()
	if record == nil {
		record = &recordv1.Cluster{Cluster: &kdumgrv1.Cluster{Id: string(id), CreateTime: now}}
	}
	cluster := record.GetCluster()
	cluster.UpdateTime, cluster.NeedsCredentials, record.MonitorCredentials = now, false, nil
	// The overrides are optional fields, so that a request can clear one with an empty text.
	if req.Context != nil {
		cluster.Context = req.GetContext()
	}
	if req.Server != nil {
		cluster.Server = req.GetServer()
	}
	if req.TlsServerName != nil {
		cluster.TlsServerName = req.GetTlsServerName()
	}
	if req.GetNamespace() != "" {
		cluster.Namespace = req.GetNamespace()
	}
	if len(req.GetLabels()) > 0 {
		cluster.Labels = req.GetLabels()
	}
	return record
}

// requestedAccess returns a kubeconfig with the cluster's overrides. If kubeconfig is empty, it uses the file store's.
func (s *Service) requestedAccess(ctx context.Context, cluster *kdumgrv1.Cluster, kubeconfig string) (connector.Access, error) {
	if kubeconfig != "" {
		return accessOf(cluster, kubeconfig), nil
	}
	stored, err := s.files.Kubeconfig(ctx, kdu.ClusterID(cluster.GetId()))
	return accessOf(cluster, string(stored)), err
}

// applyClusterInfo copies what a probe found into the record. It refuses a different cluster under a registered id.
// The UID of the namespace kube-system identifies a cluster. It is empty if the credentials may not read it.
func applyClusterInfo(record *recordv1.Cluster, info connector.ClusterInfo) error {
	known, found := record.GetKubeSystemUid(), info.KubeSystemUID
	if known != "" && found != "" && known != found {
		return kdu.Errorf(kdu.DifferentCluster,
			"the kubeconfig is for a different cluster than the one registered as %q (kube-system has the UID %s, not %s): "+
				"register the new cluster under another id", record.GetCluster().GetId(), found, known)
	}
	record.KubeSystemUid = cmp.Or(found, known)
	record.Cluster.KubernetesVersion, record.Cluster.CredentialsExpireTime = info.Version, nil
	if !info.Expiry.IsZero() {
		record.Cluster.CredentialsExpireTime = timestamppb.New(info.Expiry)
	}
	return nil
}

// ensureNamespace creates a namespace unless it exists or its name is empty.
func ensureNamespace(ctx context.Context, run *operation.Run, cluster *connector.Cluster, namespace string) error {
	if namespace == "" {
		return nil
	}
	verified, err := cluster.EnsureNamespace(ctx, namespace, "")
	if err != nil {
		return err
	}
	if !verified {
		run.Warn("the credentials may neither read nor create the namespace " + namespace + ", so kdumgr assumes that it exists")
	}
	return nil
}

// storeKubeconfig writes the cluster's kubeconfig to the file store. It notes the file's digest in the record,
// so that a reset can tell kdumgr's own file from a file that OSM wrote.
func (s *Service) storeKubeconfig(ctx context.Context, cluster *connector.Cluster, record *recordv1.Cluster) error {
	text, err := cluster.KubeconfigForFileStore()
	if err != nil {
		return err
	}
	id := kdu.ClusterID(record.GetCluster().GetId())
	digest, err := s.files.PutKubeconfig(ctx, id, text, kdu.Digest(record.GetOwnKubeconfigDigest()))
	if err != nil {
		return err
	}
	record.OwnKubeconfigDigest = string(digest)
	return nil
}
