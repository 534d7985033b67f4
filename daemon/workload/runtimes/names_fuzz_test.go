package runtimes

import (
	"bytes"
	"slices"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
)

func FuzzHostsOwnNameFiles(f *testing.F) {
	f.Add([]byte("nameserver 127.0.0.53 # stub\r\nsearch a.example b.example\noptions edns0"), []byte("nameserver 192.0.2.1\n"))
	f.Add([]byte("127.0.0.1 localhost"), []byte{})
	f.Fuzz(func(t *testing.T, host, upstream []byte) {
		shared := api.Service{Network: api.NetworkHost, ExtraHosts: []string{"db:192.0.2.7"}}
		own := resolvConf(shared, host, upstream)
		for _, keyword := range []string{"nameserver", "search", "options"} {
			if !slices.Equal(resolverValues(own, keyword), resolverValues(host, keyword)) {
				t.Fatalf("on the host's network, %q became %q", host, own)
			}
		}
		bridged := resolvConf(api.Service{Network: api.NetworkBridge}, host, upstream)
		if slices.ContainsFunc(resolverValues(bridged, "nameserver"), isLoopback) {
			t.Fatalf("a bridged container cannot reach a server of %q", bridged)
		}
		if hosts := hostsFile(api.Project{}, shared, nil, host); !bytes.HasPrefix(hosts, []byte("192.0.2.7\tdb\n")) || !bytes.HasSuffix(hosts, host) {
			t.Fatalf("%q became %q", host, hosts)
		}
	})
}
