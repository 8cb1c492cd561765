package clusters

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// maxOwnKubeconfigBytes leaves room for a bundle of public CAs.
const maxOwnKubeconfigBytes = 256 * kdu.KiB

// Rights are what the caller of ConnectCluster may do. They depend on the cluster, which is known only once it has answered.
type Rights struct {
	// CheckConnect refuses a cluster on which the caller may not use its own credentials.
	CheckConnect func(kdu.ClusterID) error
	// MayRegister reports whether the caller could call InitCluster with an id.
	MayRegister func(kdu.ClusterID) bool
}

// ConnectCluster finds or records the cluster that a caller's own kubeconfig leads to, and keeps the kubeconfig for the
// caller's later calls. It is no operation: it changes nothing in the cluster, and can be repeated at any point.
func (s *Service) ConnectCluster(ctx context.Context, req *kdumgrv1.ConnectClusterRequest, rights Rights,
) (*kdumgrv1.ConnectClusterResponse, error) {
	if size := kdu.Bytes(len(req.GetKubeconfig())); size > maxOwnKubeconfigBytes {
		return nil, kdu.FieldErrorf(kdu.InvalidKubeconfig, "kubeconfig",
			"has %s, and the limit is %s: keep only one context, with `kubectl config view --flatten --minify`", size, maxOwnKubeconfigBytes)
	}
	// Only somebody who has the credentials can compute their id.
	hash := sha256.Sum256(fmt.Appendf(nil, "%q %q %s", kdu.CallerOf(ctx), req.GetFileStoreId(), req.GetKubeconfig()))
	id := kdu.CredentialsID(fmt.Sprintf("%x", hash))
	record, err := s.clusterOfEarlierCall(ctx, id)
	if err != nil {
		return nil, err
	}
	if record == nil {
		record, err = s.connect(ctx, req, id, rights)
		if err != nil {
			return nil, err
		}
	}
	if err := rights.CheckConnect(idOf(record)); err != nil {
		return nil, err
	}
	if err := s.setMonitoring(ctx, record, id, req.GetMonitor()); err != nil {
		return nil, err
	}
	return &kdumgrv1.ConnectClusterResponse{Cluster: record.GetCluster(), CredentialsId: string(id)}, nil
}

// clusterOfEarlierCall returns the cluster that the same credentials have led to before. It returns nil if there is none, or if
// an admin may since have registered that cluster under another id.
func (s *Service) clusterOfEarlierCall(ctx context.Context, id kdu.CredentialsID) (*recordv1.Cluster, error) {
	credentials, err := s.access.useCredentials(ctx, id)
	if kdu.Is(err, kdu.CredentialsNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	record, err := s.store.Cluster(ctx, kdu.ClusterID(credentials.GetClusterId()))
	if kdu.Is(err, kdu.ClusterNotFound) {
		return nil, nil
	}
	if err != nil || !record.GetCluster().GetNeedsCredentials() {
		return record, err
	}
	similar, err := s.store.SimilarClusters(ctx, record)
	if err != nil {
		return nil, err
	}
	registeredSince := func(other *recordv1.Cluster) bool {
		return !other.GetCluster().GetNeedsCredentials() && other.GetCluster().GetUpdateTime().AsTime().After(credentials.GetCheckTime().AsTime())
	}
	if slices.ContainsFunc(similar, registeredSince) {
		return nil, nil
	}
	return record, nil
}

// connect asks the cluster who it is, chooses its record, and stores what is new.
func (s *Service) connect(ctx context.Context, req *kdumgrv1.ConnectClusterRequest, id kdu.CredentialsID, rights Rights,
) (*recordv1.Cluster, error) {
	checkTime := timestamppb.Now()
	if err := connector.CheckNoExec(req.GetKubeconfig()); err != nil {
		return nil, err
	}
	reached, err := s.reach(ctx, req.GetKubeconfig())
	if err != nil {
		return nil, err
	}
	found, err := s.findRecord(ctx, reached, req.GetFileStoreId())
	if err != nil {
		return nil, err
	}
	cluster := idOf(found.record)
	if err := rights.CheckConnect(cluster); err != nil {
		return nil, err
	}
	s.logIfUnsupported(ctx, cluster, reached.info)
	if found.isNew {
		// Using OSM's file for every caller is what InitCluster does, so it takes an admin.
		found.record.Cluster.NeedsCredentials = !found.inFileStore || !rights.MayRegister(cluster)
		if err := s.store.CreateCluster(ctx, found.record); err != nil {
			return nil, err
		}
	}
	caller := kdu.CallerOf(ctx)
	if err := s.makeRoomForCredentials(ctx, cluster, caller); err != nil {
		return nil, err
	}
	return found.record, s.store.PutCredentials(ctx, &recordv1.ClusterCredentials{
		Key: store.CredentialsKey(id), ClusterId: string(cluster), Caller: caller, Kubeconfig: found.kubeconfig,
		CheckTime: checkTime, UseTime: timestamppb.Now(),
	})
}

// reachedCluster is a server that has accepted a caller's credentials. Nothing that it says of itself is proven.
type reachedCluster struct {
	kubeconfig string
	endpoint   connector.Endpoint
	info       connector.ClusterInfo
}

func (s *Service) reach(ctx context.Context, kubeconfig string) (reachedCluster, error) {
	access := connector.Access{Kubeconfig: kubeconfig}
	cluster, err := s.connector.Dial(ctx, "", access)
	if err != nil {
		return reachedCluster{}, err
	}
	defer cluster.Close()
	endpoint, err := connector.EndpointOf(access)
	if err != nil {
		return reachedCluster{}, err
	}
	info, err := cluster.Probe(ctx)
	if err != nil {
		return reachedCluster{}, err
	}
	const maxBytes = 128
	info.KubeSystemUID, info.Version = kdu.Shorten(info.KubeSystemUID, maxBytes), kdu.Shorten(info.Version, maxBytes)
	return reachedCluster{kubeconfig: kubeconfig, endpoint: endpoint, info: info}, nil
}

func idOf(record *recordv1.Cluster) kdu.ClusterID { return kdu.ClusterID(record.GetCluster().GetId()) }
