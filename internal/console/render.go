package console

import (
	"bytes"
	"cmp"
	"context"
	"html/template"
	"net/http"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
)

// How often the script asks for a page again.
const (
	refreshProgress = time.Second
	refreshRecords  = 3 * time.Second
	refreshCluster  = 5 * time.Second
)

// pageTimeout is below the script's own timeout, so that the stale notice can give the cause.
const pageTimeout = 12 * time.Second

// page is a template with its data.
type page struct {
	template string
	// status is 200 if it is not set.
	status int
	Title  string
	// Refresh is 0 for a page that must not change while it is read.
	Refresh time.Duration
	// Content is the data of the template "main".
	Content any
}

type link struct {
	Text, URL string
	// Current marks the tab that is open, or the action that is most likely wanted.
	Current bool
}

// frame is the data of the template "layout".
type frame struct {
	page
	Sections     []link
	Caller, CSRF string
	CanSignOut   bool
	Now          *timestamppb.Timestamp
}

// pageTemplates are parsed at their first use, because the command line is the same binary and must start quickly.
var pageTemplates = sync.OnceValue(func() map[string]*template.Template {
	shared := template.Must(template.New("").Funcs(templateFuncs).ParseFS(files, "templates/layout.html", "templates/parts.html"))
	all := map[string]*template.Template{}
	for name := range strings.FieldsSeq("overview clusters cluster instances instance fleets fleet site operations operation events confirm error") {
		all[name] = template.Must(template.Must(shared.Clone()).ParseFS(files, "templates/"+name+".html"))
	}
	return all
})

var templateFuncs = template.FuncMap{
	"badge": badgeOf, "drifted": func() badge { return driftedBadge }, "observedBadge": observedBadge, "eventBadge": eventBadge,
	"podBadge": podBadge, "testBadge": testBadge, "changeBadge": changeBadge, "siteCounts": siteCounts, "conditionCounts": conditionCounts,

	"instanceURL": instanceURL, "clusterURL": clusterURL, "fleetURL": fleetURL, "operationURL": operationURL,

	"word": wordOf, "count": count[int], "brief": brief, "operationTitle": operationTitle, "restarts": restartsOf,
	"age": ageOf, "elapsed": elapsed, "clock": formatTime(time.TimeOnly), "dateTime": formatTime(time.DateTime), "rfc3339": formatTime(time.RFC3339),
	"diffLines": diffLines, "driftLines": driftLines,
}

// withTimeout returns a copy of the request whose calls end after a time.
func (r *request) withTimeout(timeout time.Duration) (*request, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	limited := *r
	limited.Request = r.WithContext(ctx)
	return &limited, cancel
}

// show returns the handler of a page that only reads.
func (c *Console) show(read func(*request) (page, error)) func(http.ResponseWriter, *request) {
	return func(w http.ResponseWriter, r *request) {
		r, cancel := r.withTimeout(pageTimeout)
		defer cancel()
		var p page
		err := r.checkPath()
		if err == nil {
			p, err = read(r)
		}
		if err != nil {
			p = problemOf(err).page()
			// The page appears by itself once the server's fault is over.
			if p.status >= http.StatusTooManyRequests {
				p.Refresh = refreshCluster
			}
		}
		c.render(w, r, p)
	}
}

func (c *Console) render(w http.ResponseWriter, r *request, p page) {
	data := frame{page: p, Caller: r.Caller, CSRF: r.CSRF, CanSignOut: r.CanSignOut, Now: timestamppb.Now()}
	section, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	data.Sections = []link{{"Overview", "/", section == ""}}
	for _, text := range []string{"Clusters", "Instances", "Fleets", "Operations", "Events"} {
		name := strings.ToLower(text)
		data.Sections = append(data.Sections, link{text, "/" + name, section == name})
	}
	// Nothing is sent before the template has succeeded, so that a fault cannot look like a short page.
	var body bytes.Buffer
	if err := pageTemplates()[p.template].ExecuteTemplate(&body, "layout", data); err != nil {
		c.settings.Log.ErrorContext(r.Context(), "cannot render a page of the console", "template", p.template, "error", err)
		http.Error(w, "The page cannot be rendered. The server's log has the cause.", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(cmp.Or(p.status, http.StatusOK))
	_, _ = body.WriteTo(w)
}
