package kdu

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// ClusterID names a registered cluster, and its directory in the file store.
type ClusterID string

// OperationID names an operation. Later operations have greater ids.
type OperationID string

// Digest names a chart archive by its content: "sha256:" and the hash in hexadecimal.
type Digest string

// DigestOf returns the digest of an archive.
func DigestOf(archive []byte) Digest {
	return Digest(fmt.Sprintf("sha256:%x", sha256.Sum256(archive)))
}

var digestForm = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// ParseDigest reads a digest, with or without its "sha256:".
func ParseDigest(text string) (Digest, bool) {
	digest := "sha256:" + strings.TrimPrefix(strings.ToLower(text), "sha256:")
	return Digest(digest), digestForm.MatchString(digest)
}

// Target is what an operation changes: an instance, a stack or, without a name, the cluster's registration.
type Target struct {
	Cluster   ClusterID
	Namespace string
	Name      string
	// Stack is whether the name is a stack's. Then there is no namespace.
	Stack bool
}

// StackTarget returns the target of a stack's operations.
func StackTarget(cluster ClusterID, name string) Target {
	return Target{Cluster: cluster, Name: name, Stack: true}
}

// InstanceRef is a message that names an instance.
type InstanceRef interface {
	GetClusterId() string
	GetNamespace() string
	GetName() string
}

// TargetOf returns the target that a record names.
func TargetOf(m InstanceRef) Target {
	op, _ := m.(*kdumgrv1.Operation)
	if kind := op.GetKind(); kind == kdumgrv1.OperationKind_OPERATION_KIND_APPLY_STACK || kind == kdumgrv1.OperationKind_OPERATION_KIND_DELETE_STACK {
		return StackTarget(ClusterID(m.GetClusterId()), m.GetName())
	}
	return Target{Cluster: ClusterID(m.GetClusterId()), Namespace: m.GetNamespace(), Name: m.GetName()}
}

// ParseTarget returns the instance that a request names. Its namespace and name may be empty.
func ParseTarget(req InstanceRef) (Target, error) {
	target := TargetOf(req)
	var err error
	if target.Cluster, err = ParseClusterID(req.GetClusterId()); err != nil {
		return Target{}, err
	}
	return target, cmp.Or(CheckNamespace(target.Namespace), CheckName(target.Name))
}

// Key identifies the target in a store. Keys sort by cluster, then namespace, then name.
func (t Target) Key() string {
	if t.Stack {
		return string(t.Cluster) + "/:stack/" + t.Name
	}
	return string(t.Cluster) + "/" + t.Namespace + "/" + t.Name
}

func (t Target) String() string {
	switch {
	case t.Stack:
		return fmt.Sprintf("stack %q on cluster %q", t.Name, t.Cluster)
	case t.Name == "":
		return fmt.Sprintf("cluster %q", t.Cluster)
	case t.Namespace == "":
		return fmt.Sprintf("instance %q on cluster %q", t.Name, t.Cluster)
	}
	return fmt.Sprintf("instance %q in namespace %q on cluster %q", t.Name, t.Namespace, t.Cluster)
}

const (
	maxNameLength = 53
	dnsLabel      = `[a-z0-9]([-a-z0-9]*[a-z0-9])?`
)

var (
	clusterID     = regexp.MustCompile(`^[A-Za-z0-9][-A-Za-z0-9._]{0,127}$`)
	namespaceName = regexp.MustCompile(`^` + dnsLabel + `$`)
	releaseName   = regexp.MustCompile(`^` + dnsLabel + `(\.` + dnsLabel + `)*$`)
	notAlnum      = regexp.MustCompile(`[^A-Za-z0-9]`)
)

// ParseClusterID reads a request's cluster_id. As in OSM, only the part after the last colon counts.
func ParseClusterID(text string) (ClusterID, error) {
	id := text[strings.LastIndexByte(text, ':')+1:]
	switch {
	case text == "":
		return "", FieldErrorf(InvalidArgument, "cluster_id", "is required")
	case !clusterID.MatchString(id):
		return "", FieldErrorf(InvalidArgument, "cluster_id",
			"%.140q is no cluster id: use up to 128 letters, digits, '.', '_' and '-', starting with a letter or digit", text)
	case strings.EqualFold(id, "kdumgr"):
		return "", FieldErrorf(InvalidArgument, "cluster_id", "%q is reserved for kdumgr's own files", id)
	}
	return ClusterID(id), nil
}

// CheckNamespace checks a request's namespace, which may be empty.
func CheckNamespace(name string) error {
	if name != "" && (len(name) > 63 || !namespaceName.MatchString(name)) {
		return FieldErrorf(InvalidArgument, "namespace",
			"%.80q is no namespace name: use up to 63 lower-case letters, digits and '-', with a letter or digit at each end", name)
	}
	return nil
}

// CheckName checks a request's instance name, which may be empty.
func CheckName(name string) error {
	if name != "" && (len(name) > maxNameLength || !releaseName.MatchString(name)) {
		return FieldErrorf(InvalidArgument, "name",
			"%.80q is no Helm release name: use up to %d lower-case letters, digits, '-' and '.', with a letter or digit at each end",
			name, maxNameLength)
	}
	return nil
}

// ParseOperationID reads a request's operation_id.
func ParseOperationID(text string) (OperationID, error) {
	if text == "" {
		return "", FieldErrorf(InvalidArgument, "operation_id", "is required")
	}
	return OperationID(text), nil
}

// GenerateName returns a new release name for a chart reference, as OSM makes them.
func GenerateName(reference string) string {
	stem := strings.ToLower(notAlnum.ReplaceAllString(reference, "-"))
	stem = stem[:min(len(stem), 35)]
	if stem == "" || stem[0] < 'a' {
		stem = "a" + stem
	}
	return fmt.Sprintf("%s-%010d", stem, rand.Int64N(1e10))
}
