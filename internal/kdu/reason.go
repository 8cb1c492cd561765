package kdu

import "google.golang.org/grpc/codes"

// Reason is the stable name of a kind of failure. Callers find it in the gRPC status, as the reason of an ErrorInfo detail.
type Reason string

// The reasons. docs/errors.md says what each means.
const (
	InvalidArgument   Reason = "INVALID_ARGUMENT"
	InvalidKubeconfig Reason = "INVALID_KUBECONFIG"
	InvalidChart      Reason = "INVALID_CHART"
	InvalidValues     Reason = "INVALID_VALUES"
	SchemaViolation   Reason = "SCHEMA_VIOLATION"
	TemplateError     Reason = "TEMPLATE_ERROR"
	InvalidObject     Reason = "INVALID_OBJECT"
	ReleaseTooLarge   Reason = "RELEASE_TOO_LARGE"
	RequestIDReused   Reason = "REQUEST_ID_REUSED"
	PostRenderFailed  Reason = "POST_RENDER_FAILED"
	LimitExceeded     Reason = "LIMIT_EXCEEDED"

	ClusterNotFound     Reason = "CLUSTER_NOT_FOUND"
	KubeconfigNotFound  Reason = "KUBECONFIG_NOT_FOUND"
	CredentialsNotFound Reason = "CREDENTIALS_NOT_FOUND"
	InstanceNotFound    Reason = "INSTANCE_NOT_FOUND"
	NamespaceNotFound   Reason = "NAMESPACE_NOT_FOUND"
	OperationNotFound   Reason = "OPERATION_NOT_FOUND"
	RepositoryNotFound  Reason = "REPOSITORY_NOT_FOUND"
	ChartNotFound       Reason = "CHART_NOT_FOUND"
	VersionNotFound     Reason = "VERSION_NOT_FOUND"
	RevisionNotFound    Reason = "REVISION_NOT_FOUND"
	ContainerNotFound   Reason = "CONTAINER_NOT_FOUND"
	StackNotFound       Reason = "STACK_NOT_FOUND"
	AddressNotFound     Reason = "ADDRESS_NOT_FOUND"
	ValuesNotFound      Reason = "VALUES_NOT_FOUND"

	SubscriptionNotFound Reason = "SUBSCRIPTION_NOT_FOUND"
	FleetNotFound        Reason = "FLEET_NOT_FOUND"

	CursorExpired Reason = "CURSOR_EXPIRED"

	NameInUse Reason = "NAME_IN_USE"

	DifferentCluster    Reason = "DIFFERENT_CLUSTER"
	IncompatibleCluster Reason = "INCOMPATIBLE_CLUSTER"
	KindNotServed       Reason = "KIND_NOT_SERVED"
	ObjectNotOwned      Reason = "OBJECT_NOT_OWNED"
	ObjectRefused       Reason = "OBJECT_REFUSED"
	ImmutableField      Reason = "IMMUTABLE_FIELD"
	FieldConflict       Reason = "FIELD_CONFLICT"
	ChartNotKept        Reason = "CHART_NOT_KEPT"
	ReleasePending      Reason = "RELEASE_PENDING"
	ReleaseUninstalled  Reason = "RELEASE_UNINSTALLED"
	ReleaseCorrupt      Reason = "RELEASE_CORRUPT"
	HookFailed          Reason = "HOOK_FAILED"
	ObjectFailed        Reason = "OBJECT_FAILED"
	Stuck               Reason = "STUCK"
	InvalidRepository   Reason = "INVALID_REPOSITORY"
	DigestMismatch      Reason = "DIGEST_MISMATCH"
	NotScalable         Reason = "NOT_SCALABLE"
	ChartMismatch       Reason = "CHART_MISMATCH"
	TestFailed          Reason = "TEST_FAILED"
	AppFailed           Reason = "APP_FAILED"
	NeverDeployed       Reason = "NEVER_DEPLOYED"
	NotVerified         Reason = "NOT_VERIFIED"
	WrongKey            Reason = "WRONG_KEY"

	Timeout Reason = "TIMEOUT"

	Cancelled Reason = "CANCELLED"

	QueueFull    Reason = "QUEUE_FULL"
	TooManyCalls Reason = "TOO_MANY_CALLS"
	MemoryFull   Reason = "MEMORY_FULL"

	Unauthenticated Reason = "UNAUTHENTICATED"

	Busy             Reason = "BUSY"
	RevisionMismatch Reason = "REVISION_MISMATCH"
	ReleaseChanged   Reason = "RELEASE_CHANGED"
	Interrupted      Reason = "INTERRUPTED"

	ClusterForbidden    Reason = "CLUSTER_FORBIDDEN"
	CredentialsRejected Reason = "CREDENTIALS_REJECTED"
	Forbidden           Reason = "FORBIDDEN"
	SourceDenied        Reason = "SOURCE_DENIED"
	AddressDenied       Reason = "ADDRESS_DENIED"

	ClusterUnreachable     Reason = "CLUSTER_UNREACHABLE"
	ClusterError           Reason = "CLUSTER_ERROR"
	CredentialsUnavailable Reason = "CREDENTIALS_UNAVAILABLE"
	IssuerUnreachable      Reason = "ISSUER_UNREACHABLE"
	SourceUnreachable      Reason = "SOURCE_UNREACHABLE"
	StoreUnavailable       Reason = "STORE_UNAVAILABLE"
	ShuttingDown           Reason = "SHUTTING_DOWN"

	Internal Reason = "INTERNAL"
)

// Code returns the gRPC code that goes with the reason.
func (r Reason) Code() codes.Code {
	switch r {
	case InvalidArgument, InvalidKubeconfig, InvalidChart, InvalidValues, SchemaViolation, TemplateError,
		InvalidObject, ReleaseTooLarge, RequestIDReused, PostRenderFailed, LimitExceeded:
		return codes.InvalidArgument
	case ClusterNotFound, KubeconfigNotFound, InstanceNotFound, NamespaceNotFound, OperationNotFound,
		RepositoryNotFound, ChartNotFound, VersionNotFound, ValuesNotFound, RevisionNotFound, ContainerNotFound,
		StackNotFound, AddressNotFound, CredentialsNotFound, SubscriptionNotFound, FleetNotFound:
		return codes.NotFound
	case CursorExpired:
		return codes.OutOfRange
	case NameInUse:
		return codes.AlreadyExists
	case DifferentCluster, IncompatibleCluster, KindNotServed, ObjectNotOwned, ObjectRefused, ImmutableField, FieldConflict,
		ChartNotKept, ReleasePending, ReleaseUninstalled, ReleaseCorrupt, HookFailed, ObjectFailed, Stuck,
		InvalidRepository, DigestMismatch, NotVerified, NotScalable, ChartMismatch, TestFailed, AppFailed, NeverDeployed, WrongKey:
		return codes.FailedPrecondition
	case Timeout:
		return codes.DeadlineExceeded
	case Cancelled:
		return codes.Canceled
	case Unauthenticated:
		return codes.Unauthenticated
	case QueueFull, TooManyCalls, MemoryFull:
		return codes.ResourceExhausted
	case Busy, RevisionMismatch, ReleaseChanged, Interrupted:
		return codes.Aborted
	case ClusterForbidden, CredentialsRejected, SourceDenied, AddressDenied, Forbidden:
		return codes.PermissionDenied
	case ClusterUnreachable, ClusterError, CredentialsUnavailable, SourceUnreachable, IssuerUnreachable,
		StoreUnavailable, ShuttingDown:
		return codes.Unavailable
	case Internal:
	}
	return codes.Internal
}
