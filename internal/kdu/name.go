package kdu

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"

	"google.golang.org/protobuf/proto"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// ClusterID names a registered cluster, and its directory in the file store.
type ClusterID string

// OperationID names an operation. Ids sort in the order in which their operations were created.
type OperationID string

// Digest names a chart archive by its content: "sha256:" and the hash in hexadecimal.
type Digest string

// DigestOf returns the digest of an archive.
func DigestOf(archive []byte) Digest {
	return Digest(fmt.Sprintf("sha256:%x", sha256.Sum256(archive)))
}

var digestPattern = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// ParseDigest parses a digest, with or without the prefix "sha256:", and reports whether it is valid.
func ParseDigest(text string) (Digest, bool) {
	digest := "sha256:" + strings.TrimPrefix(strings.ToLower(text), "sha256:")
	return Digest(digest), digestPattern.MatchString(digest)
}

// Target is what an operation changes: an instance, a stack or, if Name is empty, the cluster's registration.
type Target struct {
	Cluster   ClusterID
	Namespace string
	Name      string
	// Stack is whether Name names a stack. A stack's target has no namespace.
	Stack bool
}

// StackTarget returns the target of a stack's operations.
func StackTarget(cluster ClusterID, name string) Target {
	return Target{Cluster: cluster, Name: name, Stack: true}
}

// InstanceRef is any proto message that names an instance, such as a request or an operation.
type InstanceRef interface {
	proto.Message
	GetClusterId() string
	GetNamespace() string
	GetName() string
}

// TargetOf returns the target that a message names, without validating it. Use ParseTarget for a request.
func TargetOf(ref InstanceRef) Target {
	if op, ok := ref.(*kdumgrv1.Operation); ok && isStackKind(op.GetKind()) {
		return StackTarget(ClusterID(op.GetClusterId()), op.GetName())
	}
	return Target{Cluster: ClusterID(ref.GetClusterId()), Namespace: ref.GetNamespace(), Name: ref.GetName()}
}

func isStackKind(kind kdumgrv1.OperationKind) bool {
	return kind == kdumgrv1.OperationKind_OPERATION_KIND_APPLY_STACK || kind == kdumgrv1.OperationKind_OPERATION_KIND_DELETE_STACK
}

// ParseTarget validates and returns the instance that a request names. The namespace and the name may be empty.
func ParseTarget(req InstanceRef) (Target, error) {
	cluster, err := ParseClusterID(req.GetClusterId())
	if err != nil {
		return Target{}, err
	}
	target := TargetOf(req)
	target.Cluster = cluster
	if err := CheckNamespace(target.Namespace); err != nil {
		return target, err
	}
	return target, CheckName(target.Name)
}

// Key identifies the target in the store. Keys sort by cluster, then namespace, then name.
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
	clusterIDPattern   = regexp.MustCompile(`^[A-Za-z0-9][-A-Za-z0-9._]{0,127}$`)
	namespacePattern   = regexp.MustCompile(`^` + dnsLabel + `$`)
	releaseNamePattern = regexp.MustCompile(`^` + dnsLabel + `(\.` + dnsLabel + `)*$`)
	notAlphanumeric    = regexp.MustCompile(`[^A-Za-z0-9]`)
)

// ParseClusterID validates a request's cluster_id. OSM's older ids have the form "namespace:id", so, as in OSM, only the
// part after the last colon counts.
func ParseClusterID(text string) (ClusterID, error) {
	id := text[strings.LastIndexByte(text, ':')+1:]
	switch {
	case text == "":
		return "", FieldErrorf(InvalidArgument, "cluster_id", "is required")
	case !clusterIDPattern.MatchString(id):
		return "", FieldErrorf(InvalidArgument, "cluster_id",
			"invalid cluster id %.140q: use up to 128 letters, digits, '.', '_' and '-', starting with a letter or digit", text)
	case strings.EqualFold(id, "kdumgr"):
		return "", FieldErrorf(InvalidArgument, "cluster_id", "%q is reserved for kdumgr's own files: choose another id", id)
	}
	return ClusterID(id), nil
}

// CheckNamespace validates a request's namespace, which may be empty.
func CheckNamespace(name string) error {
	if name != "" && (len(name) > 63 || !namespacePattern.MatchString(name)) {
		return FieldErrorf(InvalidArgument, "namespace",
			"invalid namespace %.80q: use up to 63 lower-case letters, digits and '-', with a letter or digit at each end", name)
	}
	return nil
}

// CheckName validates a request's instance name, which may be empty.
func CheckName(name string) error { return CheckNameIn("name", name) }

// CheckNameIn is CheckName for another field.
func CheckNameIn(field, name string) error {
	if name != "" && (len(name) > maxNameLength || !releaseNamePattern.MatchString(name)) {
		return FieldErrorf(InvalidArgument, field,
			"invalid Helm release name %.80q: use up to %d lower-case letters, digits, '-' and '.', with a letter or digit at each end",
			name, maxNameLength)
	}
	return nil
}

const maxRequestIDBytes = 256

// CheckRequestID validates a request's request_id, which may be empty.
func CheckRequestID(id string) error {
	if len(id) > maxRequestIDBytes {
		return FieldErrorf(InvalidArgument, "request_id", "has %d bytes, and the limit is %d", len(id), maxRequestIDBytes)
	}
	return nil
}

// ParseOperationID validates a request's operation_id.
func ParseOperationID(text string) (OperationID, error) {
	if text == "" {
		return "", FieldErrorf(InvalidArgument, "operation_id", "is required")
	}
	return OperationID(text), nil
}

// GenerateName returns a new release name in OSM's form: the start of the chart reference, then ten random digits.
func GenerateName(reference string) string {
	stem := strings.ToLower(notAlphanumeric.ReplaceAllString(reference, "-"))
	stem = stem[:min(len(stem), 35)]
	if stem == "" || stem[0] < 'a' {
		stem = "a" + stem
	}
	return fmt.Sprintf("%s-%010d", stem, rand.Int64N(1e10))
}
