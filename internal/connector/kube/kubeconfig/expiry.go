package kubeconfig

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
)

// expiry returns when the client certificate or the token first expires, or zero if neither says.
func expiry(config *rest.Config) time.Time {
	var ends []time.Time
	if chain, err := cert.ParseCertsPEM(config.CertData); err == nil {
		ends = append(ends, chain[0].NotAfter)
	}
	if parts := strings.Split(config.BearerToken, "."); len(parts) == 3 {
		// The token is only read for its date; judging it is the cluster's job.
		var claims struct {
			Expiry uint32 `json:"exp"`
		}
		payload, err := base64.RawURLEncoding.DecodeString(parts[1])
		if err == nil && json.Unmarshal(payload, &claims) == nil && claims.Expiry > 0 {
			ends = append(ends, time.Unix(int64(claims.Expiry), 0))
		}
	}
	if len(ends) == 0 {
		return time.Time{}
	}
	return slices.MinFunc(ends, time.Time.Compare)
}
