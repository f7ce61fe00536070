package bridge

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/crossmq/crossmq/message"
)

// reportKind is one of IBM MQ's reports.
type reportKind struct {
	property string
	// The option's values, each of which includes the bits of the one before.
	plain, withData, withFullData int64
	feedback                      message.Reason
}

var (
	arrivalReport    = reportKind{"JMS_IBM_Report_COA", 0x100, 0x300, 0x700, 259}
	deliveryReport   = reportKind{"JMS_IBM_Report_COD", 0x800, 0x1800, 0x3800, 260}
	expirationReport = reportKind{"JMS_IBM_Report_Expiration", 0x200000, 0x600000, 0xE00000, message.ReasonExpired}
	exceptionReport  = reportKind{"JMS_IBM_Report_Exception", 0x1000000, 0x3000000, 0x7000000, 0}
)

// reportOption is some bits of the MQMD's Report field, and the property that stands for them, if there is one.
type reportOption struct {
	property string
	bits     int64
}

var (
	passMessageID        = reportOption{"JMS_IBM_Report_Pass_Msg_ID", 0x80}
	passCorrelation      = reportOption{"JMS_IBM_Report_Pass_Correl_ID", 0x40}
	discardOption        = reportOption{"JMS_IBM_Report_Discard_Msg", 0x8000000}
	passDiscardAndExpiry = reportOption{bits: 0x4000}
)

// of returns the bits that m sets. The whole field wins over the option's own property, as it does in an MQMD.
func (o reportOption) of(m *message.Message) int64 {
	if o.property == "" || m.Properties.Get(mqmdPrefix+"Report").Present() {
		return number(m, mqmdPrefix+"Report") & o.bits
	}
	return number(m, o.property) & o.bits
}

const (
	mqmdPrefix   = "JMS_IBM_MQMD_"
	reportPrefix = "JMS_IBM_Report_"
	typeProperty = "JMS_IBM_MsgType"
	typeReport   = 4
	// reportedProperty holds the options that an earlier hop has answered, which leaves the request itself as it was.
	reportedProperty = "JMS_CMQ_Reported"
	partOfData       = 100
	// expirationReportLife stands in for the life that an expiration report cannot inherit.
	expirationReportLife = time.Minute
)

// number reads a whole-number property, which a protocol without types delivers as text.
func number(m *message.Message, name string) int64 {
	v := m.Properties.Get(name)
	if v.Type() == message.String {
		v, _ = message.ParseValue(message.Long, v.Str())
	}
	n, _ := v.Int()
	return n
}

// hasIBMProperties spares most messages the search for each of them.
func hasIBMProperties(m *message.Message) bool {
	for i := range m.Properties {
		if strings.HasPrefix(m.Properties[i].Name, "JMS_IBM_") {
			return true
		}
	}
	return false
}

func isReport(m *message.Message) bool {
	return hasIBMProperties(m) && cmp.Or(number(m, mqmdPrefix+"MsgType"), number(m, typeProperty)) == typeReport
}

// wanted returns the level at which m still asks for the report, or 0.
func (k *reportKind) wanted(m *message.Message) int64 {
	level := reportOption{k.property, k.withFullData}.of(m)
	if level&k.plain == 0 || number(m, reportedProperty)&k.plain != 0 || isReport(m) {
		return 0
	}
	return level
}

func (l *lane) mayReport(m *message.Message) bool {
	return l.route.Reports && m.Headers.Get(message.ReplyTo).Str() != ""
}

// successReports returns the reports that this hop makes when its target takes a message.
func (l *lane) successReports() []*reportKind {
	switch to := l.target; {
	case l.onward != nil || to.traits.KeepsCCSID && !to.serves: // MQ, a disk queue or another bridge: the message goes on
		return nil
	case to.serves:
		return []*reportKind{&arrivalReport, &deliveryReport}
	default:
		return []*reportKind{&arrivalReport}
	}
}

// claimReports tells later hops which reports this one makes.
func (l *lane) claimReports(p *parcel) {
	p.message, p.owesReports = markReported(p.message, l.successReports()...)
}

