package kafka

import "time"

// Options are the settings of a Kafka endpoint.
type Options struct {
	Group          string        `yaml:"group" help:"The consumer group. Default: one for each source, named after the bridge and the source."`
	SessionTimeout time.Duration `yaml:"session_timeout" help:"How long the group waits for a silent replica before the others take its partitions."`
	DrainTimeout   time.Duration `yaml:"drain_timeout" help:"How long a rebalance waits for messages that are on their way to a target. After that they are read again."`

	Compression  string `yaml:"compression" enum:"none,gzip,snappy,lz4,zstd" help:"How written batches are compressed. All kinds are read."`
	EmptyDeletes bool   `yaml:"empty_deletes" help:"Write a message with an empty body as a tombstone, which deletes its key from a compacted topic."`
	MarksTopic   string `yaml:"marks_topic" help:"The compacted topic in which exactly_once routes to this cluster record how far they have come. It is created if it is missing."`

	Timeout          time.Duration `yaml:"timeout" help:"How long to wait for a broker's answer, and to keep trying through a passing failure such as a change of leader."`
	IdleTimeout      time.Duration `yaml:"idle_timeout" help:"How long a broker that owes an answer may be silent before its connection is replaced. The request is then given twice as long on the new one, up to timeout."`
	MetadataInterval time.Duration `yaml:"metadata_interval" help:"How often to look for new partitions."`

	SASL            string   `yaml:"sasl" enum:"plain,scram-sha-256,scram-sha-512,oauthbearer" help:"The SASL mechanism. Default: oauthbearer with token_file or token_url, plain with a user, else none. With neither of those settings, oauthbearer takes the password as its token."`
	TokenFile       string   `yaml:"token_file" path:"" help:"File that holds the OAuth token. It is read again for each connection."`
	TokenURL        string   `yaml:"token_url" help:"The OAuth server's token endpoint. The user and password are the client's id and secret."`
	TokenScopes     []string `yaml:"token_scopes" help:"The scopes to ask token_url for."`
	TokenExtensions []string `yaml:"token_extensions" help:"SASL extensions to send with the token, each as name=value."`
}

// Defaults returns the settings of an endpoint that names none.
func Defaults() Options {
	return Options{
		SessionTimeout:   10 * time.Second,
		DrainTimeout:     10 * time.Second,
		Compression:      "none",
		MarksTopic:       "crossmq-marks",
		Timeout:          30 * time.Second,
		IdleTimeout:      3 * time.Second,
		MetadataInterval: 5 * time.Second,
	}
}
