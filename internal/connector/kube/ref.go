package kube

import (
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Resource is a kind at one of the versions that a cluster serves.
type Resource struct {
	schema.GroupVersionKind
	Plural     string
	Namespaced bool
}

func builtIn(group, kind, plural string, namespaced bool) Resource {
	return Resource{schema.GroupVersionKind{Group: group, Version: "v1", Kind: kind}, plural, namespaced}
}

// The resources that every cluster serves and that kdumgr itself needs.
var (
	Namespaces   = builtIn("", "Namespace", "namespaces", false)
	Secrets      = builtIn("", "Secret", "secrets", true)
	Pods         = builtIn("", "Pod", "pods", true)
	Events       = builtIn("", "Event", "events", true)
	ConfigMaps   = builtIn("", "ConfigMap", "configmaps", true)
	Services     = builtIn("", "Service", "services", true)
	Volumes      = builtIn("", "PersistentVolume", "persistentvolumes", false)
	Autoscalers  = builtIn("autoscaling", "HorizontalPodAutoscaler", "horizontalpodautoscalers", true)
	Deployments  = builtIn("apps", "Deployment", "deployments", true)
	DaemonSets   = builtIn("apps", "DaemonSet", "daemonsets", true)
	Claims       = builtIn("", "PersistentVolumeClaim", "persistentvolumeclaims", true)
	ReplicaSets  = builtIn("apps", "ReplicaSet", "replicasets", true)
	StatefulSets = builtIn("apps", "StatefulSet", "statefulsets", true)
	Jobs         = builtIn("batch", "Job", "jobs", true)
	CronJobs     = builtIn("batch", "CronJob", "cronjobs", true)
	CRDs         = builtIn("apiextensions.k8s.io", "CustomResourceDefinition", "customresourcedefinitions", false)
)

// Ref names one object.
type Ref struct {
	Resource Resource
	// Namespace is empty for a cluster-scoped resource.
	Namespace string
	Name      string
}

// ID identifies an object regardless of its API version.
type ID struct {
	schema.GroupKind
	Namespace, Name string
}

func (id ID) String() string { return id.GroupKind.String() + "/" + id.Namespace + "/" + id.Name }

// ID returns the object's identity.
func (r Ref) ID() ID { return ID{r.Resource.GroupKind(), r.Namespace, r.Name} }

// Is reports whether the object is of the resource's kind, at any version.
func (r Ref) Is(resource Resource) bool { return r.Resource.GroupKind() == resource.GroupKind() }

func (r Ref) String() string {
	if r.Namespace == "" {
		return r.Resource.Kind + " " + r.Name
	}
	return r.Resource.Kind + " " + r.Namespace + "/" + r.Name
}

// Query returns the query that selects just this object.
func (r Ref) Query() Query {
	return Query{Resource: r.Resource, Namespace: r.Namespace, Fields: fields.OneTermEqualSelector("metadata.name", r.Name).String()}
}

// Query selects objects of one resource. An empty Namespace means all namespaces.
type Query struct {
	Resource  Resource
	Namespace string
	// Labels and Fields are selectors. Build them with apimachinery, which escapes their values.
	Labels, Fields string
	// maxItems is the page size of a list, and a response longer than maxBytes is an error. Zero means no limit.
	maxItems      int
	maxBytes      kdu.Bytes
	continueToken string
}
