package pullsecret

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

const (
	secretType = "kubernetes.io/dockerconfigjson"
	configKey  = ".dockerconfigjson"
)

// dockerConfig is what a pull Secret holds, in the form that `kubectl create secret docker-registry` gives it.
type dockerConfig struct {
	Auths map[string]auth `json:"auths"`
}

type auth struct {
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`
	// Auth is both, with a colon between them. It wins if it is there.
	Auth []byte `json:"auth,omitempty"`
}

func (a auth) pair() string {
	if len(a.Auth) > 0 {
		return string(a.Auth)
	}
	return a.Username + ":" + a.Password
}

func authOf(login *Login) auth {
	a := auth{Username: login.GetUsername(), Password: login.GetPassword()}
	a.Auth = []byte(a.pair())
	return a
}

// configOf is empty for a Secret that holds something else.
func configOf(secret *kube.Object) (config dockerConfig) {
	encoded, _, _ := unstructured.NestedString(secret.Object, "data", configKey)
	text, _ := base64.StdEncoding.DecodeString(encoded)
	_ = json.Unmarshal(text, &config)
	return config
}

func (c dockerConfig) has(logins []*Login) bool {
	return !slices.ContainsFunc(logins, func(login *Login) bool { return c.Auths[login.GetServer()].pair() != authOf(login).pair() })
}

func (c dockerConfig) with(logins []*Login) dockerConfig {
	auths := map[string]auth{}
	maps.Copy(auths, c.Auths)
	for _, login := range logins {
		auths[login.GetServer()] = authOf(login)
	}
	return dockerConfig{auths}
}

func (c dockerConfig) writeTo(secret *kube.Object) error {
	text, err := json.Marshal(c)
	secret.Object["data"] = map[string]any{configKey: base64.StdEncoding.EncodeToString(text)}
	return err
}
