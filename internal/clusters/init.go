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

// initClusterTime leaves room for a takeover.
const initClusterTime = 5 * time.Minute

// InitCluster registers a cluster, or rotates its credentials.
func (s *Service) InitCluster(ctx context.Context, req *kdumgrv1.InitClusterRequest) (*kdumgrv1.InitClusterResponse, error) {
	if req.GetClusterId() == "" && req.GetKubeconfig() == "" {
		return nil, kdu.FieldErrorf(kdu.InvalidArgument, "kubeconfig", "is required, unless cluster_id names one in the file store")
	}
	var spelt kdu.Target
	var err error
	if req.GetClusterId() != "" {
		spelt.Cluster, err = kdu.ParseClusterID(req.GetClusterId())
	}
	if err := cmp.Or(err, kdu.CheckNamespace(req.GetNamespace()), kdu.CheckLabels(req.GetLabels()), checkAccessSize(req)); err != nil {
		return nil, err
	}
	record, err := s.operations.Submit(ctx, req, spelt, func(context.Context) (operation.Spec, error) {
		target := kdu.Target{Cluster: cmp.Or(spelt.Cluster, kdu.ClusterID(uuid.NewString()))}
		return operation.Spec{Kind: kdumgrv1.OperationKind_OPERATION_KIND_INIT_CLUSTER, Target: target, Timeout: initClusterTime}, nil
	})
	op := record.GetOperation()
	return &kdumgrv1.InitClusterResponse{Operation: op, Cluster: cmp.Or(record.GetCluster(), &kdumgrv1.Cluster{Id: op.GetClusterId()})}, err
}

func checkAccessSize(req *kdumgrv1.InitClusterRequest) error {
	const limit = 2048
	for field, text := range map[string]string{"context": req.GetContext(), "server": req.GetServer(), "tls_server_name": req.GetTlsServerName()} {
		if len(text) > limit {
			return kdu.FieldErrorf(kdu.InvalidArgument, field, "has %d bytes, and the limit is %d", len(text), limit)
		}
	}
	return connector.CheckKubeconfigSize(req.GetKubeconfig())
}

func (s *Service) initCluster(ctx context.Context, run *operation.Run) error {
	req := &kdumgrv1.InitClusterRequest{}
	if err := run.Record.GetRequest().UnmarshalTo(req); err != nil {
		return err
	}
	// All of it can be repeated, so it needs no journal. A fault of the file store's may be for good,
	// such as a link that leaves it, so the wait for it is short.
	patience, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	err := retry.WhileStoreUnavailable(patience, func(context.Context) error { return s.register(ctx, run, req) })
	return kdu.FromContextError(ctx, err, "registering the cluster")
}

func (s *Service) register(ctx context.Context, run *operation.Run, req *kdumgrv1.InitClusterRequest) error {
	id := run.Target().Cluster
	record, err := s.amendedCluster(ctx, id, req)
	if err != nil {
		return err
	}
	kubeconfig := []byte(req.GetKubeconfig())
	if len(kubeconfig) == 0 {
		if kubeconfig, err = s.files.Kubeconfig(ctx, id); err != nil {
			return err
		}
	}
	cluster, err := s.connector.Dial(ctx, id, accessOf(record.GetCluster(), string(kubeconfig)))
	if err != nil {
		return err
	}
	defer cluster.Close()

	if err := probe(ctx, cluster, record); err != nil {
		return err
	}
	if namespace := req.GetNamespace(); namespace != "" {
		certain, err := cluster.EnsureNamespace(ctx, namespace, "")
		if err != nil {
			return err
		}
		if !certain {
			run.Warn("the credentials may neither read nor create the namespace " + namespace + ", which is taken to exist")
		}
	}
	// The kubeconfig and its record go together, so a cancellation is too late from here on.
	ctx, cancel := lease.Detach(ctx, time.Time{})
	defer cancel()
	if req.GetKubeconfig() != "" {
		if err := s.shareKubeconfig(ctx, cluster, record); err != nil {
			return err
		}
	}
	if err := s.store.PutCluster(ctx, record); err != nil {
		return err
	}
	s.connector.ReloadKubeconfig(ctx, id)
	run.Record.Result = &recordv1.Operation_Cluster{Cluster: record.GetCluster()}
	return nil
}

// amendedCluster returns the cluster's record, or a new one, with the fields that the request gives.
func (s *Service) amendedCluster(ctx context.Context, id kdu.ClusterID, req *kdumgrv1.InitClusterRequest) (*recordv1.Cluster, error) {
	now := timestamppb.Now()
	record, err := s.store.Cluster(ctx, id)
	if kdu.Is(err, kdu.ClusterNotFound) {
		record, err = &recordv1.Cluster{Cluster: &kdumgrv1.Cluster{Id: string(id), CreateTime: now}}, nil
	}
	if err != nil {
		return nil, err
	}
	cluster := record.GetCluster()
	cluster.UpdateTime = now
	cluster.Context = *cmp.Or(req.Context, &cluster.Context)
	cluster.Server = *cmp.Or(req.Server, &cluster.Server)
	cluster.TlsServerName = *cmp.Or(req.TlsServerName, &cluster.TlsServerName)
	cluster.Namespace = cmp.Or(req.GetNamespace(), cluster.Namespace)
	if len(req.GetLabels()) > 0 {
		cluster.Labels = req.GetLabels()
	}
	return record, nil
}

// probe notes what the cluster says of itself.
func probe(ctx context.Context, cluster *connector.Cluster, record *recordv1.Cluster) error {
	facts, err := cluster.Probe(ctx)
	if err != nil {
		return err
	}
	if known, found := record.GetKubeSystemUid(), facts.KubeSystemUID; known != "" && found != "" && known != found {
		return kdu.Errorf(kdu.DifferentCluster,
			"the kubeconfig leads to another cluster than the one registered as %q (kube-system has the UID %s, not %s): give it an id of its own",
			record.GetCluster().GetId(), found, known)
	}
	record.KubeSystemUid = cmp.Or(facts.KubeSystemUID, record.GetKubeSystemUid())
	record.Cluster.KubernetesVersion, record.Cluster.CredentialsExpireTime = facts.Version, nil
	if !facts.Expiry.IsZero() {
		record.Cluster.CredentialsExpireTime = timestamppb.New(facts.Expiry)
	}
	return nil
}

// shareKubeconfig writes the kubeconfig to the file store.
func (s *Service) shareKubeconfig(ctx context.Context, cluster *connector.Cluster, record *recordv1.Cluster) error {
	id := kdu.ClusterID(record.GetCluster().GetId())
	text, err := cluster.KubeconfigForFileStore()
	if err != nil {
		return err
	}
	own, err := s.files.PutKubeconfig(ctx, id, text, kdu.Digest(record.GetOwnKubeconfigDigest()))
	record.OwnKubeconfigDigest = string(own)
	return err
}
