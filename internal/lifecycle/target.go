package lifecycle

import (
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// locate returns the existing instance that a request names, and its cluster. Without a namespace
// it must be the only one of its name that is recorded or being installed there. If there is none,
// the error is InstanceNotFound, and the cluster and the target are returned with it.
func (s *Service) locate(ctx context.Context, target kdu.Target) (kdu.Target, *connector.Cluster, error) {
	if target.Name == "" {
		return target, nil, kdu.FieldErrorf(kdu.InvalidArgument, "name", "is required")
	}
	cluster, err := s.connector.Cluster(ctx, target.Cluster)
	if err != nil || target.Namespace != "" {
		return target, cluster, err
	}
	namespaces, err := s.recordedNamespaces(ctx, target)
	switch {
	case err != nil:
	case len(namespaces) == 0:
		err = kdu.Errorf(kdu.InstanceNotFound, "no %s is recorded: for a release that another tool installed, give its namespace", target)
	case len(namespaces) > 1:
		err = errWhichNamespace(target, namespaces)
	default:
		target.Namespace = namespaces[0]
	}
	return target, cluster, err
}

func (s *Service) recordedNamespaces(ctx context.Context, target kdu.Target) ([]string, error) {
	enough := store.Page{Limit: 100}
	// Operations come first: one that ends meanwhile has recorded its instance by then.
	var namespaces []string
	for _, state := range []kdumgrv1.OperationState{kdumgrv1.OperationState_OPERATION_STATE_PENDING, kdumgrv1.OperationState_OPERATION_STATE_RUNNING} {
		installs, err := s.store.Operations(ctx, store.OperationFilter{Target: target, Kind: kdumgrv1.OperationKind_OPERATION_KIND_INSTALL, State: state}, enough)
		if err != nil {
			return nil, err
		}
		for _, record := range installs {
			namespaces = append(namespaces, record.GetOperation().GetNamespace())
		}
	}
	instances, err := s.store.Instances(ctx, store.InstanceFilter{Target: target}, enough)
	if err != nil {
		return nil, err
	}
	for _, record := range instances {
		namespaces = append(namespaces, record.GetInstance().GetNamespace())
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces), nil
}

func errWhichNamespace(target kdu.Target, namespaces []string) error {
	return kdu.FieldErrorf(kdu.InvalidArgument, "namespace", "is required: cluster %q has a release %q in %s",
		target.Cluster, target.Name, kdu.Enumerate(namespaces, " and in "))
}
