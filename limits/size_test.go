package limits

import (
	"strconv"
	"strings"
	"testing"
)

func TestSizesAreBinaryInEveryNotation(t *testing.T) {
	for _, text := range []string{"512m", "512M", "512MB", "512mb", "512Mi", "512MiB", "512 MiB", "512\u00a0MiB", " 512M\r\n", "0.5G", ".5g", "524288k", "536870912", "536870912B", "5.12e2M", "5.36870912E+08", "5e-1G"} {
		if actual, err := ParseSize(text); err != nil || actual != 512*MiB {
			t.Errorf("%q: actual %d, %v", text, actual, err)
		}
	}
}

func TestInvalidSizesAreRejectedWithTheCause(t *testing.T) {
	for text, cause := range map[string]string{
		"": "not a size", "M": "not a size", "1.2.3G": "not a size", "NaN": "not a size", "1,5G": "comma", "-1": "negative",
		"1 024M": "unknown unit", "5KM": "unknown unit", "5iB": "unknown unit", "1E": "unknown unit", "1e": "unknown unit", "1-2": "not a size", "e6": "not a size", "1e999": "too large",
		"9999P": "too large", strings.Repeat("9", 400): "too large",
	} {
		if _, err := ParseSize(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.20q: actual %v, expected %q", text, err, cause)
		}
	}
}

func TestSizesAreRoundedForDisplay(t *testing.T) {
	for size, expected := range map[Size]string{0: "0 B", KiB: "1 KiB", 231 * MiB: "231 MiB", GiB - 1: "1 GiB", 1536 * MiB: "1.5 GiB", Unlimited: "unlimited"} {
		if actual := size.String(); actual != expected {
			t.Errorf("%d: actual %s, expected %s", size, actual, expected)
		}
	}
}

func FuzzParseSize(f *testing.F) {
	f.Add("1.5 GiB")
	f.Add("1024P")
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := ParseSize(text); err == nil {
			if reparsed, err := ParseSize(strconv.FormatInt(int64(size), 10)); err != nil || reparsed != size || size > MaxSize {
				t.Errorf("%d round-trips to %d, %v", size, reparsed, err)
			}
		}
	})
}
