package sandbox

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
)

// nginxConfig takes a directory, an address and the server's directives. It has one process, so that a signal ends all of nginx.
const nginxConfig = `
daemon off;
master_process off;
pid %[1]s/pid;
events {}
http {
    access_log off;
    client_body_temp_path %[1]s;
    proxy_temp_path %[1]s;
    fastcgi_temp_path %[1]s;
    scgi_temp_path %[1]s;
    uwsgi_temp_path %[1]s;
    server {
        listen %[2]s;
        http2 on;
        %[3]s
    }
}
error_log stderr;
`

// StartNginx runs an nginx that speaks HTTP/2 without TLS, and returns it with its address. directives go into its
// only server block. Its log is nginx's error log.
func (s *Sandbox) StartNginx(ctx context.Context, directives string) (*Process, string, error) {
	dir, err := os.MkdirTemp(s.Dir, "nginx-")
	if err != nil {
		return nil, "", err
	}
	ports, err := freePorts(1)
	if err != nil {
		return nil, "", err
	}
	address, config := "127.0.0.1:"+ports[0], filepath.Join(dir, "nginx.conf")
	if err := os.WriteFile(config, fmt.Appendf(nil, nginxConfig, dir, address, directives), 0o600); err != nil {
		return nil, "", err
	}
	args := []string{"-e", "stderr", "-c", config}
	if os.Geteuid() == 0 {
		// As root, nginx would look for the group nobody, which Debian does not have.
		args = append(args, "-g", "user root;")
	}
	process, err := s.startTool(ctx, nginx, args...)
	if err != nil {
		return nil, "", err
	}
	return process, address, process.awaitListening(ctx, address)
}
