package clusters

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The functions in this file decide which record a caller's kubeconfig belongs to. A record is a candidate if it has the UID
// that the caller's server reports, or that server's address. But any server can report any UID, so a call joins a candidate
// only if its credentials work against the candidate's own address and CA.

const (
	// maxCandidates is how many records one call tries its credentials against.
	maxCandidates = 4
	// maxConnectedClusters limits the records that only ConnectCluster has made.
	maxConnectedClusters = 10_000
)

// match is the record that a call belongs to.
type match struct {
	record *recordv1.Cluster
	// kubeconfig has the caller's credentials, and the address at which the call uses them.
	kubeconfig string
	// isNew is set if the record is not stored yet. inFileStore is set if its id is OSM's.
	isNew, inFileStore bool
}

// candidate is a record that may be the one of the caller's cluster.
type candidate struct {
	match
	endpoint connector.Endpoint
	// trusted is set if the endpoint comes from the file store, and not from an earlier caller.
	trusted bool
}

func (s *Service) findRecord(ctx context.Context, reached reachedCluster, fileStoreID string) (match, error) {
	records, err := s.store.AllClusters(ctx)
	if err != nil {
		return match{}, err
	}
	candidates, err := s.candidates(ctx, reached, records, fileStoreID)
	if err != nil {
		return match{}, err
	}
	for _, c := range candidates {
		c.kubeconfig, err = s.tryToJoin(ctx, reached, c)
		if err != nil || c.kubeconfig != "" {
			return c.match, err
		}
	}

	record := newRecord(generateID(reached), reached.endpoint, reached.info)
	connected := slices.DeleteFunc(records, func(other *recordv1.Cluster) bool { return !other.GetCluster().GetNeedsCredentials() })
	if len(connected) >= maxConnectedClusters {
		return match{}, kdu.Errorf(kdu.LimitExceeded,
			"callers have connected %d clusters, which is the limit: call ResetCluster for those that are gone", maxConnectedClusters)
	}
	return match{record: record, kubeconfig: reached.kubeconfig, isNew: true}, nil
}

// candidates returns the first few records to try: OSM's, then the registered ones, and within each group those at the
// caller's own address first.
func (s *Service) candidates(ctx context.Context, reached reachedCluster, records []*recordv1.Cluster, fileStoreID string,
) ([]candidate, error) {
	isOSMs := func(record *recordv1.Cluster) bool { return record.GetCluster().GetId() == fileStoreID }
	records = slices.DeleteFunc(slices.Clone(records), func(record *recordv1.Cluster) bool {
		return !isOSMs(record) && !mayBeReached(record, reached)
	})
	var unrecorded *recordv1.Cluster
	if id, err := kdu.ParseClusterID(fileStoreID); err == nil && string(id) == fileStoreID {
		if _, err := s.store.Cluster(ctx, id); kdu.Is(err, kdu.ClusterNotFound) {
			unrecorded = newRecord(id, reached.endpoint, connector.ClusterInfo{Version: reached.info.Version})
			records = append(records, unrecorded)
		}
	}
	order := func(record *recordv1.Cluster) []int {
		return []int{
			firstIf(isOSMs(record)), firstIf(!record.GetCluster().GetNeedsCredentials()),
			firstIf(endpointOf(record).SameAddress(reached.endpoint)),
		}
	}
	slices.SortStableFunc(records, func(a, b *recordv1.Cluster) int { return slices.Compare(order(a), order(b)) })

	var candidates []candidate
	for _, record := range records {
		c := candidate{match: match{record: record}, endpoint: endpointOf(record)}
		if !record.GetCluster().GetNeedsCredentials() {
			var err error
			c.endpoint, c.trusted, err = s.endpointInFileStore(ctx, record)
			if err != nil {
				return nil, err
			}
			// A record keeps its last address if OSM has deleted the file. A record of the first release has none.
			if !c.trusted && (record == unrecorded || record.GetEndpoint() == nil) {
				continue
			}
			if !c.trusted {
				c.endpoint = endpointOf(record)
			}
		}
		if !isCandidate(record, c.endpoint, reached) {
			continue
		}
		if record == unrecorded {
			c.isNew, c.inFileStore = true, true
			record.KubeSystemUid = reached.info.KubeSystemUID
		}
		if candidates = append(candidates, c); len(candidates) == maxCandidates {
			break
		}
	}
	return candidates, nil
}

func firstIf(condition bool) int {
	if condition {
		return 0
	}
	return 1
}

// mayBeReached is isCandidate without reading the record's kubeconfig.
func mayBeReached(record *recordv1.Cluster, reached reachedCluster) bool {
	if record.GetEndpoint() == nil {
		return isCandidate(record, reached.endpoint, reached)
	}
	return isCandidate(record, endpointOf(record), reached)
}

