package lifecycle

import (
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// locate returns the target with its namespace filled in, and its cluster. A request may leave out the
// namespace if exactly one instance with the name is recorded or being installed on the cluster. If there
// is none, the error is InstanceNotFound, and the target and the cluster are returned with it.
func (s *Service) locate(ctx context.Context, target kdu.Target, credentials kdu.CredentialsID) (kdu.Target, *connector.Cluster, error) {
	if target.Name == "" {
		return target, nil, kdu.FieldErrorf(kdu.InvalidArgument, "name", "is required")
	}
	cluster, err := s.connector.Cluster(ctx, target.Cluster, credentials)
	if err != nil || target.Namespace != "" {
		return target, cluster, err
	}
	namespaces, err := s.recordedNamespaces(ctx, target)
	switch {
	case err != nil:
		return target, cluster, err
	case len(namespaces) == 0:
		return target, cluster, kdu.Errorf(kdu.InstanceNotFound,
			"there is no %s. If its install failed, call ListOperations to see why. "+
				"If another tool installed the release, give its namespace", target)
	case len(namespaces) > 1:
		return target, cluster, errNamespaceRequired(target, namespaces)
	}
	target.Namespace = namespaces[0]
	return target, cluster, nil
}

// locateOrDefault is locate for a change that also works if the instance does not exist. It then uses the
// kubeconfig's namespace, unless another tool has a release with the name, as far as the credentials can see.
func (s *Service) locateOrDefault(ctx context.Context, target kdu.Target, credentials kdu.CredentialsID) (kdu.Target, error) {
	target, cluster, err := s.locate(ctx, target, credentials)
	if !kdu.Is(err, kdu.InstanceNotFound) {
		return target, err
	}
	namespaces, err := cluster.NamespacesWith(ctx, target.Name)
	if err != nil {
		return target, err
	}
	if len(namespaces) > 0 {
		return target, errNamespaceRequired(target, namespaces)
	}
	target.Namespace = cluster.DefaultNamespace()
	return target, nil
}

// recordedNamespaces returns the namespaces in which an instance with the target's name is recorded or being installed.
func (s *Service) recordedNamespaces(ctx context.Context, target kdu.Target) ([]string, error) {
	// Operations are read first: an install that ends in between has recorded its instance by then.
	active, err := s.store.ActiveOperations(ctx, target)
	if err != nil {
		return nil, err
	}
	var namespaces []string
	for _, record := range active {
		if mayInstall(record) {
			namespaces = append(namespaces, record.GetOperation().GetNamespace())
		}
	}
	// One page is enough to tell one namespace from several.
	instances, err := s.store.Instances(ctx, store.InstanceFilter{Target: target}, store.Page{Limit: 100})
	if err != nil {
		return nil, err
	}
	for _, record := range instances {
		namespaces = append(namespaces, record.GetInstance().GetNamespace())
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces), nil
}

func errNamespaceRequired(target kdu.Target, namespaces []string) error {
	return kdu.FieldErrorf(kdu.InvalidArgument, "namespace", "is required: cluster %q has a release %q in %s",
		target.Cluster, target.Name, kdu.Enumerate(namespaces, " and in "))
}

// located is the instance that a request to read names.
type located struct {
	target      kdu.Target
	cluster     *connector.Cluster
	credentials kdu.CredentialsID
	// record is empty if there is none.
	record *recordv1.Instance
}

func (s *Service) locateForRead(ctx context.Context, req kdu.InstanceRef) (located, error) {
	target, err := kdu.ParseTarget(req)
	if err != nil {
		return located{}, err
	}
	target, cluster, err := s.locate(ctx, target, kdu.CredentialsOf(req))
	if err != nil {
		return located{}, err
	}
	record, err := s.recordOf(ctx, target)
	if err != nil {
		return located{}, err
	}
	cluster = cluster.WithSensitiveKeys(record.GetSensitiveKeys())
	return located{target: target, cluster: cluster, credentials: kdu.CredentialsOf(req), record: record}, nil
}

// activeOperation returns the operation that is changing a target, or nil.
func (s *Service) activeOperation(ctx context.Context, target kdu.Target) (*recordv1.Operation, error) {
	active, err := s.store.ActiveOperation(ctx, target)
	if kdu.Is(err, kdu.OperationNotFound) {
		return nil, nil
	}
	return active, err
}

// mayInstall reports whether an operation installs its release if that is absent.
func mayInstall(record *recordv1.Operation) bool {
	if record.GetOperation().GetKind() == kdumgrv1.OperationKind_OPERATION_KIND_INSTALL {
		return true
	}
	upgrade := &kdumgrv1.UpgradeRequest{}
	return record.GetRequest().UnmarshalTo(upgrade) == nil && upgrade.GetInstallIfAbsent()
}
