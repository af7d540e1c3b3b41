package config

import (
	"cmp"

	"github.com/spf13/pflag"
)

// AddFlags declares every setting in flags, so that parsing records them in s.
// Parsing stops at the first argument that is not a flag.
func (s *Source) AddFlags(flags *pflag.FlagSet) {
	flags.SetInterspersed(false)
	for i := range Settings {
		s.AddFlag(flags, &Settings[i])
	}
}

// AddFlag declares one setting in flags.
func (s *Source) AddFlag(flags *pflag.FlagSet, setting *Setting) {
	flag := flags.VarPF(FlagValue{setting, s}, setting.Name, setting.Short, setting.Help)
	if setting.Arg == "" {
		flag.NoOptDefVal = "true"
	}
}

// FlagValue is the pflag.Value of a flag that AddFlag declared.
type FlagValue struct {
	Setting *Setting
	source  *Source
}

// String returns the default.
func (f FlagValue) String() string { return f.Setting.Default }

// Type returns the placeholder for the value.
func (f FlagValue) Type() string { return cmp.Or(f.Setting.Arg, "bool") }

// Set records text without validating it.
func (f FlagValue) Set(text string) error {
	f.source.SetFlag(f.Setting, text)
	return nil
}
