// Command edit is the exit that the benchmarks run. Its data string says what it changes: property, body or both.
package main

import (
	"github.com/crossmq/crossmq/exits"
	"github.com/crossmq/crossmq/message"
)

func main() {
	var what string
	exits.Serve(exits.Exit{
		Start: func(data string) error {
			what = data
			return nil
		},
		Message: func(m *exits.Message) error {
			if what != "body" {
				hops, _ := m.Get("hops").Int()
				m.Set("hops", message.LongValue(hops+1))
			}
			if what != "property" {
				m.Body.Data[0]++
			}
			return nil
		},
	})
}
