// Package browser gives Go tests a tab in a real Chromium, which is taken from
// the PATH. Its methods end the test on any error.
package browser

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

// patience is no speed target: it only ends a test that would hang.
const patience = 45 * time.Second

// Tab is one open page.
type Tab struct {
	t   testing.TB
	ctx context.Context
}

// Start opens a tab. An uncaught exception or a breach of the page's content policy fails the test.
// Over TLS it takes only a chain that has one of the trusted certificates' keys.
func Start(t testing.TB, trusted ...*x509.Certificate) *Tab {
	t.Helper()
	var keys []string
	for _, c := range trusted {
		sum := sha256.Sum256(c.RawSubjectPublicKeyInfo)
		keys = append(keys, base64.StdEncoding.EncodeToString(sum[:]))
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.DisableGPU, chromedp.WindowSize(1280, 800), chromedp.Flag("hide-scrollbars", true),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("ignore-certificate-errors-spki-list", strings.Join(keys, ",")),
		// Only names under .test resolve, and they lead back to this machine.
		chromedp.Flag("host-resolver-rules", "MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	)
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stopBrowser)
	ctx, closeTab := chromedp.NewContext(ctx)
	if err := chromedp.Do(ctx); err != nil {
		closeTab()
		t.Fatalf("start Chromium, which `make setup` installs: %v", err)
	}
	messages, heard := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(heard)
		for m, err := range messages {
			if err != nil {
				return
			}
			if m.IsException() || m.Source == "security" {
				t.Errorf("the page's console has: %v", m)
			}
		}
	}()
	t.Cleanup(func() {
		closeTab()
		<-heard
	})
	return &Tab{t, ctx}
}

func run[T any](tab *Tab, action chromedp.Action[T]) T {
	tab.t.Helper()
	ctx, cancel := context.WithTimeout(tab.ctx, patience)
	defer cancel()
	value, err := chromedp.Run(ctx, action)
	if err != nil {
		tab.t.Fatal(err)
	}
	return value
}

// Open loads a page.
func (tab *Tab) Open(url string) { tab.t.Helper(); run(tab, chromedp.Navigate(url)) }

// Click waits until the element is there and nothing covers it, and clicks it. That is one step, since a live page moves.
func (tab *Tab) Click(selector string) {
	tab.t.Helper()
	tab.Await(fmt.Sprintf(`(e => {
		e?.scrollIntoView({block: 'center'});
		const box = e?.getBoundingClientRect();
		return e?.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)) && (e.focus(), e.click(), true);
	})(document.querySelector(%q))`, selector))
}

// Press types keys, which package kb names, wherever the focus is.
func (tab *Tab) Press(keys string) { tab.t.Helper(); run(tab, chromedp.KeyEvent(keys)) }

// Eval returns the value of an expression as text. It waits for a promise.
func (tab *Tab) Eval(expression string) string {
	tab.t.Helper()
	return run(tab, chromedp.Evaluate[string]("Promise.resolve("+expression+").then(String)", chromedp.EvalAwaitPromise))
}

// Await waits until an expression is true.
func (tab *Tab) Await(expression string) {
	tab.t.Helper()
	for end := time.Now().Add(patience); tab.Eval("!!("+expression+")") != "true"; time.Sleep(50 * time.Millisecond) {
		if time.Now().After(end) {
			tab.t.Fatalf("waited %v for %s; the page says:\n%s", patience, expression, tab.Eval("document.body.innerText"))
		}
	}
}

// See waits until an element matches the selector and has the text.
func (tab *Tab) See(selector, text string) {
	tab.t.Helper()
	tab.Await(fmt.Sprintf("[...document.querySelectorAll(%q)].some(e => e.textContent.includes(%q))", selector, text))
}

// Expect fails the test unless an expression has a value now.
func (tab *Tab) Expect(expression, want string) {
	tab.t.Helper()
	if got := tab.Eval(expression); got != want {
		tab.t.Errorf("%s is %q, want %q", expression, got, want)
	}
}

// AwaitAnswers returns once the page has had a few more answers from its server.
func (tab *Tab) AwaitAnswers() {
	tab.t.Helper()
	tab.Eval("performance.clearResourceTimings()")
	tab.Await("performance.getEntriesByType('resource').length > 2")
}

// Show sets the screen's size, and the colour scheme: light or dark.
func (tab *Tab) Show(width, height int64, scheme string) {
	tab.t.Helper()
	run(tab, chromedp.EmulateViewport(width, height))
	if _, err := chromedp.Call(tab.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	}); err != nil {
		tab.t.Fatal(err)
	}
}

// Picture saves the whole page as NAME.png in the folder INCUMBENT_PICTURES, if that is set.
func (tab *Tab) Picture(name ...string) {
	tab.t.Helper()
	if dir := os.Getenv("INCUMBENT_PICTURES"); dir != "" {
		if err := os.WriteFile(filepath.Join(dir, strings.Join(name, "-")+".png"), run(tab, chromedp.FullScreenshot(100)), 0o644); err != nil {
			tab.t.Fatal(err)
		}
	}
}
