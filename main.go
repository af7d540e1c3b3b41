// By default the runtime adjusts GOMAXPROCS to the CPU quota, which costs a goroutine
// and a wakeup each second. One thread does nearly all of the shim's work.
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0

// Command oomshim runs one task under a memory limit, sends it SIGTERM before the
// OOM killer would send SIGKILL, and records the result.
package main

import (
	"os"

	"github.com/oomshim/oomshim/shim/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
