package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
)

// Prometheus is a running Prometheus.
type Prometheus struct {
	*Process
	address string
}

// StartPrometheus runs a Prometheus that scrapes a server every second, as the job "kdumgr". The first scrape takes about
// five seconds to come.
func (s *Sandbox) StartPrometheus(ctx context.Context, target *Server) (*Prometheus, error) {
	scraped, err := target.metricsAddress()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(s.Dir, "prometheus-")
	if err != nil {
		return nil, err
	}
	configFile := filepath.Join(dir, "prometheus.yaml")
	config := fmt.Sprintf(`scrape_configs: [{job_name: kdumgr, scrape_interval: 1s, static_configs: [{targets: [%q]}]}]`, scraped)
	if err := os.WriteFile(configFile, []byte(config), 0o600); err != nil {
		return nil, err
	}
	ports, err := freePorts(1)
	if err != nil {
		return nil, err
	}
	address := "127.0.0.1:" + ports[0]
	process, err := s.startTool(ctx, prometheus, "--config.file="+configFile, "--storage.tsdb.path="+dir, "--web.listen-address="+address)
	if err != nil {
		return nil, err
	}
	p := &Prometheus{process, address}
	return p, p.Await(ctx, func(ctx context.Context) error {
		_, err := p.Query(ctx, "up")
		return err
	})
}

// Query returns the labels of each series that an expression has now.
func (p *Prometheus) Query(ctx context.Context, expression string) ([]map[string]string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.address+"/api/v1/query?query="+url.QueryEscape(expression), nil)
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	var answer struct {
		Error string
		Data  struct {
			Result []struct{ Metric map[string]string }
		}
	}
	if err := errors.Join(json.NewDecoder(resp.Body).Decode(&answer), resp.Body.Close()); err != nil {
		return nil, err
	}
	if answer.Error != "" {
		return nil, fmt.Errorf("query %s: %s", expression, answer.Error)
	}
	var series []map[string]string
	for _, result := range answer.Data.Result {
		series = append(series, result.Metric)
	}
	return series, nil
}
