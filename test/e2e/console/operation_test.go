package console

import (
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestOperationShowsItsProgressAndDiagnosisAndCanBeCancelled(t *testing.T) {
	f := withConsole(NewFixture(t))
	s := addSite(f, "edge")
	failing := s.Named("failing").Install(f.ChartOf(Deployment), Set("tag=missing"), StuckAfter(time.Second), Async).GetOperation()
	waiting := s.Install(f.ChartOf(LoadBalancer), Async, Timeout(time.Hour)).GetOperation()
	b := f.NewBrowser()

	b.Open("/operations/" + waiting.GetId())
	awaitUpdate(b, "#awaited", "Service/gate")
	b.Follow(Control("Cancel"))
	requireText(f, b, "#effects", "is uninstalled")
	require.False(t, s.Operation(waiting.GetId()).GetCancelRequested())
	b.Follow(Control("Cancel the operation"))
	// Only the page's own timer brings this.
	b.AwaitText(".heading", "cancelled")
	require.False(t, b.Has(Control("Cancel")))
	require.Nil(t, s.Get("Service", "gate"))

	b.Open("/operations/" + failing.GetId())
	awaitUpdate(b, ".heading", "failed")
	requireText(f, b, "#diagnosis", "Deployment/main", "ImagePullBackOff: ")
	require.NotEmpty(t, textsOf(b, "#progress time"))
}

func TestStackOperationShowsEachAppAndLeadsToItsDiagnosis(t *testing.T) {
	f := withConsole(NewFixture(t))
	id := applyFailingStack(addSite(f, "edge"))
	b := f.NewBrowser()

	b.Open("/operations/" + id)
	requireText(f, b, ".heading", "Apply stack", "failed")
	require.NotRegexp(t, "Instance|Undo", b.Text(".facts"))
	requireText(f, b, `#apps [data-key="db"] .good`, "installed")
	requireText(f, b, `#apps [data-key="udr"] .bad`, "failed")
	requireText(f, b, `#apps [data-key="udm"]`, "skipped")
	b.Follow(`#apps [data-key="udr"] a`)
	requireText(f, b, ".problem", "Service")
	b.Follow(`.facts [href="/operations/` + id + `"]`)
	require.True(t, b.Has("#apps"))
}

func TestThemeFollowsTheSystemUntilOneIsChosen(t *testing.T) {
	f := withConsole(NewFixture(t))
	b := f.NewBrowser()
	background := func() string { return Evaluate[string](b, "getComputedStyle(document.body).backgroundColor") }
	b.Open("/")
	b.PreferColorScheme("light")
	light := background()
	b.PreferColorScheme("dark")
	dark := background()
	require.NotEqual(t, light, dark)

	b.Click(Control("Theme: auto"))
	require.Equal(t, light, background())
	b.Follow(Control("Clusters"))
	require.Equal(t, light, background(), "the choice holds on other pages")
	b.PreferColorScheme("light")
	b.Click(Control("Theme: light"))
	require.Equal(t, dark, background())
	b.Click(Control("Theme: dark"))
	require.Equal(t, light, background())
}

func TestPageSaysThatItIsStaleAndRecoversWithoutLosingTheUsersPlace(t *testing.T) {
	f := withConsole(NewFixture(t))
	s := addSite(f, "edge")
	s.Install(f.Pack(Files{"templates/NOTES.txt": "notes", "templates/objects.yaml": ManyConfigMaps}), Set("count=40,value=one"))
	server, err := url.Parse(f.Server.HTTPURL)
	require.NoError(t, err)
	var cut, failing atomic.Bool
	proxy := httputil.NewSingleHostReverseProxy(server)
	b := f.NewBrowser()
	b.BaseURL = f.StartHTTPServer(nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case cut.Load():
			panic(http.ErrAbortHandler)
		case failing.Load():
			http.Error(w, "no backend", http.StatusBadGateway)
		default:
			proxy.ServeHTTP(w, r)
		}
	}))
	b.AllowOrigin(b.BaseURL)
	b.ExpectError("net::ERR_")
	b.ExpectError("502")

	b.Open(s.page())
	b.Click("#notes summary")
	const topOfNotes = `Math.round(document.getElementById("notes").getBoundingClientRect().top)`
	top := Evaluate[int](b, topOfNotes)
	require.Positive(t, Evaluate[float64](b, "scrollY"))
	cut.Store(true)
	awaitUpdate(b, "#stale:not([hidden])", "The server does not answer")
	requireText(f, b, "#stale", "This page is stale")
	failing.Store(true)
	cut.Store(false)
	awaitUpdate(b, "#stale:not([hidden])", "status 502")
	requireText(f, b, "#objects", "config-39")

	s.Patch("ConfigMap", "config-0", "data: {value: edited}")
	failing.Store(false)
	awaitUpdate(b, "#drift", "edited")
	require.True(t, b.Has("#stale[hidden]"))
	require.True(t, b.Has("#notes[open] summary:focus"))
	require.InDelta(t, top, Evaluate[int](b, topOfNotes), 1)

	b.Open("/clusters")
	b.Type("[name=q]", "half a wo")
	addSite(f, "added")
	awaitUpdate(b, "#list", "added")
	require.Equal(t, "half a wo", Evaluate[string](b, "document.activeElement.value"))
	Evaluate[bool](b, `!document.querySelector("[href='/clusters/edge']").focus()`)
	addSite(f, "before")
	awaitUpdate(b, "#list", "before")
	require.Equal(t, "edge", Evaluate[string](b, "document.activeElement.innerText"))

	// An update holds a lock. Without one, the page would ask at once if it were visible.
	fetches := Evaluate[int](b, `(async () => {
		Object.defineProperty(document, "hidden", {value: true});
		const pause = () => new Promise(done => setTimeout(done, 100));
		while ((await navigator.locks.query()).held.length) await pause();
		await pause();
		let fetches = 0;
		window.fetch = () => { fetches++; return new Promise(() => {}); };
		dispatchEvent(new Event("online"));
		await navigator.locks.query().then(pause);
		return fetches;
	})()`)
	require.Zero(t, fetches, "a hidden tab asks for nothing")
}
