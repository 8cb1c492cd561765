package console

import (
	"html/template"
	"net/http"
)

var startPage = template.Must(template.ParseFS(files, "templates/start.html"))

// addPages adds the pages that need a caller.
func (c *Console) addPages(mux *http.ServeMux) {
	mux.Handle("GET /{$}", c.signedIn(func(w http.ResponseWriter, r *request) {
		_ = startPage.Execute(w, r)
	}))
}
