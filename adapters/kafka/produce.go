package kafka

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"strconv"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/produce"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/message"
)

// send writes one request, and returns the partitions that await its answer.
func (p *producer) send(ctx context.Context, l *link, parts []*partition) (sent []*partition) {
	if err := p.connect(ctx, l, parts); err != nil {
		for _, part := range parts {
			if part.trouble = err; !passing(err) {
				p.abandon(part, err)
				p.spent = err
			}
		}
		return nil
	}
	order, r := binary.BigEndian, p.request
	r.own = p.appendHeader(r.own, l)
	defer r.cut(0)
	topicsAt, partitionsAt := len(r.own), 0
	r.own = order.AppendUint32(r.own, 0)

	slices.SortStableFunc(parts, func(a, b *partition) int { return cmp.Compare(a.topic.name, b.topic.name) })
	for _, part := range parts {
		if len(sent) > 0 && r.sizeSince(0)+p.records[part.queue[0]].Size() > requestBytes {
			break
		}
		start, newTopic := len(r.own), len(sent) == 0 || sent[len(sent)-1].topic != part.topic
		if newTopic {
			r.own = order.AppendUint32(appendString(r.own, part.topic.name), 0)
		}
		end := len(r.own)
		fault := p.appendPartition(part)
		if fault == nil && part.count == 1 && !part.inDoubt {
			fault = l.fits(part, r.sizeSince(start)+topicsAt)
		}
		if fault != nil {
			r.cut(start)
			p.conclude(part, part.count, bridge.Outcome{Status: bridge.Rejected, Cause: fault})
			continue
		}
		if newTopic {
			partitionsAt = end - 4
			increment(r.own[topicsAt:])
		}
		increment(r.own[partitionsAt:])
		sent = append(sent, part)
	}
	if len(sent) == 0 {
		return nil
	}
	if err := l.write(ctx, r.since(0)...); err != nil {
		doubt(sent, err)
		return nil
	}
	return sent
}

// appendHeader adds what precedes a request's topics.
func (p *producer) appendHeader(r []byte, l *link) []byte {
	const null, allReplicas = 0xffff, 0xffff
	order := binary.BigEndian
	r = order.AppendUint32(r, 0) // size
	r = order.AppendUint16(r, uint16(protocol.Produce))
	r = order.AppendUint16(r, uint16(l.versions[protocol.Produce]))
	r = order.AppendUint32(r, 0) // correlation id
	r = appendString(r, l.clientID)
	if id := p.author.transactionalID; id != "" {
		r = appendString(r, id)
	} else {
		r = order.AppendUint16(r, null)
	}
	r = order.AppendUint16(r, allReplicas)
	return order.AppendUint32(r, uint32((l.Timeout / 2).Milliseconds()))
}

// connect also asks for the broker's limit on a request, if a large record is about to be sent.
func (p *producer) connect(ctx context.Context, l *link, parts []*partition) error {
	large := func(part *partition) bool { return p.records[part.queue[0]].Size() > batchBytes }
	if err := l.connect(ctx); err != nil || l.maxRequest != 0 || !slices.ContainsFunc(parts, large) {
		return err
	}
	value, _ := l.setting(ctx, kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(p.cluster.nodes[l.address])), "socket.request.max.bytes")
	err := l.connect(ctx) // a broker may hang up on a request that it does not have
	l.maxRequest = limitOf(value)
	return err
}

// limitOf reads a setting, and gives -1 if there is none.
func limitOf(value string) int {
	if limit, err := strconv.Atoi(value); err == nil && limit > 0 {
		return limit
	}
	return -1
}

// fits refuses a record if the broker would hang up on the request that holds it alone.
func (l *link) fits(part *partition, request int) error {
	if l.maxRequest <= 0 || request <= l.maxRequest {
		return nil
	}
	return message.Faultf(message.ReasonTooBig, "the record takes %d bytes, and broker %s takes requests of at most %d (socket.request.max.bytes)",
		part.size, l.address, l.maxRequest)
}

func (p *producer) appendPartition(part *partition) (err error) {
	limit := part.topic.maxBytes
	if limit <= 0 {
		limit = defaultRequestLimit
	}
	if size := p.records[part.queue[0]].Size(); size > limit && p.writer.codec == uncompressed && part.count == 1 && !part.inDoubt {
		return tooLarge(part.topic, batchHeaderLen+size) // without the cost of reading it
	}
	if part.size, err = p.appendBatch(part, p.author.sequences[part], part.queue[:part.count]); err != nil {
		return message.Faultf(message.ReasonPutInhibited, "compressing: %v", err)
	}
	if part.size > limit && part.count == 1 && !part.inDoubt {
		return tooLarge(part.topic, part.size)
	}
	return nil
}

// appendBatch adds a partition's number and one batch to the request, and returns the size of the batch.
func (p *producer) appendBatch(part *partition, sequence int32, chosen []int) (size int, err error) {
	r := p.request
	r.own = binary.BigEndian.AppendUint32(r.own, uint32(part.number))
	r.own = binary.BigEndian.AppendUint32(r.own, 0)
	start := len(r.own)
	err = p.writer.append(r, p.author, sequence, p.records, chosen)
	size = r.sizeSince(start)
	binary.BigEndian.PutUint32(r.own[start-4:], uint32(size))
	return size, err
}

func appendString(dst []byte, s string) []byte {
	return append(binary.BigEndian.AppendUint16(dst, uint16(len(s))), s...)
}

func increment(counter []byte) {
	binary.BigEndian.PutUint32(counter, binary.BigEndian.Uint32(counter)+1)
}

func doubt(parts []*partition, err error) {
	for _, part := range parts {
		part.inDoubt, part.trouble = true, err
	}
}

// collect reads the answer to one request into verdicts, and reports whether the next can be read.
func (p *producer) collect(ctx context.Context, l *link, parts []*partition, verdicts map[*partition][]produce.ResponsePartition) bool {
	response, err := answer[produce.Response](ctx, l, protocol.Produce, 0)
	if err != nil {
		doubt(parts, err)
		return false
	}
	l.throttled(response.ThrottleTimeMs)
	type place struct {
		topic  string
		number int32
	}
	answered := map[place]produce.ResponsePartition{}
	for _, t := range response.Topics {
		for _, verdict := range t.Partitions {
			answered[place{t.Topic, verdict.Partition}] = verdict
		}
	}
	for i, part := range parts {
		if verdict, ok := answered[place{part.topic.name, part.number}]; ok {
			verdicts[part] = append(verdicts[part], verdict)
		} else {
			l.close() // later answers could be taken for this one
			doubt(parts[i:i+1], errors.New("the broker's answer leaves it out"))
		}
	}
	return l.conn != nil
}
