package gce

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
)

const (
	// metadata is the credentials that stand for the VM's own service account.
	metadata      = "metadata"
	metadataToken = "http://169.254.169.254/computeMetadata/v1/instance/service-accounts/default/token"

	computeScope = "https://www.googleapis.com/auth/compute"
	// cloudScope also covers IAM and Monitoring, which only the checks call.
	cloudScope = "https://www.googleapis.com/auth/cloud-platform"
)

// login contacts nobody. The scope is that of a key's tokens: a VM's are set on the VM.
func login(credentials, scope string) (oauth2.TokenSource, error) {
	switch credentials {
	case "":
		return nil, errors.New("this node has no login for Compute Engine; set `gce.credentials` in its config")
	case metadata:
		return oauth2.ReuseTokenSource(nil, vmAccount(metadataToken)), nil
	}
	key, err := os.ReadFile(credentials)
	if err != nil {
		return nil, fmt.Errorf("read `gce.credentials`: %w", err)
	}
	account, err := google.JWTConfigFromJSON(bytes.TrimPrefix(key, []byte("\xef\xbb\xbf")), scope)
	if err == nil {
		err = checkKey(account.PrivateKey)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not a service account's JSON key: %w", credentials, err)
	}
	return account.TokenSource(context.WithValue(context.Background(), oauth2.HTTPClient, &http.Client{Timeout: callTimeout})), nil
}

// checkKey finds a damaged key, whose error at a call would look like the network's.
func checkKey(key []byte) error {
	if block, _ := pem.Decode(key); block != nil {
		key = block.Bytes
	}
	if _, err := x509.ParsePKCS8PrivateKey(key); err == nil {
		return nil
	}
	if _, err := x509.ParsePKCS1PrivateKey(key); err != nil {
		return errors.New("its private_key is damaged")
	}
	return nil
}

// vmAccount gets tokens from a URL of the metadata server. The library's source
// looks for that server only once in a process's life, so one that was asked
// before the network was up would never sign in.
type vmAccount string

// direct uses no proxy.
var direct = &http.Client{Timeout: callTimeout, Transport: &http.Transport{}}

func (url vmAccount) Token() (*oauth2.Token, error) {
	request, err := http.NewRequest(http.MethodGet, string(url), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Metadata-Flavor", "Google")
	response, err := direct.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, &Error{Status: response.StatusCode, Reason: "login", Message: "the metadata server gives no token; see that the VM has a service account"}
	}
	var token oauth2.Token
	if err := json.NewDecoder(io.LimitReader(response.Body, maxAnswer)).Decode(&token); err != nil {
		return nil, fmt.Errorf("read the metadata server's token: %w", err)
	}
	token.Expiry = time.Now().Add(time.Duration(token.ExpiresIn) * time.Second)
	return &token, nil
}
