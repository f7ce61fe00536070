package bridge

import (
	"context"
	"log/slog"
)

// Role is how a source stands to the sources of the other replicas.
type Role uint8

// The roles.
const (
	// Alone: no other replica reads the address.
	Alone Role = iota
	// Sharing: the replicas divide the messages.
	Sharing
	// Copying: each replica gets every message.
	Copying
	// Elected: one replica reads at a time, and each takes up the session or membership of the one before it.
	Elected
)

// Elector is an Endpoint whose peer can choose one of several replicas.
type Elector interface {
	// Elect blocks until this replica is the leader. ctx bounds the wait only.
	Elect(ctx context.Context, c Candidacy) (Office, error)
}

// Candidacy is one replica's part in an election.
type Candidacy struct {
	// ID is the same for all candidates, and is made like a Subscription's.
	ID, Instance string
	// Follow is told the leader's instance each time that another replica is found to lead.
	Follow func(leader string)
	Log    *slog.Logger
}

// Office is a replica's time as the leader.
type Office interface {
	// Held ends, with a cause, before another replica can be elected.
	Held() context.Context
	// Resign lets another replica be elected at once, giving up when ctx ends. It must be called, even after Held has ended.
	Resign(ctx context.Context)
}
