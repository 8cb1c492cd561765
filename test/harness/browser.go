package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/test/sandbox"
)

// Browser is a headless Chromium with one tab and a profile of its own.
//
// The test fails if a page logs an error, throws, breaks its content security policy, opens a dialog, fails to load
// a resource or asks another origin for anything. ExpectError and AllowOrigin make exceptions.
//
// A selector is CSS or, if it starts with "//", XPath. A method that takes one waits until such an element is there.
type Browser struct {
	f *Fixture
	// Ctx is for chromedp's own functions.
	Ctx context.Context
	// BaseURL is what Open puts before a path.
	BaseURL string
	faults  *pageFaults
}

// NewBrowser starts a browser for the console of the fixture's server, which must have --http-listen.
// On a machine without Chromium it skips the test, except in CI.
func (f *Fixture) NewBrowser() *Browser {
	f.Helper()
	path, err := sandbox.FindChromium()
	sandbox.Require(f, err)
	// The browser must outlive the test's context, so that it can be closed in good order.
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1280, 800), chromedp.WSURLReadTimeout(2*WaitTimeout),
		// The tests' certificates are their own.
		chromedp.IgnoreCertErrors,
		// Chromium does not start as root with its sandbox.
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"),
	)...)
	ctx, closeTab := chromedp.NewContext(ctx)
	b := &Browser{f: f, Ctx: ctx, BaseURL: f.Server.HTTPURL, faults: &pageFaults{}}
	b.AllowOrigin(b.BaseURL)
	f.Cleanup(func() {
		// A request that the end of the browser cuts short is no fault.
		faults := b.TakeFaults()
		closeTab()
		stop()
		require.Empty(f, faults, "the browser has reported faults")
	})
	require.NoError(f, chromedp.Listen(ctx, b.faults.note))
	b.Resize(1280, 800)
	return b
}

// browserRun runs one action within WaitTimeout.
func browserRun[T any](b *Browser, what string, action chromedp.Action[T]) T {
	b.f.Helper()
	ctx, cancel := context.WithTimeout(b.Ctx, WaitTimeout)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	if err != nil {
		b.f.Fatalf("%s: %v\n%s", what, err, b.describePage())
	}
	return result
}

func (b *Browser) describePage() string {
	ctx, cancel := context.WithTimeout(b.Ctx, WaitTimeout/10)
	defer cancel()
	text, _ := chromedp.Run(ctx, chromedp.Evaluate[string](`location.href + " shows:\n" + document.body.innerText`))
	return fmt.Sprintf("%.4000s", text)
}

// Do runs actions of chromedp for which Browser has no method.
func (b *Browser) Do(actions ...chromedp.Action[chromedp.Void]) {
	b.f.Helper()
	browserRun(b, "run actions", chromedp.Steps(actions...))
}

