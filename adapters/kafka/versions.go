package kafka

import (
	"context"
	"fmt"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/apiversions"
	"github.com/twmb/franz-go/pkg/kerr"
)

// The first versions that have a feature.
const (
	// fetchByID names a topic by its id, and so cannot read one made anew.
	fetchByID = 13
	// produceThenThrottle came with Kafka 2.0. Brokers before that serve out a throttle time before they answer.
	produceThenThrottle = 6
	// metadataWithEpochs came with Kafka 2.4. The leader epochs in earlier ones may be stale during a reassignment.
	metadataWithEpochs = 9
)

type versionRange struct{ oldest, newest int16 }

// spokenVersions begins at the first version of each request that has what we need. It ends at the last before
// Kafka's compact encoding, unless we need a later one.
func spokenVersions(key protocol.ApiKey) versionRange {
	switch key {
	case protocol.Produce:
		return versionRange{3, 8} // record batches
	case protocol.Fetch:
		return versionRange{4, fetchByID} // record batches
	case protocol.Metadata:
		return versionRange{4, 10} // a look-up that creates no topic; topic ids
	case protocol.OffsetCommit:
		return versionRange{2, 7}
	case protocol.OffsetFetch:
		return versionRange{1, 7} // offsets that Kafka itself keeps; waiting for a transaction's
	case protocol.JoinGroup, protocol.ListOffsets:
		return versionRange{1, 5} // the rebalance timeout; a single offset
	case protocol.Heartbeat, protocol.LeaveGroup:
		return versionRange{1, 3} // see tell
	case protocol.SyncGroup, protocol.CreateTopics:
		return versionRange{0, 3}
	case protocol.FindCoordinator:
		return versionRange{1, 2} // transactions
	case protocol.DescribeConfigs, protocol.AddPartitionsToTxn, protocol.EndTxn:
		return versionRange{0, 2}
	case protocol.SaslHandshake:
		return versionRange{1, 1} // a login in SaslAuthenticate requests
	case protocol.InitProducerId, protocol.SaslAuthenticate:
		return versionRange{0, 1}
	default:
		return versionRange{0, 0}
	}
}

// negotiate learns the broker's versions on a new connection.
func (l *link) negotiate(ctx context.Context) error {
	l.versions, l.offered = map[protocol.ApiKey]int16{}, map[protocol.ApiKey]versionRange{protocol.ApiVersions: {}}
	offer, err := exchange[apiversions.Response](ctx, l, &apiversions.Request{}, 0)
	if err != nil {
		return fmt.Errorf("%w (%s)", err, l.hint(err))
	}
	for _, api := range offer.ApiKeys {
		l.offered[protocol.ApiKey(api.ApiKey)] = versionRange{api.MinVersion, api.MaxVersion}
	}
	if offer.ErrorCode != 0 {
		if err := l.agree(protocol.ApiVersions, spokenVersions(protocol.ApiVersions)); err != nil {
			return err
		}
		return fmt.Errorf("broker %s does not tell its versions: %w", l.address, kerr.ErrorForCode(offer.ErrorCode))
	}
	return l.agree(protocol.Produce, spokenVersions(protocol.Produce)) // the others are agreed on when they are sent
}

// agree sets the version of a request to the newest that both sides have.
func (l *link) agree(key protocol.ApiKey, ours versionRange) error {
	theirs, served := l.offered[key]
	version := min(ours.newest, theirs.newest)
	switch {
	case !served:
		return final{fmt.Errorf("broker %s takes no %v request, and crossmq sends versions %d to %d", l.address, key, ours.oldest, ours.newest)}
	case version < max(ours.oldest, theirs.oldest):
		return final{fmt.Errorf("broker %s takes versions %d to %d of the %v request, and crossmq sends %d to %d",
			l.address, theirs.oldest, theirs.newest, key, ours.oldest, ours.newest)}
	}
	l.versions[key] = version
	return nil
}
