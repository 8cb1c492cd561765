package pullsecret

import (
	"encoding/base64"
	"encoding/json"
	"maps"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

const (
	secretType = "kubernetes.io/dockerconfigjson"
	configKey  = ".dockerconfigjson"
)

// dockerConfig is the content of a pull Secret, in the format that `kubectl create secret docker-registry` writes.
type dockerConfig struct {
	Auths map[string]auth `json:"auths"`
}

type auth struct {
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`
	// Auth is "username:password". If it is set, it takes precedence over the other two fields.
	Auth []byte `json:"auth,omitempty"`
}

func (a auth) userAndPassword() string {
	if len(a.Auth) > 0 {
		return string(a.Auth)
	}
	return a.Username + ":" + a.Password
}

func authOf(login *Login) auth {
	a := auth{Username: login.GetUsername(), Password: login.GetPassword()}
	a.Auth = []byte(a.userAndPassword())
	return a
}

// configOf returns an empty config if the Secret is not a valid pull Secret.
func configOf(secret *kube.Object) (config dockerConfig) {
	encoded, _, _ := unstructured.NestedString(secret.Object, "data", configKey)
	text, _ := base64.StdEncoding.DecodeString(encoded)
	_ = json.Unmarshal(text, &config)
	return config
}

func (c dockerConfig) has(logins []*Login) bool {
	for _, login := range logins {
		if c.Auths[login.GetServer()].userAndPassword() != authOf(login).userAndPassword() {
			return false
		}
	}
	return true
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
	if err != nil {
		return err
	}
	secret.Object["data"] = map[string]any{configKey: base64.StdEncoding.EncodeToString(text)}
	return nil
}