// leaveReportsToFirst keeps each copy of a message but the first from causing a COA or a COD, here or further on.
func (l *lane) leaveReportsToFirst(p *parcel) {
	earlier := l.consumer.lanes[:slices.Index(l.consumer.lanes, l)]
	if len(earlier) > 0 && l.mayReport(p.message) && slices.ContainsFunc(earlier, func(other *lane) bool {
		return other.route.Reports && (other.route.Selector == nil || other.route.Selector.Match(p.letter))
	}) {
		p.message, _ = markReported(p.message, &arrivalReport, &deliveryReport)
	}
}

// markReported returns m asking for none of these reports, and whether it did ask.
func markReported(m *message.Message, kinds ...*reportKind) (*message.Message, bool) {
	if !hasIBMProperties(m) {
		return m, false
	}
	levels := int64(0)
	for _, kind := range kinds {
		levels |= kind.wanted(m)
	}
	if levels == 0 {
		return m, false
	}
	e := editor{Message: m}
	e.set(reportedProperty, message.IntValue(int32(levels|number(m, reportedProperty))))
	return e.Message, true
}

// reportSuccess sends the reports for delivered parcels. It reports false if it had to give up.
func (l *lane) reportSuccess(s *session, parcels []parcel) bool {
	var reports []parcel
	for i := range parcels {
		if p := &parcels[i]; p.owesReports && p.delivered {
			for _, kind := range l.successReports() {
				reports = l.appendReport(reports, p, kind, kind.feedback)
			}
		}
	}
	return len(reports) == 0 || l.sendReports(s, reports)
}

// reportFailure sends the report for a parcel that has expired or cannot be delivered.
func (l *lane) reportFailure(s *session, p *parcel) bool {
	if !l.mayReport(p.letter) {
		return true
	}
	kind := &exceptionReport
	if p.fault.Reason == message.ReasonExpired {
		kind = &expirationReport
	}
	return l.sendReports(s, l.appendReport(nil, p, kind, p.fault.Reason))
}

func (l *lane) appendReport(reports []parcel, p *parcel, kind *reportKind, feedback message.Reason) []parcel {
	level := kind.wanted(p.letter)
	if level == 0 {
		return reports
	}
	if l.unchecked(p) {
		level = kind.plain // what did not get through the exits does not leave
	}
	m := kind.report(p.letter, level, feedback)
	report := parcel{source: held{Message: m}, letter: m, stage: Routed, terms: l.terms.report}
	replyTo := p.letter.Headers.Get(message.ReplyTo).Str()
	if report.fault = l.checkReplyAddress(replyTo); !l.route.From.answerable() {
		report.fault = message.Faultf(message.ReasonUnknownAddress, "a report cannot return over %s", l.route.From)
	}
	if report.fault == nil {
		report.address = l.reporter.addressOf(replyTo)
		report.message, _, report.fault = Conversion{}.Apply(m, l.reporter.traits.KeepsCCSID)
	}
	return append(reports, report)
}

