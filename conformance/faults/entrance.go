package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
)

// entrance is where one of the checker's clients connects, and how it gets in.
type entrance struct {
	addr  string
	token tokenFile   // if empty, it gives none
	tls   *tls.Config // if nil, it uses none
}

// entrance has TLS if the scenario does. Each handshake then reads the client's identity from that file.
func (t *trial) entrance(addr, identity string) (entrance, error) {
	if !t.tls {
		return entrance{addr: addr}, nil
	}
	ca, err := os.ReadFile(t.rig.CA)
	authorities := x509.NewCertPool()
	authorities.AppendCertsFromPEM(ca)
	return entrance{addr: addr, tls: &tls.Config{
		ServerName: "localhost", RootCAs: authorities,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			both, err := os.ReadFile(identity) // once, since it may be replaced
			if err != nil {
				return nil, err
			}
			pair, err := tls.X509KeyPair(both, both)
			return &pair, err
		},
	}}, err
}

// connection is closed when ctx ends.
func (e entrance) connection(ctx context.Context) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", e.addr)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	if e.tls == nil {
		return conn, nil
	}
	shaking, cancel := context.WithTimeout(ctx, clientTimeout)
	defer cancel()
	secured := tls.Client(conn, e.tls)
	return secured, secured.HandshakeContext(shaking)
}

// tokenFile names the file from which a client takes its token at each login.
type tokenFile string

func (f tokenFile) login() (user, password string) {
	if f == "" {
		return "", ""
	}
	token, _ := os.ReadFile(string(f)) // without it the login fails
	return "checker", string(token)
}
