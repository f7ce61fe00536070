package mq

import (
	"strings"

	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

// content is the mcd folder.
type content struct{ domain, set, typ, format string }

const contentScheme = "mcd://"

// isJMSDomain also takes an empty domain.
func isJMSDomain(domain string) bool { return domain == "" || strings.HasPrefix(domain, "jms_") }

// uri returns the folder as the JMSType mcd://domain/set/type?format=format, or "" if its Type alone will do.
func (c content) uri() string {
	if isJMSDomain(c.domain) && c.set == "" && c.format == "" {
		return ""
	}
	uri := contentScheme + strings.TrimRight(c.domain+"/"+c.set+"/"+c.typ, "/")
	if c.format != "" {
		uri += "?format=" + c.format
	}
	return uri
}

// parseContent reverses uri.
func parseContent(uri string) (c content, ok bool) {
	rest, ok := strings.CutPrefix(uri, contentScheme)
	if !ok {
		return c, false
	}
	rest, c.format, _ = strings.Cut(rest, "?format=")
	c.domain, rest, _ = strings.Cut(rest, "/")
	c.set, c.typ, _ = strings.Cut(rest, "/")
	return c, c.uri() == uri
}

// kind returns the kind of body that the folder and the body's form describe.
func (c content) kind(form rfh2.Form, data []byte) message.Kind {
	for kind, domain := range domains {
		if domain != c.domain {
			continue
		}
		if kind := message.Kind(kind); (kind != message.NoBody || len(data) == 0) && (kind != message.TextBody || canBeText(form, data)) {
			return kind
		}
	}
	return plainKind(form, data)
}
