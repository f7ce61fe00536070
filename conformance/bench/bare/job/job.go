// Package job is what the benchmark tells the bare loop.
package job

// Job is one cell's work.
type Job struct {
	From, To   End
	Batch      int  // messages that are worth sending at once
	Partitions int  // of each Kafka topic
	Franz      bool // Kafka is read and written by franz-go, not by kafka-go
	Once       bool // each batch is a Kafka transaction, which takes franz-go
	Store      bool // each batch is synced to a file
	Keyed      bool // the source has no positions, so repeats are told by a key that is stored with each message
	// CCSID, if set, is that of the bodies, which become UTF-8 or, with the text of a Copybook, JSON.
	CCSID    int
	Copybook string
}

// End is a server, with an address for each route.
type End struct {
	Protocol, Host string
	Addresses      []string
	CA, Cert, Key  string // files, for TLS
}
