package render

import (
	"cmp"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const defaultWidth, minWidth = 80, 20

// Terminal holds the capabilities of an output. The zero value is a file or a pipe.
type Terminal struct {
	// columns is 0 if the output is not a terminal, and lines may have any length.
	columns int
	// dumb is set for TERM=dumb, which interprets no escape sequence.
	dumb, color, ascii bool
	// raw is set if "\n" does not return the cursor, as when a payload was killed in raw mode.
	raw bool
}

// DetectTerminal queries fd and the environment. Call it only if there is output to write.
func DetectTerminal(fd int) Terminal {
	locale := strings.ToUpper(cmp.Or(os.Getenv("LC_ALL"), os.Getenv("LC_CTYPE"), os.Getenv("LANG"), "UTF-8"))
	t := Terminal{ascii: !strings.Contains(locale, "UTF")}
	modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil {
		return t
	}
	t.columns = defaultWidth
	if size, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ); err == nil && size.Col > 0 {
		t.columns = max(int(size.Col), minWidth)
	}
	t.dumb = os.Getenv("TERM") == "dumb"
	t.color = !t.dumb && os.Getenv("NO_COLOR") == ""
	t.ascii = t.ascii || t.dumb
	t.raw = modes.Oflag&unix.OPOST == 0 || modes.Oflag&unix.ONLCR == 0
	return t
}

// isBackgroundJob reports whether another process group owns the terminal at fd.
func isBackgroundJob(fd int) bool {
	foregroundGroup, err := unix.IoctlGetUint32(fd, unix.TIOCGPGRP)
	return err == nil && int(foregroundGroup) != unix.Getpgrp()
}

func (t Terminal) isInteractive() bool { return t.columns > 0 }

// textWidth excludes the last column, because some terminals wrap on reaching it.
func (t Terminal) textWidth() int { return min(cmp.Or(t.columns, defaultWidth), defaultWidth) - 1 }

// isNarrow reports whether a label needs a line of its own.
func (t Terminal) isNarrow() bool { return t.textWidth() < 56 }

func (t Terminal) selectGlyph(unicode, ascii string) string {
	if t.ascii {
		return ascii
	}
	return unicode
}
