package admin

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/crossmq/crossmq/inspect"
	"github.com/crossmq/crossmq/internal/netx"
)

// Remote is a bridge that runs in another process: what its configuration says of it, and what the user adds.
type Remote struct {
	Options
	DataDir string
	// URL is HOST:PORT or a URL. If it is set, commands go there and nowhere else.
	URL string
	// GivenToken is a token file that the user names, and ClientTLS how to secure the connection.
	GivenToken string
	ClientTLS  netx.TLS
}

var errUnreachable = errors.New("no bridge answers")

// Do has the bridge carry out a command: through its control socket if that answers, or else at its admin address.
func (r Remote) Do(ctx context.Context, c Command, out io.Writer, log *slog.Logger) error {
	var socketErr error
	if r.URL == "" && r.DataDir != "" {
		socketErr = socketLine(r.DataDir).ask(ctx, c, out, log)
		if !errors.Is(socketErr, errUnreachable) || r.Address == "" {
			return socketErr
		}
	}
	l, err := r.line()
	if err == nil {
		if err = l.ask(ctx, c, out, log); !errors.Is(err, errUnreachable) {
			return err
		}
	}
	return errors.Join(socketErr, err)
}

// Console returns the console's URL and its token.
func (r Remote) Console() (address, token string, err error) {
	l, err := r.line()
	return l.url + "/", l.token, err
}

// line is a way to a bridge's commands.
type line struct {
	name, url, token string
	transport        *http.Transport
}

func (r Remote) line() (l line, err error) {
	address, secure, own, err := r.target()
	if err != nil {
		return l, err
	}
	l.url = baseURL(address, secure)
	l.name, l.transport = l.url, &http.Transport{DialContext: (&net.Dialer{Timeout: patience}).DialContext, TLSHandshakeTimeout: patience}
	if secure {
		if l.transport.TLSClientConfig, err = r.clientTLS(own); err != nil {
			return l, err
		}
	}
	l.token, _, err = firstToken(r.tokenPlaces(address, own), tokenPlace.read)
	if err != nil && r.GivenToken == "" && os.Getenv(TokenVariable) != "" { // the configuration's file is not for this user
		l.token, _, err = firstToken(nil, tokenPlace.read)
	}
	if errors.Is(err, errNoToken) {
		err = fmt.Errorf("%w\na bridge makes it at its first start: run this as that bridge's user, or give --token-file or %s", err, TokenVariable)
	}
	return l, err
}

// target returns where to connect, and whether that is the bridge of the configuration.
func (r Remote) target() (address Address, secure, own bool, err error) {
	if r.URL == "" {
		if r.Address == "" {
			err = errors.New("the configuration has no admin address")
		}
		return r.Address.dialable(), r.secure(), true, err
	}
	scheme, hostPort, hasScheme := strings.Cut(strings.TrimSuffix(r.URL, "/"), "://")
	if !hasScheme {
		scheme, hostPort = "", scheme
	}
	if hasScheme && (&url.URL{Host: hostPort}).Port() == "" {
		hostPort += map[string]string{"http": ":80", "https": ":443"}[scheme]
	}
	if !slices.Contains([]string{"", "http", "https"}, scheme) || strings.Contains(hostPort, "@") || address.UnmarshalText([]byte(hostPort)) != nil {
		return "", false, false, errors.New("--admin: expected HOST:PORT, or an http or https URL with no user or path")
	}
	address = address.dialable()
	_, port := address.split()
	_, ownPort := r.Address.split()
	own = address == r.Address || address.loopback() && port == cmp.Or(ownPort, port)
	return address, scheme == "https" || !hasScheme && (own && r.secure() || r.ClientTLS.CA != ""), own, nil
}

// tokenPlaces never offers this machine's tokens to another.
func (r Remote) tokenPlaces(address Address, own bool) (places []tokenPlace) {
	_, port := address.split()
	if r.GivenToken != "" || own && r.TokenFile != "" {
		return tokenPlaces(cmp.Or(r.GivenToken, r.TokenFile), "", port)
	}
	if own && r.DataDir != "" {
		return tokenPlaces("", r.DataDir, port)
	}
	if own || address.loopback() {
		places = tokenPlaces("", "", port)
		places = append(places, tokenPlace{path: filepath.Join(serviceState, filepath.Base(places[0].path))})
	}
	return places
}

// clientTLS trusts the very certificate that the configuration names, under whatever name it has.
func (r Remote) clientTLS(own bool) (*tls.Config, error) {
	config, err := r.ClientTLS.Client()
	if err != nil || !own || r.ClientTLS.CA != "" || r.TLS.Cert == "" {
		return config, err
	}
	return config, netx.Pin(config, r.TLS.Cert)
}

func (l line) ask(ctx context.Context, c Command, out io.Writer, log *slog.Logger) error {
	body, err := json.Marshal(c)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, l.url+commandPath, bytes.NewReader(body))
	if err != nil {
		return err
	}
	if request.Close = true; l.token != "" {
		request.Header.Set("Authorization", "Bearer "+l.token)
	}
	if !strings.HasPrefix(c.Name, "queue ") { // those take as long as their queue is
		l.transport.ResponseHeaderTimeout = patience
	}
	response, err := l.transport.RoundTrip(request) // it follows no redirect, so the token goes nowhere else
	if err != nil {
		return fmt.Errorf("%w at %s: %w", errUnreachable, l.name, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, maxCommand))
		if _, ours := response.Trailer[errorTrailer]; !ours {
			return fmt.Errorf("%s: %s: %.300s", l.name, inspect.Harmless(response.Status), inspect.Harmless(strings.TrimSpace(string(text))))
		}
		return errors.New(strings.TrimSpace(string(text)))
	}
	if c.Name == "tap" {
		log.Info("tapping", "route", c.Subject)
	}
	if _, err := io.Copy(out, response.Body); errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the bridge stopped before the command had ended")
	} else if err != nil {
		return err
	}
	if text, _ := strconv.Unquote(response.Trailer.Get(errorTrailer)); text != "" {
		return errors.New(text)
	}
	return nil
}
