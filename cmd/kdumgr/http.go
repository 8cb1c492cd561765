package main

import (
	"errors"
	"fmt"
	"net"
	"regexp"

	"github.com/spf13/pflag"
)

var hostName = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*\.?$`)

// httpFlags say where and for whom the API and the console are served over HTTP.
type httpFlags struct {
	listen         string
	hosts          []string
	maxConnections int
}

func (f *httpFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.listen, "http-listen", "", "serve the API as JSON over HTTP, and the console, on this `address`")
	flags.StringSliceVar(&f.hosts, "http-allow-host", nil,
		"the host `names` by which --http-listen is reached, beside localhost, IP addresses and the names in --tls-cert")
	flags.IntVar(&f.maxConnections, "max-http-connections", 4096, "how many connections --http-listen may have open; further ones wait")
}

func (f *httpFlags) check() error {
	if f.maxConnections < 1 {
		return errors.New("--max-http-connections must be 1 or more")
	}
	for _, host := range f.hosts {
		if !hostName.MatchString(host) {
			return fmt.Errorf("--http-allow-host: invalid host name %q: use a name such as kdumgr.example, without a scheme, a port or a wildcard", host)
		}
	}
	return nil
}

// allowedHosts returns the names of --http-allow-host, and the name in --http-listen if it has one.
func (f *httpFlags) allowedHosts() []string {
	if host, _, _ := net.SplitHostPort(f.listen); host != "" {
		return append([]string{host}, f.hosts...)
	}
	return f.hosts
}
