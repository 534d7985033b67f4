package testapp

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
)

// serveLedger keeps lines in a file. POST /ledger answers once its line is durable, and GET has them all.
func serveLedger(mux *http.ServeMux, path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	mux.HandleFunc("POST /ledger", func(w http.ResponseWriter, r *http.Request) {
		line, err := io.ReadAll(r.Body)
		if err == nil {
			// The first newline ends a line that a power cut has left short.
			_, err = file.Write(bytes.Join([][]byte{nil, line, nil}, []byte("\n")))
		}
		if err = errors.Join(err, file.Sync()); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
	mux.HandleFunc("GET /ledger", func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, path) })
	return syncPath(filepath.Dir(path))
}