// report returns the report about m.
func (k *reportKind) report(m *message.Message, level int64, feedback message.Reason) *message.Message {
	e := editor{Message: &message.Message{Address: m.Address}, copied: true}
	if level != k.plain {
		e.Properties = slices.DeleteFunc(slices.Clone(m.Properties), func(f message.Field) bool {
			return strings.HasPrefix(f.Name, reportPrefix) || strings.HasPrefix(f.Name, mqmdPrefix) || strings.HasPrefix(f.Name, "JMS_CMQ_") || f.Name == message.Retain
		})
		e.Body = m.Body
	}
	if level != k.plain && level != k.withFullData {
		e.Body = beginning(m.Body)
	}
	var id [24]byte
	rand.Read(id[:])
	e.set(message.MessageID, message.StringValue("ID:"+hex.EncodeToString(id[:])))
	if passMessageID.of(m) != 0 {
		e.set(message.MessageID, m.Headers.Get(message.MessageID))
	}
	e.set(message.CorrelationID, m.Headers.Get(message.MessageID))
	if passCorrelation.of(m) != 0 || !m.Headers.Get(message.MessageID).Present() {
		e.set(message.CorrelationID, m.Headers.Get(message.CorrelationID))
	}
	e.set(message.Destination, m.Headers.Get(message.ReplyTo))
	e.set(message.Priority, m.Headers.Get(message.Priority))
	e.set(message.DeliveryMode, m.Headers.Get(message.DeliveryMode))
	if passDiscardAndExpiry.of(m) != 0 {
		if e.set(message.Expiration, m.Headers.Get(message.Expiration)); k == &expirationReport {
			e.set(message.Expiration, message.LongValue(time.Now().Add(expirationReportLife).UnixMilli()))
		}
		if discard := discardOption.of(m); discard != 0 {
			e.set(discardOption.property, message.IntValue(int32(discard)))
		}
	}
	e.set(message.SentTime, message.LongValue(time.Now().UnixMilli()))
	e.set(typeProperty, message.IntValue(typeReport))
	e.set("JMS_IBM_Feedback", message.IntValue(int32(feedback)))
	e.set(mqmdPrefix+"OriginalLength", message.IntValue(int32(len(payload(m.Body)))))
	return e.Message
}

// beginning returns the first 100 bytes of a body, or fewer where UTF-8 would be cut.
func beginning(b message.Body) message.Body {
	data := payload(b)
	if len(data) <= partOfData {
		return b
	}
	if b.Value.Present() {
		b = message.Body{Kind: message.TextBody}
	} else if b.Kind == message.ObjectBody {
		b.Kind = message.BytesBody
	}
	end := partOfData
	for b.IsUTF8() && end > 0 && !utf8.RuneStart(data[end]) {
		end--
	}
	b.Data = data[:end]
	return b
}

// sendReports returns reports to their senders, and dead-letters those with nowhere to go. With no place for that
// either, a report is given up: it is the bridge's own, and must not hold the messages that it is about.
func (l *lane) sendReports(s *session, reports []parcel) bool {
	for i := range reports {
		r := &reports[i]
		if r.fault == nil {
			var ok bool
			if r.fault, ok = l.post(s, l.reporter, r, r.address, r.message); !ok {
				return false
			}
		}
		if r.fault == nil {
			l.monitor.reports.Add(1)
			continue
		}
		if discardOption.of(r.letter) != 0 {
			l.monitor.discarded.Add(1)
			l.log.Warn("a report is discarded", r.cause()...)
			continue
		}
		buried, ok := l.toDeadLetters(s, r)
		if !ok {
			return false
		}
		if !buried {
			l.monitor.dropped.Add(1)
			l.log.Error("a report can be neither returned nor dead-lettered", "error", r.fault.Text)
		}
	}
	return true
}

// sendReport is sendOne for a report, which does not wait for an asker who is absent.
func (t *target) sendReport(ctx context.Context, o Outbound, attempt int) (outcome Outcome, setback error) {
	send := t.sendOne
	if t.serves {
		send = t.sendBriefly
	}
	if outcome, setback = send(ctx, o); outcome.Status == Retry && t.sink != nil {
		if again, _ := t.absent.retry(o.Address, attempt); !again {
			outcome.Status = Rejected
		}
	}
	return outcome, setback
}

// sendBriefly is sendOne for a report to a listener, where a send lasts until a client acknowledges. The asker may
// have left, or may read its reports only once its own message is acknowledged.
func (t *target) sendBriefly(ctx context.Context, o Outbound) (outcome Outcome, setback error) {
	wait, absent := 2*time.Second, t.absent.has(o.Address)
	if absent {
		wait = 50 * time.Millisecond
	}
	brief, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	switch outcome, setback = t.sendOne(brief, o); {
	case outcome.Status == Accepted:
		delete(t.absent, o.Address)
	case outcome.Status == Unknown && brief.Err() != nil && ctx.Err() == nil:
		if !absent {
			t.absent.add(o.Address)
		}
		return Outcome{Status: Rejected, Cause: fmt.Errorf("no client acknowledged the report within %v", wait)}, nil
	}
	return outcome, setback
}
