package decode

import (
	"errors"
	"fmt"
	"strings"
)

// EditDistance returns the fewest substitutions, insertions and deletions that turn a into b.
func EditDistance[T comparable](a, b []T) int {
	// distances[j] is that between b[:j] and the part of a that has been read.
	distances := make([]int, len(b)+1)
	for j := range distances {
		distances[j] = j
	}
	for _, x := range a {
		diagonal := distances[0]
		distances[0]++
		for j, y := range b {
			substituted := diagonal
			if x != y {
				substituted++
			}
			diagonal = distances[j+1]
			distances[j+1] = min(substituted, diagonal+1, distances[j]+1)
		}
	}
	return distances[len(b)]
}

// ErrorRate returns the sum of the edit distances between each reference and its
// hypothesis, over the sum of the references' lengths. It may exceed 1.
func ErrorRate[T comparable](references, hypotheses [][]T) (float64, error) {
	if len(references) != len(hypotheses) {
		return 0, fmt.Errorf("there are %d references and %d hypotheses", len(references), len(hypotheses))
	}
	var edits, length int
	for i, reference := range references {
		edits += EditDistance(reference, hypotheses[i])
		length += len(reference)
	}
	if length == 0 {
		return 0, errors.New("the references are empty, so there is no error rate")
	}
	return float64(edits) / float64(length), nil
}

// WordErrorRate is the [ErrorRate] of what lies between white space. Case and punctuation count.
func WordErrorRate(references, hypotheses []string) (float64, error) {
	return ErrorRate(each(references, strings.Fields), each(hypotheses, strings.Fields))
}

// CharacterErrorRate is the [ErrorRate] of code points, with one space between words.
func CharacterErrorRate(references, hypotheses []string) (float64, error) {
	characters := func(text string) []rune { return []rune(strings.Join(strings.Fields(text), " ")) }
	return ErrorRate(each(references, characters), each(hypotheses, characters))
}

func each[T, U any](items []T, convert func(T) U) []U {
	converted := make([]U, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
