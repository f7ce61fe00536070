package netx

import (
	"crypto/x509/pkix"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// peerName lists what a certificate's subject must hold, in the manner of IBM MQ's SSLPEER.
type peerName []attribute

type attribute struct {
	values  func(pkix.Name) []string
	pattern *regexp.Regexp
}

var subjectParts = map[string]func(pkix.Name) []string{
	"CN":           func(n pkix.Name) []string { return []string{n.CommonName} },
	"SERIALNUMBER": func(n pkix.Name) []string { return []string{n.SerialNumber} },
	"O":            func(n pkix.Name) []string { return n.Organization },
	"OU":           func(n pkix.Name) []string { return n.OrganizationalUnit },
	"L":            func(n pkix.Name) []string { return n.Locality },
	"ST":           func(n pkix.Name) []string { return n.Province },
	"C":            func(n pkix.Name) []string { return n.Country },
}

// nameParts splits at commas that are outside quotes and have no backslash before them.
var nameParts = regexp.MustCompile(`(?:\\.|"[^"]*"|[^,])+`)

func parsePeerName(text string) (peerName, error) {
	var name peerName
	for _, part := range nameParts.FindAllString(text, -1) {
		key, value, found := strings.Cut(part, "=")
		if !found {
			key, value = "CN", part
		}
		values := subjectParts[strings.ToUpper(strings.TrimSpace(key))]
		if values == nil {
			return nil, fmt.Errorf("peer_name: %q is not one of CN, O, OU, L, ST, C and SERIALNUMBER", key)
		}
		if value = strings.Trim(strings.TrimSpace(value), `"`); value == "" {
			return nil, fmt.Errorf("peer_name: %s has no value", key)
		}
		literal := regexp.QuoteMeta(strings.ReplaceAll(value, `\,`, ","))
		pattern, err := regexp.Compile(`(?is)^` + strings.ReplaceAll(literal, `\*`, ".*") + `$`)
		if err != nil {
			return nil, fmt.Errorf("peer_name: %w", err)
		}
		name = append(name, attribute{values, pattern})
	}
	if text != "" && len(name) == 0 {
		return nil, fmt.Errorf("peer_name: %q names nothing", text)
	}
	return name, nil
}

func (p peerName) matches(subject pkix.Name) bool {
	for _, a := range p {
		if !slices.ContainsFunc(a.values(subject), func(v string) bool { return v != "" && a.pattern.MatchString(v) }) {
			return false
		}
	}
	return true
}
