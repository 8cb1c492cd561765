package release

import (
	"strings"

	helmrelease "helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Describe returns the instance as of a revision, with nothing masked.
func (s *State) Describe(revision *storage.Revision, content *storage.Content) *kdumgrv1.Instance {
	chart := content.ChartInfo()
	return &kdumgrv1.Instance{
		ClusterId:    string(s.Target.Cluster),
		Namespace:    s.Target.Namespace,
		Name:         s.Target.Name,
		Revision:     int32(revision.Number),
		State:        instanceState(revision.Status()),
		Description:  content.Info.Description,
		ChartName:    chart.Name,
		ChartVersion: chart.Version,
		AppVersion:   chart.AppVersion,
		HelmVersion:  int32(content.HelmVersion),
		ApplyMethod:  content.ApplyMethod,
		OperationId:  string(revision.OperationID()),
		CreateTime:   kube.Timestamp(content.Info.FirstDeployed.Time),
		UpdateTime:   kube.Timestamp(content.Info.LastDeployed.Time),
	}
}

func instanceState(status helmrelease.Status) kdumgrv1.InstanceState {
	name := "INSTANCE_STATE_" + strings.ToUpper(strings.ReplaceAll(status.String(), "-", "_"))
	if state, ok := kdumgrv1.InstanceState_value[name]; ok {
		return kdumgrv1.InstanceState(state)
	}
	return kdumgrv1.InstanceState_INSTANCE_STATE_UNKNOWN
}