// Evaluate returns the value of a JavaScript expression in the page, or of the promise that the expression gives.
func Evaluate[T any](b *Browser, expression string) T {
	b.f.Helper()
	return browserRun(b, "evaluate "+expression, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
}

// Open loads a path of the console or a whole URL, and returns the HTTP status after all redirects.
func (b *Browser) Open(target string) int {
	b.f.Helper()
	if strings.HasPrefix(target, "/") {
		target = b.BaseURL + target
	}
	return statusOf(browserRun(b, "open "+target, chromedp.NavigateResponse(target)))
}

// statusOf returns 0 for a page that no server has sent, such as about:blank.
func statusOf(response *network.Response) int {
	if response == nil {
		return 0
	}
	return int(response.Status)
}

// Follow clicks a link or a button that loads another page, and returns that page's HTTP status.
func (b *Browser) Follow(selector string) int {
	b.f.Helper()
	return statusOf(browserRun(b, "follow "+selector, func(ctx context.Context, _ *chromedp.Target) (*network.Response, error) {
		return chromedp.RunResponse(ctx, chromedp.Click(b.find(selector)))
	}))
}

// Click clicks an element with the mouse.
func (b *Browser) Click(selector string) {
	b.f.Helper()
	browserRun(b, "click "+selector, chromedp.Click(b.find(selector)))
}

// DoubleClick clicks an element twice. The page makes both clicks, so that the second cannot land on the page that the first loads.
func (b *Browser) DoubleClick(selector string) {
	b.f.Helper()
	Evaluate[bool](b, fmt.Sprintf(`(element => { element.click(); setTimeout(() => element.click()); return true; })(%s)`, b.find(selector)))
}

// Type replaces the text of a field, key by key.
func (b *Browser) Type(selector, text string) {
	b.f.Helper()
	field := b.find(selector)
	Evaluate[string](b, string(field)+`.value = ""`)
	browserRun(b, "type into "+selector, chromedp.SendKeys(field, text))
}

// Press sends keys to the element that has the focus. chromedp's package kb names those such as Tab.
func (b *Browser) Press(keys string) {
	b.f.Helper()
	b.Do(chromedp.KeyEvent(keys))
}

// Text returns the text that an element shows.
func (b *Browser) Text(selector string) string {
	b.f.Helper()
	return Evaluate[string](b, string(b.find(selector))+".innerText")
}

// Has reports whether the page has such an element now.
func (b *Browser) Has(selector string) bool {
	b.f.Helper()
	return Evaluate[bool](b, elementOf(selector)+" !== null")
}

// URL returns the page's address, without BaseURL.
func (b *Browser) URL() string {
	b.f.Helper()
	return strings.TrimPrefix(Evaluate[string](b, "location.href"), b.BaseURL)
}

// AwaitText waits until an element shows a text, whether by a live update or on another page.
func (b *Browser) AwaitText(selector, text string) {
	b.f.Helper()
	b.Await(fmt.Sprintf("%s?.innerText.includes(%q)", elementOf(selector), text))
}

// Await waits until a JavaScript expression is truthy in a page that has loaded.
func (b *Browser) Await(expression string) {
	b.f.Helper()
	check := chromedp.Evaluate[bool](`document.readyState === "complete" && Boolean(` + expression + ")")
	browserRun(b, "wait for "+expression, chromedp.Func(func(ctx context.Context, tab *chromedp.Target) error {
		for {
			// An evaluation fails if the page is replaced meanwhile.
			holds, err := check(ctx, tab)
			if holds {
				return nil
			}
			if _, timeout := chromedp.Sleep(browserPollInterval)(ctx, tab); timeout != nil {
				return errors.Join(timeout, err)
			}
		}
	}))
}

const browserPollInterval = 25 * time.Millisecond

// find waits for an element, and returns the expression that gives it.
func (b *Browser) find(selector string) chromedp.JSPath {
	b.f.Helper()
	b.Await(elementOf(selector))
	return chromedp.JSPath(elementOf(selector))
}

func elementOf(selector string) string {
	if strings.HasPrefix(selector, "//") {
		return fmt.Sprintf("document.evaluate(%q, document, null, XPathResult.FIRST_ORDERED_NODE_TYPE).singleNodeValue", selector)
	}
	return fmt.Sprintf("document.querySelector(%q)", selector)
}

// Control returns the selector of the link or button with a label.
func Control(label string) string {
	return fmt.Sprintf("//*[self::a or self::button or self::summary][normalize-space() = %q]", label)
}

// Resize sets the size of the viewport, in CSS pixels.
func (b *Browser) Resize(width, height int64) {
	b.f.Helper()
	b.Do(chromedp.EmulateViewport(width, height))
}

// PreferColorScheme takes "light" or "dark".
func (b *Browser) PreferColorScheme(scheme string) {
	b.f.Helper()
	_, err := chromedp.Call(b.Ctx, emulation.SetEmulatedMedia,
		emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
	require.NoError(b.f, err)
}

// Cookies returns the cookies that the browser would send to the console, those that a script cannot read included.
func (b *Browser) Cookies() []*network.Cookie {
	b.f.Helper()
	result, err := chromedp.Call(b.Ctx, network.GetCookies, network.GetCookiesParams{URLs: []string{b.BaseURL}})
	require.NoError(b.f, err)
	return result.Cookies
}

// Screenshot saves the whole page as name.png in the directory $KDUMGR_TEST_SCREENSHOTS. Without that variable it does nothing.
func (b *Browser) Screenshot(name string) {
	b.f.Helper()
	dir := os.Getenv("KDUMGR_TEST_SCREENSHOTS")
	if dir == "" {
		return
	}
	const losslessPNG = 100
	require.NoError(b.f, os.MkdirAll(dir, 0o755))
	image := browserRun(b, "take a screenshot", chromedp.FullScreenshot(losslessPNG))
	require.NoError(b.f, os.WriteFile(filepath.Join(dir, name+".png"), image, 0o600))
}

// SignIn signs in with a token, and ends on the first page.
func (b *Browser) SignIn(token string) {
	b.f.Helper()
	b.Open("/signin")
	b.Type("#token", token)
	b.Follow(Control("Sign in with the token"))
	require.Equal(b.f, "/", b.URL(), b.describePage())
}
