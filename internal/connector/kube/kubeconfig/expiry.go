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

// expiry returns the earlier expiry of the client certificate and the token, or zero if neither has one.
func expiry(config *rest.Config) time.Time {
	var expiries []time.Time
	if chain, err := cert.ParseCertsPEM(config.CertData); err == nil {
		expiries = append(expiries, chain[0].NotAfter)
	}
	if parts := strings.Split(config.BearerToken, "."); len(parts) == 3 {
		// The JWT is read only for its expiry. Verifying it is the cluster's job.
		var claims struct {
			Expiry uint32 `json:"exp"`
		}
		payload, err := base64.RawURLEncoding.DecodeString(parts[1])
		if err == nil && json.Unmarshal(payload, &claims) == nil && claims.Expiry > 0 {
			expiries = append(expiries, time.Unix(int64(claims.Expiry), 0))
		}
	}
	if len(expiries) == 0 {
		return time.Time{}
	}
	return slices.MinFunc(expiries, time.Time.Compare)
}
