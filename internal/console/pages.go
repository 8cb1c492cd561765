package console

import "net/http"

// addPages adds the pages that need a caller. An action is a GET that shows its plan, and a POST to the same path that confirms it.
func (c *Console) addPages(mux *http.ServeMux) {
	const (
		instance  = "/instances/{cluster}/{namespace}/{name}"
		fleet     = "/fleets/{name}"
		operation = "/operations/{id}"
	)
	mux.Handle("GET /", c.signedIn(c.showUnknownPage))
	for pattern, read := range map[string]func(*request) (page, error){
		"/{$}":                     overviewPage,
		"/clusters":                clustersPage,
		"/clusters/{cluster}":      clusterPage,
		"/instances":               instancesPage,
		instance:                   instanceTab(readStatus),
		instance + "/history":      instanceTab(readHistory),
		instance + "/values":       instanceTab(readValues),
		instance + "/logs":         instanceTab(readLogs),
		"/fleets":                  fleetsPage,
		fleet:                      fleetPage,
		fleet + "/sites/{cluster}": sitePage,
		"/operations":              operationsPage,
		operation:                  operationPage,
		"/events":                  eventsPage,
	} {
		mux.Handle("GET "+pattern, c.signedIn(c.show(read)))
	}
	for pattern, a := range map[string]action{
		instance + "/rollback":             {planRollback, rollBack},
		instance + "/scale":                {planScale, scale},
		instance + "/heal":                 {planHeal, heal},
		instance + "/test":                 {planTest, runTests},
		fleet + "/approve":                 {planApproval, approve},
		fleet + "/pause":                   {planPause, pause},
		fleet + "/resume":                  {planResume, resume},
		fleet + "/rollback":                {planFleetRollback, rollBackFleet},
		fleet + "/sites/{cluster}/hold":    holdAction(true),
		fleet + "/sites/{cluster}/release": holdAction(false),
		operation + "/cancel":              {planCancel, cancelOperation},
	} {
		mux.Handle("GET "+pattern, c.signedIn(c.askFirst(a)))
		mux.Handle("POST "+pattern, c.signedIn(c.carryOut(a)))
	}
}
