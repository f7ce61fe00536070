package netx

import (
	"crypto/tls"
	"errors"
)

// ServerTLS holds the settings of a listener's secured connections.
type ServerTLS struct {
	Cert              string   `yaml:"cert" path:"" help:"Required. PEM file of the listener's certificate."`
	Key               string   `yaml:"key" path:"" help:"PEM file of that certificate's private key. Default: the cert file."`
	CA                string   `yaml:"ca" path:"" help:"PEM file of the authorities that sign clients' certificates. A certificate's common name is the client's user name."`
	ClientCertificate string   `yaml:"client_certificate" enum:"required,optional" help:"With ca, whether a client may log in by other means instead. Default: required."`
	PeerName          string   `yaml:"peer_name" help:"What a client's subject must hold, like SSLPEER: CN=app*,O=Example. A * matches any text."`
	MinVersion        string   `yaml:"min_version" enum:"1.2,1.3" help:"The oldest TLS version to accept. Default: 1.2."`
	CipherSuites      []string `yaml:"cipher_suites" help:"The only cipher suites to accept, by IANA name. Default: Go's secure set."`
}

// Server reads the files and returns the configuration for accepting connections.
func (t ServerTLS) Server() (*tls.Config, error) {
	optional := t.ClientCertificate == "optional"
	switch {
	case t.Cert == "":
		return nil, errors.New("a listener needs cert")
	case t.CA == "" && (t.PeerName != "" || t.ClientCertificate != ""):
		return nil, errors.New("peer_name and client_certificate need ca")
	case optional && t.PeerName != "":
		return nil, errors.New("peer_name needs client_certificate: required")
	}
	config, err := TLS{CA: t.CA, Cert: t.Cert, Key: t.Key, PeerName: t.PeerName, MinVersion: t.MinVersion, CipherSuites: t.CipherSuites}.Client()
	if err != nil {
		return nil, err
	}
	config.ClientCAs, config.RootCAs = config.RootCAs, nil
	if optional {
		config.ClientAuth = tls.VerifyClientCertIfGiven
	} else if t.CA != "" {
		config.ClientAuth = tls.RequireAndVerifyClientCert
	}
	verifyPeer := config.VerifyConnection
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if len(state.PeerCertificates) > 0 {
			return verifyPeer(state)
		}
		return checkSuite(config, state)
	}
	return config, nil
}
