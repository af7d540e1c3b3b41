// Package limits defines the resource limits and the usage of a task. It does no I/O.
package limits

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Size is an amount of memory in bytes.
type Size int64

// The units are binary, as the kernel's are.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
	PiB
)

// Unlimited is greater than every other size, so that min returns the lower limit.
const Unlimited Size = math.MaxInt64

// MaxSize is the maximum result of ParseSize, so that sums of sizes cannot overflow.
const MaxSize = 1024 * PiB

const unitLetters = "KMGTP"

// ParseSize parses a size such as 512m, 512MB, 512Mi, "512 MiB", 1.5G or 129e6. A bare number is bytes.
func ParseSize(text string) (Size, error) {
	text = strings.TrimSpace(text)
	suffix := trimExponent(strings.TrimLeft(text, "0123456789."))
	number, err := strconv.ParseFloat(strings.TrimSuffix(text, suffix), 64)
	unit, known := parseUnit(strings.ToUpper(strings.TrimSpace(suffix)))
	switch {
	case strings.Contains(text, ","):
		return 0, errors.New("a comma is ambiguous in a size; use a decimal point, as in 1.5G, and no thousands separators")
	case strings.HasPrefix(text, "-"):
		return 0, errors.New("a size cannot be negative; use a size such as 512M")
	case err != nil && !errors.Is(err, strconv.ErrRange):
		return 0, errors.New("not a size; use a size such as 512M or 1.5G")
	case !known:
		return 0, fmt.Errorf("unknown unit %.20q; use K, M, G or T, as in 512M", strings.TrimSpace(suffix))
	case number*float64(unit) > float64(MaxSize):
		return 0, fmt.Errorf("too large; the maximum is %s", MaxSize)
	}
	return unit.Multiply(number), nil
}

// trimExponent removes a leading exponent, such as e6 or E+08, from suffix.
func trimExponent(suffix string) string {
	afterMarker := strings.TrimLeft(suffix, "eE+-")
	if afterDigits := strings.TrimLeft(afterMarker, "0123456789"); afterDigits != afterMarker {
		return afterDigits
	}
	return suffix
}

func parseUnit(suffix string) (unit Size, known bool) {
	suffix = strings.TrimSuffix(suffix, "B")
	if suffix == "" {
		return 1, true
	}
	suffix = strings.TrimSuffix(suffix, "I")
	power := strings.Index(unitLetters, suffix)
	if len(suffix) != 1 || power < 0 {
		return 0, false
	}
	return KiB << (10 * power), true
}

// String formats a rounded size for display: "231 MiB", "1.5 GiB".
func (s Size) String() string {
	if s == Unlimited {
		return "unlimited"
	}
	if s < KiB {
		return fmt.Sprintf("%d B", int64(s))
	}
	value, power := float64(s)/1024, 0
	for value >= 1023.5 && power < len(unitLetters)-1 {
		value, power = value/1024, power+1
	}
	decimals := 0
	if value < 10 {
		decimals = 1
	}
	number := strings.TrimSuffix(strconv.FormatFloat(value, 'f', decimals, 64), ".0")
	return fmt.Sprintf("%s %ciB", number, unitLetters[power])
}

// FormatFlag formats the size for a command line, rounded up to whole MiB.
func (s Size) FormatFlag() string {
	mib := (s + MiB - 1) / MiB
	if mib%1024 == 0 {
		return fmt.Sprintf("%dG", int64(mib/1024))
	}
	return fmt.Sprintf("%dM", int64(mib))
}

// Multiply returns the size scaled by factor.
func (s Size) Multiply(factor float64) Size { return Size(float64(s) * factor) }
