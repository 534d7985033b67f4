package loopback

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestOnlyTheTokenAtALoopbackNameReachesTheAPI(t *testing.T) {
	h := guard("secret", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) }))
	for _, c := range []struct {
		method, url, authorization string
		want                       int
	}{
		{"GET", "http://127.0.0.1:1/", "", 418},
		{"GET", "http://LOCALHOST:1/page/main.js", "", 418},
		{"POST", "http://[::1]:1/v1/backup", "Bearer secret", 418},
		{"GET", "http://127.0.0.1:1/v1/overview", "", 401},
		{"GET", "http://127.0.0.1:1/metrics", "Bearer secre", 401},
		{"POST", "http://127.0.0.1:1/page/main.js", "", 401},
		{"GET", "http://127.0.0.1:1/page/../v1/nodes", "", 307},
		{"GET", "http://rebound.test:1/", "", 403},
		{"GET", "http://localhost.rebound.test:1/v1/nodes", "Bearer secret", 403},
	} {
		r, w := httptest.NewRequest(c.method, c.url, nil), httptest.NewRecorder()
		r.Header.Set("Authorization", c.authorization)
		if h.ServeHTTP(w, r); w.Code != c.want {
			t.Errorf("%+v: %d", c, w.Code)
		}
	}
}
