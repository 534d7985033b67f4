package testapp

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"time"
)

const redisTimeout = 2 * time.Second

// count answers with the next number from the Redis at $REDIS, which makes the
// workload an application with a database.
func count(w http.ResponseWriter, _ *http.Request) {
	n, err := increment(os.Getenv("REDIS"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprint(w, n)
}

func increment(address string) (n int, err error) {
	conn, err := net.DialTimeout("tcp", address, redisTimeout)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(redisTimeout))
	if _, err := fmt.Fprint(conn, "INCR count\r\n"); err != nil {
		return 0, err
	}
	_, err = fmt.Fscanf(conn, ":%d", &n)
	return n, err
}
