package config

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/crossmq/crossmq/internal/netx"
)

// expandURL fills in the environment's variables, escaping those in the user and password.
func expandURL(template string) (string, error) {
	base, query, hasQuery := strings.Cut(template, "?")
	text, err := expandBase(base)
	if !hasQuery || err != nil {
		return text, err
	}
	settings := strings.Split(query, "&")
	for i, setting := range settings {
		var escape func(string) string
		if strings.HasPrefix(setting, "user=") || strings.HasPrefix(setting, "password=") {
			escape = url.QueryEscape
		}
		if settings[i], err = expand(setting, escape); err != nil {
			return "", err
		}
	}
	return text + "?" + strings.Join(settings, "&"), nil
}

// expandBase is for what stands before the query.
func expandBase(template string) (string, error) {
	scheme, rest, _ := strings.Cut(template, "://")
	authority, _, _ := strings.Cut(rest, "/")
	end := strings.LastIndex(authority, "@")
	if end < 0 {
		return expand(template, nil)
	}
	scheme, schemeErr := expand(scheme, nil)
	user, userErr := expand(rest[:end], func(s string) string { return url.User(s).String() })
	rest, restErr := expand(rest[end:], nil)
	return scheme + "://" + user + rest, errors.Join(schemeErr, userErr, restErr)
}

// parseURL reads SCHEME://[USER[:PASSWORD]@]HOST[:PORT][,HOST[:PORT]...][/PATH][?SETTINGS].
// Its errors quote nothing past the scheme, since any part of a malformed URL may be the password.
func parseURL(text string) (peer netx.Peer, query url.Values, err error) {
	name, rest, found := strings.Cut(strings.TrimSpace(text), "://")
	if !found || strings.Contains(name, "@") {
		return peer, nil, errors.New("expected a URL such as kafka://127.0.0.1:9092")
	}
	peer.Scheme = strings.ToLower(name)
	s, ok := schemes[peer.Scheme]
	if !ok {
		return peer, nil, fmt.Errorf("unknown scheme %.20q%s", name, suggest(name, slices.Collect(maps.Keys(schemes))))
	}

	malformed := errors.New("the URL is malformed: expected [USER:PASSWORD@]HOST[:PORT], with any / ? # % in the password percent-encoded")
	end := strings.IndexAny(rest+"/", "/?#")
	start := strings.LastIndex(rest[:end], "@") + 1
	// net/url takes one host only, so it reads the rest around a stand-in.
	u, err := url.Parse("//" + rest[:start] + "host" + rest[end:])
	if err != nil || u.Fragment != "" || s.port != "" && strings.Contains(u.EscapedPath(), "@") {
		return peer, nil, malformed
	}
	// An @ in a setting's name ends a password that holds a question mark.
	if query, err = url.ParseQuery(u.RawQuery); err != nil || strings.Contains(strings.Join(slices.Collect(maps.Keys(query)), ""), "@") {
		return peer, nil, malformed
	}
	peer.Path, peer.User = u.Path, u.User.Username()
	peer.Password, _ = u.User.Password()
	if s.port == "" { // a file or a Unix socket, whose path may be relative
		if peer.Path = rest[start:end] + u.Path; peer.Path == "" {
			return peer, nil, errors.New("the URL has no path")
		}
		return peer, query, nil
	}
	for host := range strings.SplitSeq(rest[start:end], ",") {
		h, err := url.Parse("//" + host)
		if err != nil || h.Host == "" {
			return peer, nil, malformed
		}
		port := h.Port()
		if port == "" {
			port = s.port
		}
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return peer, nil, errors.New("the URL's port is not from 1 to 65535")
		}
		peer.Hosts = append(peer.Hosts, net.JoinHostPort(h.Hostname(), port))
	}
	return peer, query, nil
}

// queryNode returns a URL's query as the mapping that a file would have. A dot nests, as in tls.ca.
func queryNode(query url.Values, line int) *yaml.Node {
	mapping := &yaml.Node{Kind: yaml.MappingNode, Line: line}
	groups := map[string]url.Values{}
	for _, key := range slices.Sorted(maps.Keys(query)) {
		if group, inner, nested := strings.Cut(key, "."); nested {
			if groups[group] == nil {
				groups[group] = url.Values{}
			}
			groups[group][inner] = query[key]
			continue
		}
		value := &yaml.Node{Kind: yaml.SequenceNode, Line: line}
		for _, text := range query[key] {
			value.Content = append(value.Content, scalar(literal(text), line))
		}
		if len(value.Content) == 1 {
			value = value.Content[0]
		}
		mapping.Content = append(mapping.Content, scalar(key, line), value)
	}
	for _, group := range slices.Sorted(maps.Keys(groups)) {
		mapping.Content = append(mapping.Content, scalar(group, line), queryNode(groups[group], line))
	}
	return mapping
}
