// Command oomshim-mesos-executor is a Mesos executor that runs each task through oomshim run.
// It is a separate binary so that oomshim links no HTTP code.
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/spf13/pflag"

	"github.com/oomshim/oomshim/shim/config"
	"github.com/oomshim/oomshim/shim/mesos"
	"github.com/oomshim/oomshim/shim/status"
)

const name = "oomshim-mesos-executor"

// version is set by the linker.
var version = "(devel)"

const help = `Usage: ` + name + ` [flags] [-- COMMAND [ARG...]]

A Mesos executor that runs each task through the oomshim in its own directory.
A Mesos agent starts it: use it as the command of an ExecutorInfo.

A task's command is its own command, or else the one in the oomshim spec in its
data, or else COMMAND. The flags are those of oomshim run, and are defaults for
every task. Each task's status is written to the sandbox.

Example:
  ` + name + ` --grace 4s --on-exit ./deregister -- java -jar app.jar

Flags:
`

func main() {
	// The executor's memory counts against the container's limit, which it shares with the tasks.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(25)
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(status.ExitShim)
	}
}

func run(args []string) error {
	var source config.Source
	flags := pflag.NewFlagSet(name, pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.SortFlags = false
	source.AddFlags(flags)
	for _, key := range config.ExecutorOwnedKeys {
		flags.Lookup(key).Hidden = true
	}
	printVersion := flags.Bool("version", false, "print the version")
	switch err := flags.Parse(args); {
	case errors.Is(err, pflag.ErrHelp):
		fmt.Print(help, flags.FlagUsages())
		return nil
	case err != nil:
		return fmt.Errorf("parse the flags: %w; see --help", err)
	case *printVersion:
		fmt.Println(name, version)
		return nil
	}
	source.Command = flags.Args()
	return mesos.Run(&source, log.New(os.Stderr, name+": ", log.LstdFlags|log.LUTC|log.Lmsgprefix))
}
