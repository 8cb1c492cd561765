package console

import (
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

type siteView struct {
	Fleet       *kdumgrv1.Fleet
	Site        *kdumgrv1.Site
	InstanceURL string
	Actions     []link
	Events      []*kdumgrv1.ActivityEvent
}

// site returns the site that the path names.
func (r *request) site() (*kdumgrv1.Site, error) {
	id := r.PathValue("cluster")
	req := &kdumgrv1.ListSitesRequest{Name: r.PathValue("name"), PageSize: maxPageSize}
	for {
		resp, err := r.API.ListSites(r.Context(), req)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(resp.GetSites(), func(site *kdumgrv1.Site) bool { return site.GetClusterId() == id }); i >= 0 {
			return resp.GetSites()[i], nil
		}
		if req.PageToken = resp.GetNextPageToken(); req.GetPageToken() == "" {
			return nil, status.Errorf(codes.NotFound, "The fleet %s has no site %q.", req.GetName(), id)
		}
	}
}

func sitePage(r *request) (page, error) {
	fleet, err := r.fleet()
	if err != nil {
		return page{}, err
	}
	site, err := r.site()
	if err != nil {
		return page{}, err
	}
	id := site.GetClusterId()
	view := siteView{
		Fleet: fleet, Site: site, InstanceURL: instanceURL(&kdumgrv1.Instance{ClusterId: id, Namespace: site.GetNamespace(), Name: fleet.GetReleaseName()}),
	}
	if r.Rights.May(operator, fleet.GetClustersOfRevisions()...) {
		view.Actions = []link{{Text: "Hold", URL: siteURL(fleet.GetName(), id) + "/hold"}}
		if site.GetState() == siteHeld {
			view.Actions = []link{{Text: "Release", URL: siteURL(fleet.GetName(), id) + "/release"}}
		}
	}
	view.Events, err = r.latestEvents(&kdumgrv1.ListEventsRequest{ClusterId: id, Fleet: fleet.GetName()})
	return page{template: "site", Title: id + " in " + fleet.GetName(), Refresh: refreshRecords, Content: view}, err
}
