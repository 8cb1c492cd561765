package console

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// planTimeout is long because a fleet's plan asks every site.
const planTimeout = 5 * time.Minute

// revisionMismatch is the reason with which the API refuses a stale plan.
const revisionMismatch = "REVISION_MISMATCH"

// action is a change that a person confirms after reading its plan.
type action struct {
	// plan fills in what would happen, and changes nothing.
	plan func(*request, *plan) error
	// run makes the change, and returns the page on which to follow it.
	run func(*request, confirmed) (nextURL string, _ error)
}

// plan is the data of the page that asks first.
type plan struct {
	Title string
	Back  link
	// options has the fields that the plan was made with. The confirmation repeats them.
	options *form
	// revision is the instance's or the fleet's newest revision, as the plan has seen it.
	revision   int32
	Effects    []string
	Warnings   []string
	Changes    []*kdumgrv1.Change
	SiteGroups []siteGroup
	Problem    *problem
	// Button says what the confirmation does. It is empty if there is nothing to confirm.
	Button     string
	AsksWhy    bool
	Path, CSRF string
	Hidden     url.Values
}

// siteGroup is the sites to which the same will happen.
type siteGroup struct {
	Title      string
	IDs, Notes []string
	Changes    []*kdumgrv1.Change
}

// Options returns the fields with which a person can ask for another plan.
func (p *plan) Options() []field { return p.options.Fields }

func (p *plan) say(format string, args ...any) {
	p.Effects = append(p.Effects, fmt.Sprintf(format, args...))
}

func (p *plan) addSites(title string, ids []string) {
	if len(ids) > 0 {
		p.SiteGroups = append(p.SiteGroups, siteGroup{Title: title, IDs: ids})
	}
}

// confirmed is the form of a plan's page.
type confirmed struct {
	*form
	// requestID is made with the plan, so the API carries a plan out once however often the form is sent.
	requestID string
	revision  int32
	why       string
}

func (c *Console) askFirst(a action) func(http.ResponseWriter, *request) {
	return func(w http.ResponseWriter, r *request) {
		r, cancel := r.withTimeout(planTimeout)
		defer cancel()
		p := &plan{options: r.form(), Path: r.URL.EscapedPath(), CSRF: r.CSRF, Hidden: url.Values{}}
		p.Back.URL = path.Dir(p.Path)
		if p.Problem = problemOf(r.checkPath()); p.Problem == nil {
			p.Problem = problemOf(a.plan(r, p))
		}
		view := page{template: "confirm", Title: p.Title, Content: p}
		switch {
		case p.Problem == nil:
			maps.Copy(p.Hidden, p.options.setValues())
			p.Hidden.Set("request_id", "console-"+rand.Text())
			p.Hidden.Set("expected_revision", fmt.Sprint(p.revision))
		case p.Title == "":
			p.Problem.Back = &link{Text: "Go back", URL: p.Back.URL}
			view = p.Problem.page()
		default:
			view.status, p.Button = p.Problem.status, ""
		}
		c.render(w, r, view)
	}
}

func (c *Console) carryOut(a action) func(http.ResponseWriter, *request) {
	return func(w http.ResponseWriter, r *request) {
		r, cancel := r.withTimeout(planTimeout)
		defer cancel()
		f := r.form()
		given := confirmed{
			form: f, requestID: f.text("request_id", "", ""), why: f.text("description", "", ""),
			revision: f.number("expected_revision", f.text("expected_revision", "", "")),
		}
		if given.requestID == "" || !r.PostForm.Has("expected_revision") {
			f.refuse("The form does not come from a plan.")
		}
		var nextURL string
		err := cmp.Or(r.checkPath(), f.err)
		if err == nil {
			nextURL, err = a.run(r, given)
		}
		if err == nil {
			http.Redirect(w, r.Request, nextURL, http.StatusSeeOther)
			return
		}
		// The new plan is made with the same options.
		options := maps.Clone(r.PostForm)
		for _, name := range []string{csrfField, "request_id", "expected_revision", "description"} {
			options.Del(name)
		}
		refusal := problemOf(err)
		refusal.Back = &link{Text: "Make a new plan", URL: (&url.URL{Path: r.URL.Path, RawQuery: options.Encode()}).String()}
		if refusal.Reason == revisionMismatch || status.Code(err) == codes.Aborted && refusal.Reason == "" {
			refusal.Title = "The plan is out of date, so nothing was done"
		}
		c.render(w, r, refusal.page())
	}
}

// errStalePlan is for the calls that have no expected_revision of their own.
func errStalePlan(format string, args ...any) error {
	return status.Errorf(codes.Aborted, format, args...)
}

// operationResponse is the response to a call that starts an operation.
type operationResponse interface{ GetOperation() *kdumgrv1.Operation }

func followOperation[Resp operationResponse](resp Resp, err error) (string, error) {
	return operationURL(resp.GetOperation().GetId()), err
}

// planResponse is the response to a call with validate_only.
type planResponse interface {
	GetChanges() []*kdumgrv1.Change
	GetWarnings() []string
}

func (p *plan) addChanges(resp planResponse) {
	p.Changes, p.Warnings = resp.GetChanges(), append(p.Warnings, resp.GetWarnings()...)
	if len(p.Changes) == 0 {
		p.say("No object changes.")
	}
}

func revisionOption(revision int32, chart, version, description string) option {
	return option{fmt.Sprint(revision), fmt.Sprintf("%d: %s %s, %.60s", revision, chart, version, cmp.Or(description, "no description"))}
}
