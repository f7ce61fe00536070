package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
)

// proof is what a request must show.
type proof int

const (
	operate proof = iota // the token
	page                 // nothing: the console's own files, which say nothing of this bridge
	probe                // nothing, and beyond loopback a program may use any host name, as scrapers do
)

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// guard decides who may use the admin address. It is immutable.
type guard struct {
	digest    []byte // of the token, so that comparing hides its length too; nil admits nobody
	tokenFrom string
	hosts     []string
	loopback  bool
	tls       *tls.Config
}

func newGuard(options Options, config *tls.Config, token, from string) *guard {
	listening, _ := options.Address.split()
	machine, _ := os.Hostname()
	g := &guard{
		tokenFrom: from, tls: config, loopback: options.Address.loopback(),
		hosts: append([]string{"localhost", listening, machine}, options.Hosts...),
	}
	if token != "" {
		digest := sha256.Sum256([]byte(token))
		g.digest = digest[:]
	}
	return g
}

// admit sets the headers of every answer, and answers a request that it refuses.
func (g *guard) admit(w http.ResponseWriter, r *http.Request, needs proof) bool {
	header := w.Header()
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
	scraper := needs == probe && !g.loopback && !strings.HasPrefix(r.UserAgent(), "Mozilla/")
	switch {
	case !scraper && !g.knows(r.Host):
		http.Error(w, "this host name is not the admin address's: use its IP address, or list the name in admin_hosts", http.StatusForbidden)
	case foreign(r, needs):
		http.Error(w, "requests from other web origins are refused", http.StatusForbidden)
	case needs == operate && !g.accepts(r):
		header.Set("WWW-Authenticate", `Bearer realm="crossmq"`)
		http.Error(w, "the admin token is missing or wrong", http.StatusUnauthorized)
	default:
		return true
	}
	return false
}

// knows refuses DNS rebinding, in which a page points its own name at us.
func (g *guard) knows(hostPort string) bool {
	host := strings.TrimSuffix((&url.URL{Host: hostPort}).Hostname(), ".")
	if _, err := netip.ParseAddr(host); err == nil {
		return true
	}
	return slices.ContainsFunc(g.hosts, func(known string) bool { return strings.EqualFold(known, host) }) ||
		g.tls != nil && slices.ContainsFunc(g.tls.Certificates, func(c tls.Certificate) bool {
			return c.Leaf != nil && c.Leaf.VerifyHostname(host) == nil
		})
}

// foreign reports whether another origin's page made the request. Following a link, as from an alert, is no such request.
func foreign(r *http.Request, needs proof) bool {
	if origin := r.Header.Get("Origin"); origin != "" {
		if u, err := url.Parse(origin); err != nil || !strings.EqualFold(u.Host, r.Host) {
			return true
		}
	}
	site := r.Header.Get("Sec-Fetch-Site")
	link := needs != operate && r.Header.Get("Sec-Fetch-Dest") == "document"
	return site != "" && site != "same-origin" && site != "none" && !link
}

func (g *guard) accepts(r *http.Request) bool {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	digest := sha256.Sum256([]byte(token))
	return strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(digest[:], g.digest) == 1
}
