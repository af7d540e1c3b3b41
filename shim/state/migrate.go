package state

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
)

// renamedKeys maps keys of the unversioned format, "Key" or "Parent/Key", to those of
// version 1. The other keys differ only in case and underscores.
var renamedKeys = map[string]string{
	"Place": "backend", "Folders": "cgroup", "Shared": "inherited_dir", "Task/Stall": "stall_fraction", "StallFor": "stall_duration",
	"Bounds": "limits", "Wanted": "pending_limits", "WantedAt": "pending_since", "share": "fraction",
	"Warned": "term_sent", "WarnedAt": "term_sent_at", "Signalled": "term_delivered", "Killed": "kill_sent", "KilledAt": "kill_sent_at",
	"Stuck": "kill_timed_out", "OverAt": "exited_at", "Orphaned": "supervisor_exited", "State/Main": "main_exit", "MainAt": "main_exited_at",
	"Last": "sample", "LastAt": "sampled_at", "State/Peak": "peak_usage", "PeakTotal": "peak_charged", "PeakSpare": "peak_reclaimable",
	"Use": "unreclaimable_usage", "Own": "task_usage", "Total": "charged_usage", "Outweighed": "other_consumer_larger", "Kills": "oom_kills",
	"Leftovers": "leftover_names", "Measured": "has_final_usage",
}

// decodeUnversioned migrates the first released format, whose keys are Go field names
// and whose checkpoint has half of its keys in a nested object.
func (s *State) decodeUnversioned(metadata, checkpoint []byte) error {
	lenient := json.JoinOptions(options, json.MatchCaseInsensitiveNames(true))
	err := json.Unmarshal(renameKeys(metadata), &s.Metadata, lenient)
	if err != nil || !jsontext.Value(checkpoint).IsValid() {
		return err
	}
	nested := struct{ State *Checkpoint }{&s.Checkpoint}
	checkpoint = renameKeys(checkpoint)
	return errors.Join(json.Unmarshal(checkpoint, &s.Checkpoint, lenient), json.Unmarshal(checkpoint, &nested, lenient))
}

// renameKeys applies renamedKeys to valid JSON.
func renameKeys(data []byte) []byte {
	var out bytes.Buffer
	decoder, encoder := jsontext.NewDecoder(bytes.NewReader(data)), jsontext.NewEncoder(&out)
	for {
		token, err := decoder.ReadToken()
		if errors.Is(err, io.EOF) {
			return out.Bytes()
		}
		if kind, length := decoder.StackIndex(decoder.StackDepth()); kind == '{' && length%2 == 1 {
			key := token.String()
			token = jsontext.String(cmp.Or(renamedKeys[decoder.StackPointer().Parent().LastToken()+"/"+key], renamedKeys[key], key))
		}
		_ = encoder.WriteToken(token)
	}
}
