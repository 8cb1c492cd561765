package kdu

import "google.golang.org/protobuf/proto"

// CredentialsID names the credentials that a caller has brought to ConnectCluster. It is secret.
type CredentialsID string

// ClusterCredentials stands for a registered cluster's own credentials, which are in the file store.
const ClusterCredentials CredentialsID = ""

// MonitorCredentials stands for the credentials that a caller has brought for monitoring. A request cannot use it, because it is
// not the id of any caller's credentials.
const MonitorCredentials CredentialsID = "monitor"

// CredentialsOf returns the credentials that a request is to run with.
func CredentialsOf(req proto.Message) CredentialsID {
	if req, ok := req.(interface{ GetCredentialsId() string }); ok {
		return CredentialsID(req.GetCredentialsId())
	}
	return ClusterCredentials
}
