package kubeconfig

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/util/cert"
)

// Expiry returns when the client certificate or the token first expires, if either says.
func (c *Config) Expiry() (time.Time, bool) {
	var ends []time.Time
	if chain, err := cert.ParseCertsPEM(c.REST.CertData); err == nil {
		ends = append(ends, chain[0].NotAfter)
	}
	if parts := strings.Split(c.REST.BearerToken, "."); len(parts) == 3 {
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
		return time.Time{}, false
	}
	return slices.MinFunc(ends, time.Time.Compare), true
}
