// Package conformance tests the crossmq binary from outside, against the real
// brokers of package lab. Its tests carry the build tag "lab": see docs/testing.md.
package conformance
