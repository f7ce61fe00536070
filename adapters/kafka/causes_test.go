package kafka

import (
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/crossmq/crossmq/bridge"
)

func TestBatchInDoubtNamesItsCauseOnceThatHasLasted(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	named := make(chan struct{})
	r.fake.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		select {
		case <-named:
			return nil, nil, false
		default:
			r.fake.KeepControl()
			return refusing(request, kerr.RequestTimedOut), nil, true
		}
	})
	began := time.Now()
	s, err := r.endpoint().OpenSink(r.ctx, bridge.Publication{Retrying: func(cause error) {
		if !errors.Is(cause, kerr.RequestTimedOut) || time.Since(began) < passingTime {
			t.Errorf("got %v after %v", cause, time.Since(began))
		}
		close(named)
	}})
	must(t, err)
	r.send(s, "t", bodies("a")...)
	same(t, values(r.stored("t")), []string{"a"})
	must(t, s.Close(r.ctx))
}

func TestTransactionCoordinatorIsNamedOnceItsFailureHasLasted(t *testing.T) {
	away := kerr.CoordinatorLoadInProgress
	for what, refusal := range map[string]kmsg.Response{
		"starting": &kmsg.InitProducerIDResponse{ErrorCode: away.Code},
		"ending":   &kmsg.EndTxnResponse{ErrorCode: away.Code},
	} {
		t.Run(what, func(t *testing.T) {
			r := newRig(t, kfake.SeedTopics(1, "t"))
			var named atomic.Bool
			r.fake.ControlKey(refusal.Key(), func(request kmsg.Request) (kmsg.Response, error, bool) {
				r.fake.KeepControl()
				refusal.SetVersion(request.GetVersion())
				return refusal, nil, !named.Load()
			})
			began := time.Now()
			s, err := r.endpoint().OpenSink(r.ctx, bridge.Publication{ID: "s", ExactlyOnce: true, Retrying: func(cause error) {
				if !errors.Is(cause, away) || !strings.Contains(cause.Error(), what+" a transaction") || time.Since(began) < passingTime {
					t.Errorf("got %v after %v", cause, time.Since(began))
				}
				named.Store(true)
			}})
			must(t, err)
			onceSink{r, s.(*committer)}.sends(marked("a1"), "A")
			r.holds("a1")
			must(t, s.Close(r.ctx))
		})
	}
}

func TestRefusedCertificateIsNotTakenForAnotherKindOfServer(t *testing.T) {
	r := newRig(t)
	certified := httptest.NewTLSServer(nil)
	certified.Close()
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: certified.TLS.Certificates, ClientAuth: tls.RequireAnyClientCert})
	must(t, err)
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.(*tls.Conn).HandshakeContext(r.ctx)
			_, _ = io.Copy(io.Discard, conn.(*tls.Conn).NetConn())
			conn.Close()
		}
	}()
	r.peer.Hosts, r.peer.TLS = []string{listener.Addr().String()}, certified.Client().Transport.(*http.Transport).TLSClientConfig
	_, err = r.endpoint().OpenSink(r.ctx, bridge.Publication{})
	if err == nil || !strings.Contains(err.Error(), "TLS client certificate") || strings.Contains(err.Error(), "Kafka listener") {
		t.Errorf("got %v", err)
	}
}
