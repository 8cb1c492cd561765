package main

import (
	"log/slog"
	"net/http"

	"google.golang.org/grpc"

	"github.com/kdumgr/kdumgr/internal/console"
	"github.com/kdumgr/kdumgr/internal/server"
)

// consoleFor returns the function that makes a server's console. All that the console learns of the policy is where people sign in.
func consoleFor(settings server.Settings, log *slog.Logger) func(grpc.ClientConnInterface) http.Handler {
	own := console.Settings{Secure: settings.TLS != nil, NeedsSignIn: settings.Policy != nil, Log: log}
	if own.NeedsSignIn {
		own.Issuers = func() (issuers []console.Issuer) {
			for _, issuer := range settings.Policy.Current().SignInIssuers() {
				issuers = append(issuers, console.Issuer(issuer))
			}
			return issuers
		}
	}
	return func(api grpc.ClientConnInterface) http.Handler {
		own.API = api
		return console.New(own)
	}
}
