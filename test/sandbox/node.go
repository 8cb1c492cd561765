package sandbox

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// stages tell kwok how pods behave, by their first image's tag. A pod with any other tag becomes ready.
// It then completes if it belongs to a Job, or if it never restarts.
//
//go:embed stages
var stages embed.FS

// multusCRD defines NetworkAttachmentDefinition, which telecom charts use.
//
//go:embed multus-crd.yaml
var multusCRD []byte

const nodeName = "sandbox"

const node = `{apiVersion: v1, kind: Node,
  metadata: {name: ` + nodeName + `, labels: {kubernetes.io/os: linux, kubernetes.io/hostname: ` + nodeName + `}},
  status: {
    daemonEndpoints: {kubeletEndpoint: {Port: %d}},
    capacity: &ample {cpu: "10000", memory: 100Ti, ephemeral-storage: 100Ti, pods: "100000"},
    allocatable: *ample}}`

// kwokStages are the stages that come with kwok.
var kwokStages = []string{
	"node/fast/node-initialize.yaml",
	"node/heartbeat-with-lease/node-heartbeat-with-lease.yaml",
	"pod/fast/pod-ready.yaml",
	"pod/fast/pod-complete.yaml",
	"volume/fast/pv-bind.yaml",
	"volume/fast/pv-delete.yaml",
	"volume/fast/pvc-provision.yaml",
	"volume/fast/pvc-delete.yaml",
}

func (s *Sandbox) startNode(ctx context.Context, c *Cluster) error {
	prefix, err := kwok.prefix(ctx)
	if err != nil {
		return err
	}
	storageClass, err := os.ReadFile(filepath.Join(prefix, "stage", "volume/fast/storage-class.yaml"))
	if err != nil {
		return err
	}
	kubeletPort, err := s.startKubelet(c)
	if err != nil {
		return err
	}
	for path, object := range map[string][]byte{
		"/api/v1/nodes":                                           fmt.Appendf(nil, node, kubeletPort),
		"/apis/storage.k8s.io/v1/storageclasses":                  storageClass,
		"/apis/apiextensions.k8s.io/v1/customresourcedefinitions": multusCRD,
	} {
		post := c.Client.Discovery().RESTClient().Post().AbsPath(path).SetHeader("Content-Type", "application/yaml")
		if err := post.Body(object).Do(ctx).Error(); err != nil {
			return err
		}
	}

	if err := os.CopyFS(c.dir, stages); err != nil {
		return err
	}
	files, err := filepath.Glob(filepath.Join(c.dir, "stages", "*.yaml"))
	if err != nil {
		return err
	}
	for _, name := range kwokStages {
		files = append(files, filepath.Join(prefix, "stage", name))
	}
	args := []string{
		"--kubeconfig=" + c.KubeconfigFile, "--manage-all-nodes", "--node-ip=127.0.0.1", "--cidr=198.18.0.1/16",
		"--node-lease-duration-seconds=200",
	}
	for _, file := range files {
		args = append(args, "--config="+file)
	}
	_, err = s.startTool(ctx, kwok, args...)
	return err
}

// checkAcceptsPods succeeds once the controllers have made the default service account and untainted the node.
func (c *Cluster) checkAcceptsPods(ctx context.Context) error {
	if _, err := c.Client.CoreV1().ServiceAccounts("default").Get(ctx, "default", metav1.GetOptions{}); err != nil {
		return err
	}
	n, err := c.Client.CoreV1().Nodes().Get(ctx, nodeName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if len(n.Spec.Taints) > 0 {
		return errors.New("the node is not ready")
	}
	return nil
}
