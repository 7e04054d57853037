// Package socket takes the host's socket off standard input as the program starts.
//
// It imports only syscall, because Go initializes a package after its imports. That puts it ahead of any
// package that imports os/exec, whose subprocesses could otherwise steal frames.
package socket

import "syscall"

// Given is whether the host named a descriptor. FD is the socket's private descriptor, or -1 if there is none.
var FD, Given = claim()

func claim() (fd int, given bool) {
	name, given := syscall.Getenv("TOOLBAY_FD")
	if !given {
		return -1, false
	}
	_ = syscall.Unsetenv("TOOLBAY_FD") // A subprocess has no socket.
	var status syscall.Stat_t
	if name != "0" || syscall.Fstat(0, &status) != nil || status.Mode&syscall.S_IFMT != syscall.S_IFSOCK {
		return -1, true
	}
	fd, err := syscall.Dup(0)
	if err != nil {
		return -1, true
	}
	syscall.CloseOnExec(fd)
	// This puts reads on Go's poller, so that a handler starts on the thread that read its request.
	_ = syscall.SetNonblock(fd, true)
	if null, err := syscall.Open("/dev/null", syscall.O_RDONLY, 0); err == nil {
		_ = dup2(null, 0)
		_ = syscall.Close(null)
	}
	return fd, true
}
