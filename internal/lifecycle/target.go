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

// locateOrDefault is locate for a change that can do without its instance. A name with no record and
// no namespace must not be another tool's release, as far as the credentials can see.
func (s *Service) locateOrDefault(ctx context.Context, target kdu.Target) (kdu.Target, error) {
	target, cluster, err := s.locate(ctx, target)
	if !kdu.Is(err, kdu.InstanceNotFound) {
		return target, err
	}
	namespaces, err := cluster.NamespacesWith(ctx, target.Name)
	if err == nil && len(namespaces) > 0 {
		err = errWhichNamespace(target, namespaces)
	}
	target.Namespace = cluster.DefaultNamespace()
	return target, err
}

// found is the instance that a read is about. Its record is empty if there is none.
type found struct {
	target  kdu.Target
	cluster *connector.Cluster
	record  *recordv1.Instance
}

func (s *Service) find(ctx context.Context, req kdu.InstanceRef) (f found, err error) {
	if f.target, err = kdu.ParseTarget(req); err != nil {
		return f, err
	}
	if f.target, f.cluster, err = s.locate(ctx, f.target); err != nil {
		return f, err
	}
	f.record, err = s.recordOf(ctx, f.target)
	f.cluster = f.cluster.WithSensitiveKeys(f.record.GetSensitiveKeys())
	return f, err
}

// read returns the release that a request names, and its record.
func (s *Service) read(ctx context.Context, req kdu.InstanceRef) (*connector.Release, *recordv1.Instance, error) {
	f, err := s.find(ctx, req)
	if err != nil {
		return nil, nil, err
	}
	release, err := f.cluster.Read(ctx, f.target)
	return release, f.record, err
}

// activeRecords returns the first operations within a cluster, a namespace or a name that have not ended.
func (s *Service) activeRecords(ctx context.Context, within kdu.Target) (active []*recordv1.Operation, err error) {
	for _, state := range []kdumgrv1.OperationState{kdumgrv1.OperationState_OPERATION_STATE_PENDING, kdumgrv1.OperationState_OPERATION_STATE_RUNNING} {
		records, err := s.store.Operations(ctx, store.OperationFilter{Target: within, State: state}, enough)
		if err != nil {
			return nil, err
		}
		active = append(active, records...)
	}
	return active, nil
}

// enough is for a question that a few records settle.
var enough = store.Page{Limit: 100}

func (s *Service) recordedNamespaces(ctx context.Context, target kdu.Target) ([]string, error) {
	// Operations come first: one that ends meanwhile has recorded its instance by then.
	active, err := s.activeRecords(ctx, target)
	if err != nil {
		return nil, err
	}
	var namespaces []string
	for _, record := range active {
		if installs(record) {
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
