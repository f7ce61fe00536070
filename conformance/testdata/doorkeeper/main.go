// Command doorkeeper is a security exit that knows one password, and renames whoever gives it.
package main

import (
	"errors"

	"github.com/crossmq/crossmq/exits"
)

func main() {
	exits.Serve(exits.Exit{Security: func(c exits.Connection) (string, error) {
		if c.Password != "open-sesame" {
			return "", errors.New("that is not the password")
		}
		return "guest-" + c.User, nil
	}})
}
