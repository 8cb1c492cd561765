package client

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestProxysErrorPageBecomesAdvice(t *testing.T) {
	var httpStatus atomic.Int32
	proxy := httptest.NewUnstartedServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
		out.WriteHeader(int(httpStatus.Load()))
		_, _ = io.WriteString(out, "<html>error page</html>")
	}))
	proxy.Config.Protocols = &http.Protocols{}
	proxy.Config.Protocols.SetUnencryptedHTTP2(true)
	proxy.Start()
	t.Cleanup(proxy.Close)

	for code, advice := range map[int32]string{413: "client_max_body_size", 504: "grpc_read_timeout"} {
		httpStatus.Store(code)
		c, err := New(Settings{Server: proxy.Listener.Addr().String()})
		require.NoError(t, err)
		_, err = c.Render(t.Context(), &kdumgrv1.RenderRequest{})
		c.Close()
		require.ErrorContains(t, err, advice)
		require.NotContains(t, err.Error(), "html")
	}
}
