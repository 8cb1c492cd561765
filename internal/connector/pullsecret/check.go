package pullsecret

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// maxBytes limits the total size of a request's logins.
const maxBytes = 64 << 10

// Check validates a request's registry_credentials.
func Check(logins []*Login) error {
	size := 0
	for i, login := range logins {
		size += proto.Size(login)
		if size > maxBytes {
			return kdu.FieldErrorf(kdu.LimitExceeded, "registry_credentials",
				"the credentials are larger than the limit of %d bytes", maxBytes)
		}
		if err := checkLogin(fmt.Sprintf("registry_credentials[%d]", i), login, logins[:i]); err != nil {
			return err
		}
	}
	return nil
}

func checkLogin(field string, login *Login, earlier []*Login) error {
	isDuplicate := func(other *Login) bool {
		return other.GetSecretName() == login.GetSecretName() && other.GetServer() == login.GetServer()
	}
	switch {
	case len(validation.IsDNS1123Subdomain(login.GetSecretName())) > 0:
		return kdu.FieldErrorf(kdu.InvalidArgument, field+".secret_name",
			"invalid Secret name %.80q: use lower-case letters, digits, '-' and '.'", login.GetSecretName())
	case login.GetServer() == "":
		return kdu.FieldErrorf(kdu.InvalidArgument, field+".server", "is required")
	case login.GetUsername() == "" || strings.Contains(login.GetUsername(), ":"):
		return kdu.FieldErrorf(kdu.InvalidArgument, field+".username", "is required, and must not contain a colon")
	case login.GetPassword() == "" || login.GetPassword() == kdu.Mask:
		return kdu.FieldErrorf(kdu.InvalidArgument, field+".password", "is required")
	case slices.ContainsFunc(earlier, isDuplicate):
		return kdu.FieldErrorf(kdu.InvalidArgument, field,
			"the Secret %s already has credentials for %.200q: remove one of the two entries", login.GetSecretName(), login.GetServer())
	}
	return nil
}
