// Command profiled leaks up to 1 GiB on the Go heap. It writes heap.pprof on SIGUSR1, and "done" on SIGTERM.
package main

import (
	"bytes"
	"errors"
	"log"
	"os"
	"os/signal"
	"runtime/pprof"
	"syscall"
	"time"
)

var leaked [][]byte

func leakBuffers() {
	for range 1 << 14 {
		leaked = append(leaked, bytes.Repeat([]byte{1}, 64<<10))
	}
}

func writeProfile() error {
	var profile bytes.Buffer
	return errors.Join(pprof.WriteHeapProfile(&profile), os.WriteFile("heap.new", profile.Bytes(), 0o644), os.Rename("heap.new", "heap.pprof"))
}

func main() {
	time.AfterFunc(5*time.Minute, func() { log.Fatal("profiled: timed out after 5m") })
	received := make(chan os.Signal, 2)
	signal.Notify(received, syscall.SIGUSR1, syscall.SIGTERM)
	go leakBuffers()
	for <-received == syscall.SIGUSR1 {
		if err := writeProfile(); err != nil {
			log.Fatal(err)
		}
	}
	if err := os.WriteFile("done", []byte("cleaned up\n"), 0o644); err != nil {
		log.Fatal(err)
	}
}
