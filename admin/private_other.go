//go:build !unix

package admin

import "io/fs"

// private trusts the access list that a file inherits: a Windows profile is closed to other users.
func private(fs.FileInfo) bool { return true }