// isCandidate compares the UIDs or, if credentials may not read the UID, the addresses. The CA alone does not make a
// candidate, because sites that were made from one image share it.
func isCandidate(record *recordv1.Cluster, endpoint connector.Endpoint, reached reachedCluster) bool {
	if known, reported := record.GetKubeSystemUid(), reached.info.KubeSystemUID; known != "" && reported != "" {
		return known == reported
	}
	// With the same CA, another name for the certificate still leads to the same server.
	if endpoint.SameCA(reached.endpoint) {
		endpoint.TLSServerName = reached.endpoint.TLSServerName
	}
	return endpoint.SameAddress(reached.endpoint)
}

// endpointInFileStore returns where a cluster's kubeconfig leads. found is false if the file is missing or invalid.
func (s *Service) endpointInFileStore(ctx context.Context, record *recordv1.Cluster) (_ connector.Endpoint, found bool, _ error) {
	kubeconfig, err := s.files.Kubeconfig(ctx, idOf(record))
	if kdu.Is(err, kdu.StoreUnavailable) {
		return connector.Endpoint{}, false, err
	}
	endpoint, parseErr := connector.EndpointOf(accessOf(record.GetCluster(), string(kubeconfig)))
	return endpoint, err == nil && parseErr == nil, nil
}

// tryToJoin returns the kubeconfig with which the call uses a candidate's record, or "" if the call may not join that record.
func (s *Service) tryToJoin(ctx context.Context, reached reachedCluster, c candidate) (string, error) {
	own, target := reached.endpoint, c.endpoint
	sameAddress, sameCA := own.SameAddress(target), own.SameCA(target)
	if sameAddress && (sameCA || len(target.CA) == 0 && (target.Insecure || len(own.CA) == 0 && !own.Insecure)) {
		// The credentials have just worked there, with a check of the certificate that was at least as strict.
		return reached.kubeconfig, nil
	}
	if !c.trusted {
		// An earlier caller has chosen this address, and may want these credentials. So they are sent only to a server that
		// proves to be the one that this caller trusts.
		if !sameAddress && !sameCA {
			return "", nil
		}
		target.TLSServerName, target.Proxy = own.ServerName(), own.Proxy
	}
	atRecord, err := target.WithUserOf(reached.kubeconfig)
	if err != nil {
		return "", err
	}
	confirmed, err := s.reach(ctx, atRecord)
	if kdu.Is(err, kdu.ClusterUnreachable) && c.trusted && !sameAddress {
		// A second record would outlast the outage.
		return "", fmt.Errorf("the cluster is registered as %q, whose own address must confirm the credentials: %w", idOf(c.record), err)
	}
	if err != nil || confirmed.info.KubeSystemUID != reached.info.KubeSystemUID {
		return "", ctx.Err()
	}
	// A server with a certificate from the record's CA is believed. It may be a copy of the record's cluster, as from a
	// virtual machine's image, so the call must go there. Any other server is not trusted with the record.
	if sameAddress || sameCA {
		return reached.kubeconfig, nil
	}
	return atRecord, nil
}

var notInID = regexp.MustCompile(`[^A-Za-z0-9.]+`)

// generateID returns the same id for all calls that reach the same server in the same way, so that concurrent first calls
// make one record.
func generateID(reached reachedCluster) kdu.ClusterID {
	e := reached.endpoint
	hash := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %t %q %s",
		e.Server, e.TLSServerName, e.ProxyWithoutLogin(), e.Insecure, reached.info.KubeSystemUID, e.CA))
	host := strings.Trim(notInID.ReplaceAllString(e.ServerName(), "-"), "-")
	return kdu.ClusterID(fmt.Sprintf("auto-%.60s-%x", cmp.Or(host, "cluster"), hash[:10]))
}

func newRecord(id kdu.ClusterID, endpoint connector.Endpoint, info connector.ClusterInfo) *recordv1.Cluster {
	now := timestamppb.Now()
	return &recordv1.Cluster{
		Cluster:       &kdumgrv1.Cluster{Id: string(id), KubernetesVersion: info.Version, CreateTime: now, UpdateTime: now},
		KubeSystemUid: info.KubeSystemUID,
		Endpoint:      storedEndpoint(endpoint),
	}
}

func storedEndpoint(e connector.Endpoint) *recordv1.Endpoint {
	return &recordv1.Endpoint{Server: e.Server, TlsServerName: e.TLSServerName, Proxy: e.ProxyWithoutLogin(), Ca: e.CA, Insecure: e.Insecure}
}

func endpointOf(record *recordv1.Cluster) connector.Endpoint {
	e := record.GetEndpoint()
	return connector.Endpoint{
		Server: e.GetServer(), TLSServerName: e.GetTlsServerName(), Proxy: e.GetProxy(), CA: e.GetCa(), Insecure: e.GetInsecure(),
	}
}
