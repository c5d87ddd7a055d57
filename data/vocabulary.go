package data

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"gorgonia.org/tensor"
)

// Unit is what a [Vocabulary] cuts text into.
type Unit int

// The units.
const (
	Words      Unit = iota // what lies between white space
	Characters             // code points, spaces included
)

func (u Unit) split(text string) []string {
	if u == Characters {
		return strings.Split(text, "")
	}
	return strings.Fields(text)
}

func (u Unit) join(tokens []string) string {
	if u == Characters {
		return strings.Join(tokens, "")
	}
	return strings.Join(tokens, " ")
}

// Vocabulary numbers the tokens of texts.
type Vocabulary struct {
	unit    Unit
	tokens  []string
	numbers map[string]int32
}

// NewVocabulary numbers the reserved tokens from 0, such as a blank or an end, and then
// all others in the texts in sorted order. A saved [Vocabulary.Tokens], given as the
// reserved ones, makes the same vocabulary again.
func NewVocabulary(unit Unit, texts []string, reserved ...string) *Vocabulary {
	seen := map[string]bool{}
	for _, text := range texts {
		for _, token := range unit.split(text) {
			seen[token] = true
		}
	}
	v := &Vocabulary{unit: unit, numbers: map[string]int32{}}
	for _, token := range slices.Concat(reserved, slices.Sorted(maps.Keys(seen))) {
		if _, known := v.numbers[token]; !known {
			v.numbers[token] = int32(len(v.tokens))
			v.tokens = append(v.tokens, token)
		}
	}
	return v
}

// Len returns how many tokens there are.
func (v *Vocabulary) Len() int { return len(v.tokens) }

// Tokens returns all tokens in the order of their numbers.
func (v *Vocabulary) Tokens() []string { return slices.Clone(v.tokens) }

// Encode returns the numbers of each text's tokens.
func (v *Vocabulary) Encode(texts []string) ([][]int32, error) {
	sequences := make([][]int32, len(texts))
	for i, text := range texts {
		for _, token := range v.unit.split(text) {
			number, known := v.numbers[token]
			if !known {
				return nil, fmt.Errorf("the token %q is not in the vocabulary", token)
			}
			sequences[i] = append(sequences[i], number)
		}
	}
	return sequences, nil
}

// Pad encodes texts and pads them, as the function [Pad] does.
func (v *Vocabulary) Pad(texts []string, p Padding[int32]) (padded, lengths *tensor.Dense, err error) {
	sequences, err := v.Encode(texts)
	if err != nil {
		return nil, nil, err
	}
	return Pad(sequences, p)
}

// Decode returns the text of each sequence of numbers.
func (v *Vocabulary) Decode(sequences [][]int32) ([]string, error) {
	texts := make([]string, len(sequences))
	for i, sequence := range sequences {
		var tokens []string
		for _, number := range sequence {
			if number < 0 || int(number) >= len(v.tokens) {
				return nil, fmt.Errorf("there is no token %d among %d", number, len(v.tokens))
			}
			tokens = append(tokens, v.tokens[number])
		}
		texts[i] = v.unit.join(tokens)
	}
	return texts, nil
}
