package server

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

func TestAForwardedSocketRefusesOtherSites(t *testing.T) {
	for _, c := range []struct {
		host, header, value string
		allowed             bool
	}{
		{"incumbent", "", "", true},
		{"127.0.0.1:8000", "Sec-Fetch-Site", "same-origin", true},
		{"[::1]:8000", "Origin", "http://[::1]:8000", true},
		{"localhost:8000", "Sec-Fetch-Site", "cross-site", false},
		{"localhost:8000", "Sec-Fetch-Site", "same-site", false},
		{"localhost:8000", "Origin", "http://other.test", false},
		{"rebound.test:8000", "Origin", "http://rebound.test:8000", false},
		{"127.0.0.1.rebound.test", "", "", false},
	} {
		f, w := newFake(1), httptest.NewRecorder()
		r := httptest.NewRequest(http.MethodPost, "http://"+c.host+"/v1/policies/web/stop", nil)
		r.Header.Set(c.header, c.value)
		newServer(f).handler(trust).ServeHTTP(w, r)
		if stopped := f.take() != ""; stopped != c.allowed || (w.Code == http.StatusOK) != c.allowed {
			t.Errorf("%+v: %d %s", c, w.Code, w.Body)
		}
	}
}

func TestOnlyThePagesOwnFilesNeedNoToken(t *testing.T) {
	s := newServer(newFake(1))
	for path, want := range map[string]int{
		"/": 200, "/page/main.js": 200, "/page/page.go": 404, "/page/..%2fopenapi.json": 400, "/page/testdata/healthy.json": 401, "/v1/": 401,
	} {
		w := ask(s.handler(s.authorize), "GET "+path, "", "")
		if w.Code != want || want == 200 && !strings.Contains(w.Header().Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%s: %d with %v, want %d", path, w.Code, w.Header(), want)
		}
	}
}

func TestEachTokenHasItsOwnRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(newFake(1))
		h := s.handler(s.authorize)
		passed := func(token string) (n int) {
			for range 2 * callsInABurst {
				switch w := ask(h, "GET /v1/version", token, ""); w.Code {
				case http.StatusOK:
					n++
				case http.StatusTooManyRequests, http.StatusUnauthorized:
				default:
					t.Fatalf("%d %s", w.Code, w.Body)
				}
			}
			return n
		}
		if a, b, c := passed("wrong"), passed("reader"), passed("root"); a != 0 || b != callsInABurst || c != callsInABurst {
			t.Errorf("at once, %d, %d and %d calls passed", a, b, c)
		}
		time.Sleep(time.Second)
		if n := passed("reader"); n != callsPerSecond {
			t.Errorf("a second later, %d calls passed", n)
		}
	})
}

func TestTheOverviewSaysWhoMayChangeThings(t *testing.T) {
	for want, c := range map[api.Code]struct {
		f     *fake
		token string
	}{"": {newFake(1), "root"}, api.CodeForbidden: {newFake(1), "reader"}, api.CodeControllerUnreachable: {newFake(2), "reader"}} {
		s, says := newServer(c.f), `"readOnly":{"code":"`+string(want)
		if want == "" {
			says = `"readOnly":null`
		}
		if w := ask(s.handler(s.authorize), "GET /v1/overview", c.token, ""); !strings.Contains(w.Body.String(), says) {
			t.Errorf("got %s, want %s", w.Body, says)
		}
	}
}

func TestTheOverviewMovesOnWhileAHostDies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(1)
		f.reports[2] = &cluster.Report{Version: "last words"}
		s := newServer(f)
		s.feed.snapshot(t.Context(), f)
		synctest.Wait()
		delete(f.reports, 2)
		for died := time.Now(); time.Since(died) < 3*reportTimeout; {
			time.Sleep(askEvery)
			began := time.Now()
			snap := s.feed.snapshot(t.Context(), f)
			gone := time.Since(died) > reportTimeout+2*askEvery
			if time.Since(began) > lateAfter || snap.Ages[2] != time.Since(died) || snap.Ages[3] > lateAfter ||
				gone && (snap.Reports[2] != nil || snap.Remembered[2].Version != "last words") {
				t.Fatalf("%v after the death, in %v: %+v", time.Since(died), time.Since(began), snap)
			}
		}
		time.Sleep(reportTimeout) // for the last call to end
	})
}
