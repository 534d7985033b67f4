package server

import (
	_ "embed" // for openAPI
	"encoding/json"
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/incumbent-ha/incumbent/daemon/server/metrics"
)

// openAPI is made by a test from the routes, their types and docs/api.md.
//
//go:generate go test -run TestOpenAPIIsCurrent -update
//go:embed openapi.json
var openAPI []byte

func description(*http.Request) (any, error) { return json.RawMessage(openAPI), nil }

func (s *Server) metrics(r *http.Request) (any, error) {
	n, err := s.node()
	if err != nil {
		return nil, err
	}
	sample := &metrics.Sample{Counts: n.Counts()}
	if sample.Report, err = fetchReport(r.Context(), n, n.ID(), reportTimeout); err != nil {
		return nil, err
	}
	sample.Roster, sample.Manifests = n.Documents()
	registry := prometheus.NewRegistry()
	registry.MustRegister(sample, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
		// A compressor would hold more memory than the answer is worth.
		DisableCompression: true,
	}), nil
}
