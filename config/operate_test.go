package config

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/message"
)

// ask sends a request to the admin address on a new connection. It returns the status and the body, or the error.
func (v *live) ask(path, token, trusted string) string {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(trusted))
	request, err := http.NewRequestWithContext(v.ctx, http.MethodGet, v.server.URL()+path, nil)
	v.must(err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := (&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(body), err)
}

func (v *live) awaitAnswer(want, path, token, trusted string) {
	v.Helper()
	for got := ""; !strings.Contains(got, want); time.Sleep(5 * time.Millisecond) {
		if v.ctx.Err() != nil {
			v.Fatalf("%s: got %s, want %s", path, got, want)
		}
		got = v.ask(path, token, trusted)
	}
}

func TestTheAdminCertificateAndTokenAreRenewed(t *testing.T) {
	const oldToken, newToken, admitted, refused = "old-0123456789abc", "new-0123456789abc", "404", "401"
	v := newLive(t)
	oldCert, oldKey := v.selfSigned("old")
	newCert, newKey := v.selfSigned("new")
	v.write("pair", oldCert+oldKey)
	v.write("token", oldToken)
	v.write("c.yaml", twoRoutes+"admin: 127.0.0.1:0\nadmin_token_file: token\nadmin_tls: {cert: pair}\n")
	v.run(true)
	v.awaitAnswer(admitted, "/x", oldToken, oldCert)
	v.write("pair", newCert+newKey)
	v.awaitAnswer(admitted, "/x", oldToken, newCert)
	v.write("token", "short")
	v.expectReport("16 to 512")
	v.awaitAnswer(admitted, "/x", oldToken, newCert)
	v.write("token", newToken+"\r\n")
	v.awaitAnswer(admitted, "/x", newToken, newCert)
	v.awaitAnswer(refused, "/x", oldToken, newCert)
}

func TestARouteThatStoresIsNotReadyOnceTheQuotaIsUsed(t *testing.T) {
	v := newLive(t)
	v.write("c.yaml", edited(twoRoutes, "max_in_flight: 5", "store: true")+"admin: 127.0.0.1:0\ndata_dir: data\nquota: 4MiB\n")
	v.run(false)
	v.awaitAnswer("200", "/readyz?route=main", "", "")
	v.must(v.Bridge.Pause("main", true))
	client := v.dial("cmq", nil)
	for range 4 {
		v.send(client, "in", strings.Repeat("x", 1<<20))
	}
	v.awaitAnswer("the disk takes no messages", "/readyz?route=main", "", "")
	v.awaitAnswer("503", "/readyz?route=main", "", "")
	v.awaitAnswer("200", "/readyz?route=side", "", "")
}

func TestADrainingServiceIsNotReady(t *testing.T) {
	v := newLive(t)
	v.write("c.yaml", edited(twoRoutes, "max_in_flight: 5", "delivery: at_most_once", "app:topic://out", "local:out")+"admin: 127.0.0.1:0\ndata_dir: data\ndrain_timeout: 30s\n")
	whole := v.ctx
	running, stop := context.WithCancel(whole)
	defer stop()
	v.ctx = running
	v.run(false)
	v.ctx = whole
	v.must(v.Bridge.Pause("main", true))
	v.send(v.dial("cmq", nil), "in", "it keeps the drain waiting")
	v.awaitAnswer(`crossmq_in_flight_messages{route="main"} 1`, "/metrics", "", "")
	stop()
	v.awaitAnswer("503 not ready: the bridge is stopping", "/readyz", "", "")
	v.awaitAnswer("200", "/healthz", "", "")
	v.must(v.Bridge.Pause("main", false))
}

func TestARunningServiceExportsSpans(t *testing.T) {
	exported := make(chan string, 100)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		exported <- string(body)
	}))
	t.Cleanup(collector.Close)
	v := newLive(t)
	t.Cleanup(func() { // the service has stopped, and sent what it had
		if len(exported) == 0 || !strings.Contains(<-exported, "process in") {
			t.Error("the collector has no span")
		}
	})
	text := twoRoutes + "tracing: " + collector.URL + "\ntracing_sample: 1\n"
	v.write("c.yaml", text)
	v.run(false)
	v.change(edited(text, ": 5", ": 6"), "restarted=[main]")
	client := v.dial("cmq", nil)
	consumer, err := client.NewConsumer(v.ctx, cmq.ConsumerOptions{Address: "topic://out"})
	v.must(err)
	v.send(client, "in", "x")
	got, err := consumer.Receive(v.ctx)
	if v.must(err); got.Properties.Get("traceparent").Type() != message.String {
		t.Errorf("no context in %v", got.Properties)
	}
	v.must(got.Ack())
}
