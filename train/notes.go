package train

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"

	"github.com/volute-ml/volute/checkpoint"
)

// notes is the state that the host keeps. A checkpoint holds it as JSON, under notesKey.
type notes struct {
	Data     cursor
	ThawedAt map[string]int `json:",omitempty"`
	// AveragedAfter is how many updates came before the average was begun.
	AveragedAfter int `json:",omitempty"`
	// Optimizer tells apart those that have the same slots.
	Optimizer string `json:",omitempty"`
	// Validations has how each call of FitEpochs stands, by its pass. KeepsBest says that
	// the checkpoint has the weights of the last one's best.
	Validations map[int]standing `json:",omitempty"`
	KeepsBest   bool             `json:",omitempty"`
	State       json.RawMessage  `json:",omitempty"` // the caller's

	memories memories // which were read with these, and are tensors in the file
}

// progressNotes returns the notes that may change between two steps.
func (t *Trainer) progressNotes() (notes, error) {
	n := notes{Validations: t.standings, KeepsBest: t.keepsBest}
	if t.config.State == nil {
		return n, nil
	}
	var err error
	if n.State, err = json.Marshal(t.config.State); err != nil {
		return notes{}, fmt.Errorf("saving Config.State: %w", err)
	}
	return n, nil
}

func checkState(state any) error {
	if state == nil {
		return nil
	}
	if v := reflect.ValueOf(state); v.Kind() != reflect.Pointer || v.IsNil() {
		return fmt.Errorf("the State is a %T, want a pointer to what a checkpoint is to set", state)
	}
	if _, err := json.Marshal(state); err != nil {
		return fmt.Errorf("the State cannot be saved: %w", err)
	}
	return nil
}

// checkSavedState returns an error unless a checkpoint's state, if any, suits the caller's.
func (t *Trainer) checkSavedState(saved json.RawMessage) error {
	if t.config.State == nil || saved == nil {
		return nil
	}
	return json.Unmarshal(saved, reflect.New(reflect.TypeOf(t.config.State).Elem()).Interface())
}

// adoptNotes takes over what [Trainer.progressNotes] returned.
func (t *Trainer) adoptNotes(n notes) error {
	t.standings = map[int]standing{}
	maps.Copy(t.standings, n.Validations)
	t.keepsBest = n.KeepsBest
	if t.config.State != nil && n.State != nil {
		if v := reflect.ValueOf(t.config.State).Elem(); v.Kind() == reflect.Map {
			v.Clear() // decoding only adds to one
		}
		if err := json.Unmarshal(n.State, t.config.State); err != nil {
			return err
		}
	}
	now, err := t.progressNotes()
	t.savedNotes = now.String()
	return err
}

// optimizerNote returns [notes.Optimizer].
func optimizerNote(o Optimizer) string {
	switch o.(type) {
	case Adam, *Adam:
		return "Adam"
	case AdamW, *AdamW:
		return "AdamW"
	}
	return ""
}

const (
	notesKey     = checkpoint.Reserved + "trainer"
	positionName = checkpoint.Reserved + "position"
)

func (n notes) String() string {
	text, _ := json.Marshal(n) // numbers and strings cannot fail
	return string(text)
}
