//go:build !guest

package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// realProgram is a command that must behave the same with and without the shim.
type realProgram struct {
	argv []string
	// requires lists the programs that it needs besides argv[0].
	requires []string
	files    map[string]string
	// signals are sent in order once the file "ready" exists. Each but SIGTERM must add to the file "signals".
	signals []syscall.Signal
	// interact, if set, drives the program on a terminal, whose output is not compared.
	interact func(*sandbox, *terminal)
	// expectedExitCode and expectedFile show that the unwrapped run did its work.
	expectedExitCode int
	expectedFile     string
}

// behaviour is what a caller can observe of a run. Files holds each file's content or its hash.
type behaviour struct {
	exitCode int
	stdout   string
	files    map[string]string
}

// listForwardedSignals returns every signal that docs/reference.md says is forwarded.
func listForwardedSignals() (forwarded []syscall.Signal) {
	excluded := []syscall.Signal{
		syscall.SIGTERM, syscall.SIGKILL, syscall.SIGCHLD, syscall.SIGSTOP, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU, syscall.SIGCONT, syscall.SIGURG, 32, 33,
	}
	for sig := syscall.Signal(1); sig <= 64; sig++ {
		if !slices.Contains(excluded, sig) {
			forwarded = append(forwarded, sig)
		}
	}
	return forwarded
}

const parallelMakefile = `all.txt: a.part b.part c.part d.part; cat $^ >$@; echo linked
%.part:; @$(MAKE) -s $*.source; sort -r $*.source >$@
%.source:; seq -f '$*%g' 20000 >$@
`

func useJobControl(s *sandbox, term *terminal) {
	term.waitForOutput(shellPrompt)
	term.sendKeys(`sh -c 'trap "echo INT >>signals; exit 3" INT; echo >ready; read line; echo "$line" >typed; while sleep 0.05; do :; done'` + "\n")
	s.waitForFile("ready")
	term.sendKeys(ctrlZ)
	term.waitForOutput("Stopped")
	term.waitForOutput(shellPrompt)
	term.sendKeys("fg\n")
	term.waitForOutput("read line")
	term.sendKeys("hello\n")
	waitUntil(s, "the job has read a line", func() bool { return s.readFile("typed") != "" })
	term.sendKeys(ctrlC)
	term.waitForOutput(shellPrompt)
	term.sendKeys("echo $? $- >result; test -t 0 && exit 5\n")
}

func listRealPrograms() map[string]realProgram {
	return map[string]realProgram{
		"a pipeline with process substitution": {
			argv:     []string{"bash", "-c", "seq 200000 | tee >(sleep 1.5; sort -r | gzip -n >reversed.gz) >(wc -l >count) | tail -1"},
			requires: []string{"gzip"}, expectedFile: "reversed.gz",
		},
		"a pipeline that ends by SIGPIPE": {argv: []string{"bash", "-c", "set -o pipefail; yes | head -3 | tee lines"}, expectedExitCode: 141, expectedFile: "lines"},
		"a crash":                         {argv: []string{"sh", "-c", "ulimit -c 0; echo before | tee log; kill -ABRT $$"}, expectedExitCode: 134, expectedFile: "log"},
		"make -j":                         {argv: []string{"make", "-j4"}, files: map[string]string{"Makefile": parallelMakefile}, expectedFile: "all.txt"},
		"Python multiprocessing":          {argv: []string{"python3", resolvePayloadPath("pool.py")}, expectedFile: "pool.txt"},
		"a Node.js cluster": {
			argv:    []string{"node", resolvePayloadPath("cluster.js")},
			signals: []syscall.Signal{syscall.SIGHUP, syscall.SIGUSR2, syscall.SIGTERM}, expectedFile: "cluster.txt",
		},
		"every forwarded signal": {
			argv:    []string{"python3", resolvePayloadPath("logsignals.py")},
			signals: append(listForwardedSignals(), syscall.SIGTERM), expectedFile: "signals",
		},
		"an inherited alarm": {
			argv:         []string{"perl", "-e", `alarm 2; exec @ARGV`, "{shim}", "perl", "-e", `$SIG{ALRM} = sub { open F, ">signals"; print F "ALRM" }; sleep 30`},
			expectedFile: "signals",
		},
		"an interactive shell": {
			argv:     []string{"env", "PS1=" + shellPrompt, "TERM=dumb", "HISTFILE=/dev/null", "bash", "--norc", "--noediting", "-i"},
			requires: []string{"bash"}, interact: useJobControl, expectedExitCode: 5, expectedFile: "result",
		},
	}
}

// observeBehaviour runs p with wrapper before its argv, or in place of its argument "{shim}".
func (s *sandbox) observeBehaviour(p realProgram, wrapper ...string) behaviour {
	s.Helper()
	for name, content := range p.files {
		s.writeFile(name, content)
	}
	argv := slices.Concat(wrapper, p.argv)
	if index := slices.Index(p.argv, "{shim}"); index >= 0 {
		argv = slices.Concat(p.argv[:index], wrapper, p.argv[index+1:])
	}
	c := s.newCommand(argv...)
	if p.interact != nil {
		term := &terminal{TB: s.TB, master: c.startOnTerminal()}
		go func() { _, _ = io.Copy(term, term.master) }()
		defer term.master.Close()
		p.interact(s, term)
	} else {
		c.start()
	}
	for _, sig := range p.signals {
		s.waitForFile("ready")
		logged := s.readFile("signals")
		c.sendSignal(sig)
		waitUntil(s, fmt.Sprintf("signal %d is logged", sig), func() bool { return sig == syscall.SIGTERM || s.readFile("signals") != logged })
	}
	c.wait()
	if len(wrapper) == 0 { // only a wrapped command is complete when it returns
		pollUntil(30*time.Second, func() bool { return len(s.listProcesses()) == 0 })
	}
	observed := behaviour{exitCode: c.exitCode, stdout: c.stdout.String(), files: map[string]string{}}
	if c.exitSignal != 0 {
		observed.exitCode = 128 + int(c.exitSignal)
	}
	for _, path := range s.globFiles("*") {
		content := s.readFile(path)
		if len(content) > 1000 {
			content = fmt.Sprintf("%d bytes, sha256 %x", len(content), sha256.Sum256([]byte(content)))
		}
		observed.files[filepath.Base(path)] = content
	}
	return observed
}

func TestRealProgramsBehaveTheSameWrappedAndUnwrapped(t *testing.T) {
	t.Parallel()
	for name, p := range listRealPrograms() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			skipUnlessInstalled(t, append(p.requires, p.argv[0])...)
			expected := newSandbox(t, modeSampled).observeBehaviour(p)
			if expected.exitCode != p.expectedExitCode || expected.files[p.expectedFile] == "" {
				t.Fatalf("unwrapped: %+v", expected)
			}
			for m, enforce := range map[mode]string{modeCgroup: "cgroup", modeSampled: "sampled"} {
				t.Run(string(m), func(t *testing.T) {
					t.Parallel()
					actual := newSandbox(t, m).observeBehaviour(p, strings.Fields("oomshim run -m 1G --enforce "+enforce+" --")...)
					if actual.exitCode != expected.exitCode || actual.stdout != expected.stdout || !maps.Equal(actual.files, expected.files) {
						t.Errorf("wrapped:   %+v\nunwrapped: %+v", actual, expected)
					}
				})
			}
		})
	}
}
