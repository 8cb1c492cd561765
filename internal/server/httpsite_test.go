package server

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyTheServersOwnPagesAndProgramsPass(t *testing.T) {
	const navigation = " Sec-Fetch-Site=cross-site Sec-Fetch-Mode=navigate Sec-Fetch-Dest="
	// Each request is a method, a URL and headers.
	for request, passes := range map[string]bool{
		"POST http://127.0.0.1:8080/":                                               true,
		"POST http://[::1]:8080/":                                                   true,
		"POST http://192.0.2.1/":                                                    true,
		"POST http://localhost:8080/":                                               true,
		"POST http://KDUMGR.example.:8080/":                                         true,
		"POST http://other.example:8080/":                                           false,
		"POST http://localhost.other.example/":                                      false,
		"POST http://127.0.0.1.other.example/":                                      false,
		"POST http://sub.kdumgr.example/":                                           false,
		"POST http://localhost:8080/ Origin=http://localhost:8080":                  true,
		"POST http://kdumgr.example/ Origin=https://kdumgr.example":                 true,
		"POST https://kdumgr.example/ Origin=http://kdumgr.example":                 false,
		"POST http://localhost:8080/ Origin=http://localhost:3000":                  false,
		"POST http://localhost:8080/ Origin=http://kdumgr.example":                  false,
		"GET http://localhost:8080/ Origin=https://other.example":                   false,
		"POST http://localhost:8080/ Origin=null":                                   false,
		"POST http://localhost:8080/ Origin=null Sec-Fetch-Site=same-origin":        true,
		"GET http://localhost:8080/ Sec-Fetch-Site=same-site":                       false,
		"GET http://localhost:8080/ Sec-Fetch-Site=none":                            true,
		"GET http://localhost:8080/" + navigation + "document":                      true,
		"GET http://localhost:8080/" + navigation + "iframe":                        false,
		"POST http://localhost:8080/" + navigation + "document":                     false,
		"GET http://other.example:8080/" + navigation + "document":                  false,
		"GET http://localhost:8080/ Sec-Fetch-Site=cross-site Sec-Fetch-Dest=image": false,
	} {
		words := strings.Fields(request)
		req := httptest.NewRequest(words[0], words[1], nil)
		for _, header := range words[2:] {
			name, value, _ := strings.Cut(header, "=")
			req.Header.Set(name, value)
		}
		err := siteCheck{hosts: []string{"kdumgr.example"}}.check(req)
		assert.Equal(t, passes, err == nil, "%s: %v", request, err)
	}
}
