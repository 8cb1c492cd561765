package harness

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
)

// pageFaults collects what a browser reports of its pages' misbehaviour.
type pageFaults struct {
	mu                sync.Mutex
	origins, expected []string
	// documents are the requests for pages themselves. A test gets their statuses from Open and Follow.
	documents []network.RequestID
	seen      []string
}

// AllowOrigin lets pages use another origin, such as an OIDC issuer's or another replica's.
func (b *Browser) AllowOrigin(origin string) {
	b.faults.mu.Lock()
	defer b.faults.mu.Unlock()
	b.faults.origins = append(b.faults.origins, origin)
}

// ExpectError accepts the faults that contain a text, such as "net::ERR_" in a test that cuts the connection.
func (b *Browser) ExpectError(text string) {
	b.faults.mu.Lock()
	defer b.faults.mu.Unlock()
	b.faults.expected = append(b.faults.expected, text)
}

// TakeFaults returns the unexpected faults since the last call. They then no longer fail the test.
func (b *Browser) TakeFaults() []string {
	p := b.faults
	p.mu.Lock()
	defer p.mu.Unlock()
	faults := slices.DeleteFunc(p.seen, func(fault string) bool {
		return slices.ContainsFunc(p.expected, func(text string) bool { return strings.Contains(fault, text) })
	})
	p.seen = nil
	return faults
}

func (p *pageFaults) note(event any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch event := event.(type) {
	case *network.EventRequestWillBeSent:
		if event.Type == network.ResourceTypeDocument {
			p.documents = append(p.documents, event.RequestID)
		}
		if !p.allows(event.Request.URL) {
			p.add("a request to another origin: %s", event.Request.URL)
		}
	case *log.EventEntryAdded:
		// Violations of the content security policy come this way too.
		entry := event.Entry
		isStatusOfPage := entry.Source == log.EntrySourceNetwork && slices.Contains(p.documents, entry.NetworkRequestID)
		if entry.Level == log.EntryLevelError && !isStatusOfPage {
			p.add("%s: %s (%s)", entry.Source, entry.Text, entry.URL)
		}
	case *runtime.EventConsoleAPICalled:
		if event.Type == runtime.ConsoleAPICalledTypeError {
			var words []string
			for _, arg := range event.Args {
				words = append(words, string(arg.Value)+arg.Description)
			}
			p.add("console.error: %s", strings.Join(words, " "))
		}
	case *runtime.EventExceptionThrown:
		text := event.ExceptionDetails.Text
		if thrown := event.ExceptionDetails.Exception; thrown != nil {
			text += " " + thrown.Description
		}
		p.add("exception: %s", text)
	case *page.EventJavascriptDialogOpening:
		p.add("a dialog: %s", event.Message)
	}
}

func (p *pageFaults) add(format string, args ...any) {
	p.seen = append(p.seen, fmt.Sprintf(format, args...))
}

func (p *pageFaults) allows(url string) bool {
	// These reach no server. Chromium draws some of its own controls from data URLs.
	return strings.HasPrefix(url, "data:") || url == "about:blank" ||
		slices.ContainsFunc(p.origins, func(origin string) bool { return strings.HasPrefix(url, origin+"/") })
}
