package pullsecret

import (
	"context"
	"encoding/base64"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/kubetest"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

func login(server, password string) *Login {
	return &Login{SecretName: "regcred", Server: server, Username: "user", Password: password}
}

func secretsOf(t *testing.T, server *kubetest.Server, release string) Secrets {
	return Secrets{Client: server.Client(t), Namespace: "edge", Release: release}
}

func storedConfig(t *testing.T, server *kubetest.Server) string {
	t.Helper()
	encoded, _, _ := unstructured.NestedString(server.Get("regcred").Object, "data", ".dockerconfigjson")
	text, err := base64.StdEncoding.DecodeString(encoded)
	require.NoError(t, err)
	return string(text)
}

func TestInvalidCredentialsNameTheirField(t *testing.T) {
	require.NoError(t, Check([]*Login{login("a.example", "pass"), login("b.example", "pass")}))
	for _, c := range []struct {
		edit   func(*Login)
		field  string
		reason kdu.Reason
	}{
		{func(l *Login) { l.SecretName = "Reg_Cred" }, "[1].secret_name", kdu.InvalidArgument},
		{func(l *Login) { l.Server = "" }, "[1].server", kdu.InvalidArgument},
		{func(l *Login) { l.Username = "" }, "[1].username", kdu.InvalidArgument},
		{func(l *Login) { l.Username = "a:b" }, "[1].username", kdu.InvalidArgument},
		{func(l *Login) { l.Password = "" }, "[1].password", kdu.InvalidArgument},
		{func(l *Login) { l.Password = kdu.Mask }, "[1].password", kdu.InvalidArgument},
		{func(l *Login) { l.Server = "a.example" }, "[1]", kdu.InvalidArgument},
		{func(l *Login) { l.Password = strings.Repeat("x", 64<<10) }, "", kdu.LimitExceeded},
	} {
		second := login("b.example", "pass")
		c.edit(second)
		err := Check([]*Login{login("a.example", "pass"), second})
		require.True(t, kdu.Is(err, c.reason), "%s: %v", c.field, err)
		require.Equal(t, "registry_credentials"+c.field, kdu.AsError(err).Field)
	}
}

func TestSecretHasKubectlsFormatAndIsWrittenOnce(t *testing.T) {
	server := kubetest.NewServer(t)
	for range 2 {
		require.NoError(t, secretsOf(t, server, "core").Write(t.Context(), []*Login{login("a.example", "pass")}))
	}
	require.Equal(t, "kubernetes.io/dockerconfigjson", server.Get("regcred").Object["type"])
	require.JSONEq(t, `{"auths": {"a.example": {"username": "user", "password": "pass", "auth": "dXNlcjpwYXNz"}}}`, storedConfig(t, server))
	require.Equal(t, []string{"POST regcred"}, server.Writes())
}

func TestOnlyUserOfASecretReplacesItsCredentials(t *testing.T) {
	server := kubetest.NewServer(t)
	core := secretsOf(t, server, "core")
	require.NoError(t, core.Write(t.Context(), []*Login{login("a.example", "pass")}))
	require.NoError(t, core.Write(t.Context(), []*Login{login("b.example", "pass")}))
	require.NotContains(t, storedConfig(t, server), "a.example")
	require.Contains(t, storedConfig(t, server), "b.example")
}

func TestSharedSecretIsDeletedWithItsLastRelease(t *testing.T) {
	server := kubetest.NewServer(t)
	core, ran := secretsOf(t, server, "core"), secretsOf(t, server, "ran")
	require.NoError(t, core.Write(t.Context(), []*Login{login("a.example", "pass")}))
	require.NoError(t, ran.Write(t.Context(), []*Login{login("b.example", "pass")}))
	require.Contains(t, storedConfig(t, server), "a.example")
	require.Contains(t, storedConfig(t, server), "b.example")

	require.NoError(t, core.Drop(t.Context(), nil))
	require.Equal(t, map[string]string{"pull-secret.kdumgr/ran": ""}, server.Get("regcred").GetLabels())
	require.NoError(t, ran.Drop(t.Context(), []*Login{login("b.example", "pass")}))
	require.NotNil(t, server.Get("regcred"))
	require.NoError(t, ran.Drop(t.Context(), nil))
	require.Nil(t, server.Get("regcred"))
}

func TestSecretOfAnotherToolIsNeverChanged(t *testing.T) {
	config := base64.StdEncoding.EncodeToString([]byte(`{"auths": {"a.example": {"auth": "dXNlcjpwYXNz"}}}`))
	server := kubetest.NewServer(t)
	server.Set(&kube.Object{Object: map[string]any{
		"apiVersion": "v1", "kind": "Secret", "metadata": map[string]any{"name": "regcred"},
		"data": map[string]any{".dockerconfigjson": config},
	}})
	core := secretsOf(t, server, "core")

	require.NoError(t, core.Write(t.Context(), []*Login{login("a.example", "pass")}))
	err := core.Write(t.Context(), []*Login{login("a.example", "other")})
	require.True(t, kdu.Is(err, kdu.ObjectNotOwned), "%v", err)
	require.NoError(t, core.Drop(t.Context(), nil))
	require.Empty(t, server.Writes())
}

func TestWriteRetriesAfterAConflict(t *testing.T) {
	server := kubetest.NewServer(t)
	synctest.Test(t, func(t *testing.T) {
		core := secretsOf(t, server, "core")
		require.NoError(t, core.Write(t.Context(), []*Login{login("a.example", "first")}))

		server.RefuseWrites(19, kubetest.Conflict())
		require.NoError(t, core.Write(t.Context(), []*Login{login("a.example", "second")}))

		server.RefuseWrites(20, kubetest.Conflict())
		err := core.Write(t.Context(), []*Login{login("a.example", "third")})
		require.True(t, kdu.Is(err, kdu.ObjectRefused), "%v", err)

		server.RefuseWrites(20, kubetest.Conflict())
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, core.Write(ctx, []*Login{login("a.example", "third")}), context.DeadlineExceeded)
	})
	require.Contains(t, storedConfig(t, server), "second")
}

func TestPreviewWritesNothing(t *testing.T) {
	server := kubetest.NewServer(t)
	var previewed []string
	note := func(ref kube.Ref, live, desired *kube.Object) {
		require.Nil(t, live)
		require.NotNil(t, desired)
		previewed = append(previewed, ref.String())
	}
	require.NoError(t,
		secretsOf(t, server, "core").Preview(t.Context(), []*Login{login("a.example", "pass"), login("b.example", "pass")}, note))
	require.Equal(t, []string{"Secret edge/regcred"}, previewed)
	require.Empty(t, server.Writes())
}
