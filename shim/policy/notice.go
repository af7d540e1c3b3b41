package policy

import "github.com/oomshim/oomshim/shim/status"

// Notice is something that the user is told while the task goes on. The zero value is none.
type Notice struct {
	Kind NoticeKind
	// Processes are those that it concerns, as far as they are known.
	Processes []status.Process
}

// NoticeKind is what a Notice reports.
type NoticeKind int

// The kinds of notice.
const (
	NoticeNone NoticeKind = iota
	// NoticeLeftovers reports that leftover processes are waited for.
	NoticeLeftovers
	// NoticeVictim reports that the largest process gets the termination signal.
	NoticeVictim
	// NoticeWorkerKilled reports that the OOM killer killed a process other than the main one.
	NoticeWorkerKilled
)
