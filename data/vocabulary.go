package data

import (
	"fmt"
	"maps"
	"slices"
)

// Vocabulary numbers tokens, such as words or letters.
type Vocabulary struct {
	tokens  []string
	numbers map[string]int32
}

// NewVocabulary numbers the reserved tokens from 0, such as a blank or an end, and then
// all others in the sequences in sorted order. A saved [Vocabulary.Tokens], given as
// the reserved ones, makes the same vocabulary again.
func NewVocabulary(sequences [][]string, reserved ...string) *Vocabulary {
	seen := map[string]bool{}
	for _, sequence := range sequences {
		for _, token := range sequence {
			seen[token] = true
		}
	}
	v := &Vocabulary{numbers: map[string]int32{}}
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

// Encode returns the numbers of tokens.
func (v *Vocabulary) Encode(tokens []string) ([]int32, error) {
	numbers := make([]int32, len(tokens))
	for i, token := range tokens {
		number, known := v.numbers[token]
		if !known {
			return nil, fmt.Errorf("the token %q is not in the vocabulary", token)
		}
		numbers[i] = number
	}
	return numbers, nil
}

// Decode returns the tokens that have these numbers.
func (v *Vocabulary) Decode(numbers []int32) ([]string, error) {
	tokens := make([]string, len(numbers))
	for i, number := range numbers {
		if number < 0 || int(number) >= len(v.tokens) {
			return nil, fmt.Errorf("there is no token %d among %d", number, len(v.tokens))
		}
		tokens[i] = v.tokens[number]
	}
	return tokens, nil
}
